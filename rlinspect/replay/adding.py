"""`replay.add`: what the runners sampled goes in as RLlib would add it, and all else as a copy."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ..errors import ArgumentError
from ..model.trajectory import EpisodeData
from . import edits, swaps
from .history import Change
from .recorded import block_of
from .rows import Rows
from .values import require_room_to_pin

if TYPE_CHECKING:
    from ..rllib.buffers.contents import AnyContents
    from ..rllib.buffers.episodes import BufferEpisode
    from ..rllib.units import Units


def add(
    contents: AnyContents,
    units: Units,
    given: Sequence[EpisodeData],
    chunks: Sequence[Any],
    *,
    priority: float | None,
    pin: bool,
    iteration: int,
) -> Change:
    built = [contents.build(data) for data in units.convert(given)]
    if pin:
        require_room_to_pin(contents, built, chunks)
    first = _first_that_fits(contents, built)
    contents.back_up_episodes()
    changes = [_add_chunks(contents, chunks, priority, pin)] if chunks else []
    if episodes := built[first:]:
        out = contents.admit(episodes)
        _describe(contents, units, episodes, given[first:], iteration)
        _set(
            contents,
            Rows.of([t for held in episodes for t in held.trajectories.values()]),
            priority,
            pin,
        )
        changes.append(swaps.swapped(contents, out, episodes, contents.capacity))

    def undo() -> tuple[int, int]:
        counts = [change.undo() for change in reversed(changes)]
        return sum(changed for changed, _ in counts), sum(stale for _, stale in counts)

    return Change(
        sum(change.changed for change in changes),
        undo,
        stale=sum(held.row_count for held in built[:first]),
        kept=sum(change.kept for change in changes),
    )


def _first_that_fits(contents: AnyContents, episodes: Sequence[BufferEpisode]) -> int:
    """As in RLlib, the later episodes of too large an addition evict the earlier ones."""

    def fit_from(first: int) -> bool:
        return contents.room_for([*contents.pinned, *episodes[first:]]) <= contents.capacity

    first = bisect_left(range(len(episodes)), True, key=fit_from)
    if episodes and first == len(episodes):
        room = max(contents.capacity - contents.pinned_size, 0)
        raise ArgumentError(
            f"An episode of {contents.room_for(episodes[-1:]):,} steps does not fit in the replay "
            f"buffer, which has room for {room:,} beside what is pinned. Nothing was changed. Make "
            "room with ins.replay.resize()."
        )
    return first


def _add_chunks(
    contents: AnyContents, chunks: Sequence[Any], priority: float | None, pin: bool
) -> Change:
    contents.add_chunks(chunks)
    steps = contents.steps_of(chunks)
    rows = Rows.at(steps)
    unpin = _set(contents, rows, priority, pin)

    def undo() -> tuple[int, int]:
        unpin.undo()
        present = Rows.at(
            [(trajectory, trajectory.still_held(offsets)) for trajectory, offsets in steps]
        )
        return edits.remove(contents, present).changed, len(rows) - len(present)

    return Change(len(rows), undo)


def _set(contents: AnyContents, rows: Rows, priority: float | None, pin: bool) -> Change:
    if priority is not None:
        edits.update(contents, rows, {"priority": np.full(len(rows), priority)})
    return edits.pin(contents, [trajectory.held for trajectory in rows.trajectories if pin], True)


def _describe(
    contents: AnyContents,
    units: Units,
    episodes: Sequence[BufferEpisode],
    given: Sequence[EpisodeData],
    iteration: int,
) -> None:
    # The runs of one episode share a copy number as long as none overlaps an earlier one.
    copies: dict[str, tuple[int, dict[Any, int]]] = {}
    for held, data in zip(episodes, given):
        stops = copies[data.id][1] if data.id in copies else None
        if stops is None or any(
            trajectory.t < stops.get(trajectory.agent, 0) for trajectory in data.trajectories
        ):
            copies[data.id] = contents.next_copy(data.id), {}
        (held.copy, stops), held.phase = copies[data.id], "offline"
        for raw, trajectory in zip(data.trajectories, held.trajectories.values()):
            stops[raw.agent] = raw.t + len(raw)
            trajectory.note_arrival(0, iteration)
            if not data.processed:
                trajectory.recorded = block_of(raw, with_observations=units.changes_observations), 0
