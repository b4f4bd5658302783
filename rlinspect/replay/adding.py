"""`replay.add`: what the runners sampled goes in as RLlib would add it, and all else as a copy."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ..episodes.given import parts_of, start_of
from ..episodes.plain import PlainEpisode
from ..errors import ArgumentError
from . import edits, swaps
from .history import Change
from .recorded import block_of
from .rows import Rows
from .values import require_room_to_pin

if TYPE_CHECKING:
    from ..rllib.buffers.contents import Contents
    from ..rllib.buffers.tracks import Held
    from ..rllib.conversion import Units


def add_sampled(contents: Contents, chunks: Sequence[Any]) -> int:
    """Join each chunk to its episode. Returns the number of rows."""
    together: dict[str, Any] = {}
    for chunk in chunks:
        if chunk.id_ in together:
            contents.buffer.add(list(together.values()))
            together.clear()
        held = contents.held.get(chunk.id_)
        if held is not None and not held.continues_with(chunk):
            # A chunk was skipped or comes again. RLlib would raise with half of it added.
            if start_of(chunk) < start_of(held.whole) + held.size:
                held.copy = contents.next_copy(chunk.id_)
            contents.rename(held)
        together[chunk.id_] = chunk
    contents.buffer.add(list(together.values()))
    return sum(chunk.agent_steps() for chunk in chunks)


def require_own_kind(contents: Contents, chunks: Sequence[Any]) -> None:
    if any((None not in parts_of(chunk)) != contents.structure.multi_agent for chunk in chunks):
        raise ArgumentError(
            "These episodes were sampled by an algorithm with another number of agents. Give "
            "those that this inspector's sample() returned."
        )


def add(
    contents: Contents,
    units: Units,
    given: Sequence[PlainEpisode],
    chunks: Sequence[Any],
    *,
    priority: float | None,
    pin: bool,
    iteration: int,
) -> Change:
    from ..rllib.plain_episodes import as_rllib

    episodes = [as_rllib(plain) for plain in units.convert(given)]
    if pin:
        joined = {contents.held.get(chunk.id_) for chunk in chunks}
        earlier = sum(held.size for held in joined if held is not None and not held.pinned)
        require_room_to_pin(sum(map(len, [*episodes, *chunks])) + earlier, contents)
    first = _first_that_fits(contents, episodes)
    changes = _add_chunks(contents, chunks, priority, pin) if chunks else []
    if episodes:
        out = contents.make_room(episodes[first:])
        helds = contents.append(episodes[first:])
        _describe(contents, units, helds, given[first:], iteration)
        _set(contents, Rows.of([t for held in helds for t in held.tracks.values()]), priority, pin)
        changes.append(swaps.swapped(contents, out, helds, contents.capacity))

    def undo() -> tuple[int, int]:
        counts = [change.undo() for change in reversed(changes)]
        return sum(changed for changed, _ in counts), sum(stale for _, stale in counts)

    return Change(
        sum(change.changed for change in changes),
        undo,
        stale=sum(episode.agent_steps() for episode in episodes[:first]),
        kept=sum(change.kept for change in changes),
    )


def _first_that_fits(contents: Contents, episodes: Sequence[Any]) -> int:
    """As in RLlib, the later episodes of too large an addition evict the earlier ones."""
    room = contents.capacity - contents.pinned_size
    fitting = int((np.cumsum([len(episode) for episode in reversed(episodes)]) <= room).sum())
    if episodes and not fitting:
        raise ArgumentError(
            f"An episode of {len(episodes[-1]):,} steps does not fit in the replay buffer, which "
            f"has room for {max(room, 0):,} beside what is pinned. Nothing was changed. Make room "
            "with ins.replay.resize()."
        )
    return len(episodes) - fitting


def _add_chunks(
    contents: Contents, chunks: Sequence[Any], priority: float | None, pin: bool
) -> list[Change]:
    add_sampled(contents, chunks)
    starts: dict[Any, int] = {}
    for chunk in chunks:
        held = contents.held.get(chunk.id_)
        for agent, part in parts_of(chunk).items():
            if held is not None and agent in held.tracks:
                starts.setdefault(held.tracks[agent], part.t_started)
    rows = Rows.of(list(starts))
    rows = rows.take(rows.t() >= rows.per_track(starts.__getitem__, int))
    unpin = _set(contents, rows, priority, pin)

    def undo() -> tuple[int, int]:
        unpin.undo()
        present = rows.take(rows.per_track(lambda track: track.held.present, bool))
        return edits.remove(contents, present).changed, len(rows) - len(present)

    return [Change(len(rows), undo)]


def _set(contents: Contents, rows: Rows, priority: float | None, pin: bool) -> Change:
    if priority is not None:
        edits.update(contents, rows, {"priority": np.full(len(rows), priority)})
    return edits.pin(contents, [track.held for track in rows.tracks if pin], True)


def _describe(
    contents: Contents,
    units: Units,
    helds: Sequence[Held],
    given: Sequence[PlainEpisode],
    iteration: int,
) -> None:
    # The runs of one episode share a copy number as long as none overlaps an earlier one.
    copies: dict[str, tuple[int, dict[Any, int]]] = {}
    for held, plain in zip(helds, given):
        stops = copies[plain.id][1] if plain.id in copies else None
        if stops is None or any(track.t < stops.get(track.agent, 0) for track in plain.tracks):
            copies[plain.id] = contents.next_copy(plain.id), {}
        (held.copy, stops), held.phase = copies[plain.id], "offline"
        for raw in plain.tracks:
            stops[raw.agent] = raw.t + len(raw)
            track = held.tracks[raw.agent]
            track.note_arrival(0, iteration)
            if not plain.processed:
                track.recorded = block_of(raw, with_observations=units.changes_observations), 0
    contents.locate(track for held in helds for track in held.tracks.values())
