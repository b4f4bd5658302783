"""Edits of steps that stay where they are. Their arguments have been checked."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from ..model.columns import Array
from .history import Change
from .rows import Rows

if TYPE_CHECKING:
    from ..rllib.buffers.contents import AnyContents, Steps
    from ..rllib.buffers.tracks import Held, Track


def remove(contents: AnyContents, rows: Rows, running: Sequence[str] = ()) -> Change:
    """Remove the rows, and whatever else comes of the `running` episodes."""
    steps: Steps = [(track, offsets) for track, _, offsets in rows.by_track()]
    later: dict[str, Steps] = {key: [] for key in running if key not in contents.doomed}

    def mark(marked: Steps, removed: bool) -> tuple[int, int]:
        held = [(track, track.still_held(offsets)) for track, offsets in marked]
        present = [(track, offsets) for track, offsets in held if len(offsets)]
        contents.back_up_steps(track for track, _ in present)
        for track, offsets in present:
            track.removed[offsets] = removed
        contents.apply_marks([track for track, _ in present])
        changed = sum(len(offsets) for _, offsets in present)
        return changed, sum(len(offsets) for _, offsets in marked) - changed

    def undo() -> tuple[int, int]:
        for episode_id in later:
            contents.doomed.pop(episode_id, None)
        return mark([*steps, *(each for arrived in later.values() for each in arrived)], False)

    mark(steps, True)
    contents.doomed.update(later)
    return Change(len(rows), undo)


def update(contents: AnyContents, rows: Rows, values: Mapping[str, Any]) -> Change:
    contents.locate(rows.tracks)
    contents.back_up_steps(rows.tracks)
    undos: list[tuple[Track, Array, list[Callable[[], None]]]] = []
    for number, (track, positions, offsets) in enumerate(rows.by_track()):
        own = {
            name: value[number] if name == "action" else value[positions]
            for name, value in values.items()
        }
        undos.append((track, offsets, _update_track(contents, track, offsets, own)))

    def undo() -> tuple[int, int]:
        changed = 0
        for track, offsets, restores in undos:
            if count := len(track.still_held(offsets)):
                changed += count
                contents.back_up_steps([track])
                for restore in restores:
                    restore()
        return changed, len(rows) - changed

    return Change(len(rows), undo)


def _update_track(
    contents: AnyContents, track: Track, offsets: Array, values: Mapping[str, Any]
) -> list[Callable[[], None]]:
    """Set the values, and return the calls that set the old ones."""
    restores: list[Callable[[], None]] = []
    if "reward" in values:
        restores.append(partial(track.set_rewards, offsets, track.rewards()[offsets]))
        track.set_rewards(offsets, values["reward"])
    if "action" in values:
        restores.append(partial(track.set_actions, offsets, track.actions(offsets)))
        track.set_actions(offsets, values["action"])
    if "priority" in values:
        before = contents.priorities([track])[offsets]
        restores.append(partial(contents.set_priorities, track, offsets, before))
        contents.set_priorities(track, offsets, values["priority"])
    if "terminated" in values:
        restores.append(_set_terminated(contents, track, offsets, values["terminated"]))
    return restores


def _set_terminated(
    contents: AnyContents, track: Track, offsets: Array, flags: Array
) -> Callable[[], None]:
    def assign(ends: frozenset[int], ending: tuple[bool, bool]) -> None:
        track.ends = ends
        # A running episode's own flags must stay as they are, or it refuses its next chunk.
        if any(ending):
            track.set_ending(ending)
        contents.apply_marks([track])

    restore = partial(assign, track.ends, track.ending)
    ends = track.ends.difference(offsets.tolist()).union(offsets[flags].tolist())
    ending, last = track.ending, len(track) - 1
    if any(ending) and last in offsets:
        ending, ends = (last in ends, last not in ends), ends - {last}
    assign(ends, ending)
    return restore


def pin(contents: AnyContents, helds: Sequence[Held], pinned: bool) -> Change:
    counts = {held: held.row_count for held in helds if held.pinned != pinned}

    def assign(value: bool) -> tuple[int, int]:
        present = [held for held in counts if held.present]
        for held in present:
            contents.set_pinned(held, value)
        changed = sum(counts[held] for held in present)
        return changed, sum(counts.values()) - changed

    return Change(assign(pinned)[0], partial(assign, not pinned))


def set_alpha(contents: AnyContents, alpha: float) -> Change:
    def assign(value: float | None) -> tuple[int, int]:
        if value is None or contents.alpha in (None, value):
            return 0, 0
        contents.set_alpha(value)
        return contents.row_count, 0

    undo = partial(assign, contents.alpha)
    return Change(assign(alpha)[0], undo)
