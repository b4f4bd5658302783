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
    from ..rllib.buffers.episodes import BufferEpisode, BufferTrajectory


def remove(contents: AnyContents, rows: Rows, running: Sequence[str] = ()) -> Change:
    """Remove the rows, and whatever else comes of the `running` episodes."""
    steps: Steps = [(trajectory, offsets) for trajectory, _, offsets in rows.by_trajectory()]
    later: dict[str, Steps] = {key: [] for key in running if key not in contents.doomed}

    def mark(marked: Steps, removed: bool) -> tuple[int, int]:
        held = [(trajectory, trajectory.still_held(offsets)) for trajectory, offsets in marked]
        present = [(trajectory, offsets) for trajectory, offsets in held if len(offsets)]
        contents.back_up_steps(trajectory for trajectory, _ in present)
        for trajectory, offsets in present:
            trajectory.removed[offsets] = removed
        contents.apply_marks([trajectory for trajectory, _ in present])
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
    contents.locate(rows.trajectories)
    contents.back_up_steps(rows.trajectories)
    undos: list[tuple[BufferTrajectory, Array, list[Callable[[], None]]]] = []
    for number, (trajectory, positions, offsets) in enumerate(rows.by_trajectory()):
        own = {
            name: value[number] if name == "action" else value[positions]
            for name, value in values.items()
        }
        undos.append((trajectory, offsets, _update_trajectory(contents, trajectory, offsets, own)))

    def undo() -> tuple[int, int]:
        changed = 0
        for trajectory, offsets, restores in undos:
            if count := len(trajectory.still_held(offsets)):
                changed += count
                contents.back_up_steps([trajectory])
                for restore in restores:
                    restore()
        return changed, len(rows) - changed

    return Change(len(rows), undo)


def _update_trajectory(
    contents: AnyContents, trajectory: BufferTrajectory, offsets: Array, values: Mapping[str, Any]
) -> list[Callable[[], None]]:
    """Set the values, and return the calls that set the old ones."""
    restores: list[Callable[[], None]] = []
    if "reward" in values:
        restores.append(partial(trajectory.set_rewards, offsets, trajectory.rewards()[offsets]))
        trajectory.set_rewards(offsets, values["reward"])
    if "action" in values:
        restores.append(partial(trajectory.set_actions, offsets, trajectory.actions(offsets)))
        trajectory.set_actions(offsets, values["action"])
    if "priority" in values:
        before = contents.priorities([trajectory])[offsets]
        restores.append(partial(contents.set_priorities, trajectory, offsets, before))
        contents.set_priorities(trajectory, offsets, values["priority"])
    if "terminated" in values:
        restores.append(_set_terminated(contents, trajectory, offsets, values["terminated"]))
    return restores


def _set_terminated(
    contents: AnyContents, trajectory: BufferTrajectory, offsets: Array, flags: Array
) -> Callable[[], None]:
    def assign(ends: frozenset[int], ending: tuple[bool, bool]) -> None:
        trajectory.ends = ends
        # A running episode's own flags must stay as they are, or it refuses its next chunk.
        if any(ending):
            trajectory.set_ending(ending)
        contents.apply_marks([trajectory])

    restore = partial(assign, trajectory.ends, trajectory.ending)
    ends = trajectory.ends.difference(offsets.tolist()).union(offsets[flags].tolist())
    ending, last = trajectory.ending, len(trajectory) - 1
    if any(ending) and last in offsets:
        ending, ends = (last in ends, last not in ends), ends - {last}
    assign(ends, ending)
    return restore


def pin(contents: AnyContents, episodes: Sequence[BufferEpisode], pinned: bool) -> Change:
    counts = {held: held.row_count for held in episodes if held.pinned != pinned}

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
