"""Some of a buffer's steps, by reference."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from ..model.columns import Array, ranges

if TYPE_CHECKING:
    from ..rllib.buffers.contents import AnyContents, Steps
    from ..rllib.buffers.episodes import BufferTrajectory


@dataclass(frozen=True)
class Rows:
    """Row i is the step at `offset[i]` of `trajectories[owner[i]]`. Use it under the contents' lock."""

    trajectories: Sequence[BufferTrajectory]
    owner: Array
    offset: Array

    @staticmethod
    def of(trajectories: Sequence[BufferTrajectory]) -> Rows:
        """All the steps that the buffer holds of the trajectories, removed ones too."""
        sizes = np.array([trajectory.size for trajectory in trajectories], int)
        firsts = np.array([trajectory.evicted for trajectory in trajectories], int)
        return Rows(
            trajectories, np.repeat(np.arange(len(trajectories)), sizes), ranges(firsts, sizes)
        )

    @staticmethod
    def at(steps: Steps) -> Rows:
        steps = [(trajectory, offsets) for trajectory, offsets in steps if len(offsets)]
        owner = np.repeat(np.arange(len(steps)), [len(own) for _, own in steps]).astype(int)
        offset = np.concatenate([np.zeros(0, int), *(own for _, own in steps)])
        return Rows([trajectory for trajectory, _ in steps], owner, offset)

    @staticmethod
    def listed(contents: AnyContents) -> Rows:
        """The steps that are not removed, the oldest episode first."""
        rows = Rows.of([trajectory for trajectory in contents.trajectories() if trajectory.size])
        removed = rows.per_step(lambda trajectory: trajectory.removed, bool)
        return rows.take(~removed) if removed.any() else rows

    def __len__(self) -> int:
        return len(self.owner)

    def take(self, picks: Any) -> Rows:
        owner = self.owner[picks]
        used = np.bincount(owner, minlength=len(self.trajectories)) > 0
        trajectories = [self.trajectories[number] for number in np.flatnonzero(used).tolist()]
        return Rows(trajectories, (np.cumsum(used) - 1)[owner], self.offset[picks])

    def identities(self) -> Array:
        """A number for each row, which no other step ever gets."""
        return (
            self.per_trajectory(lambda trajectory: trajectory.serial << 32, np.int64) + self.offset
        )

    def t(self) -> Array:
        return self.per_trajectory(lambda trajectory: trajectory.first_t, np.int64) + self.offset

    def per_trajectory(self, read: Callable[[BufferTrajectory], Any], dtype: Any) -> Array:
        return np.array([read(trajectory) for trajectory in self.trajectories], dtype)[self.owner]

    def per_step(self, read: Callable[[BufferTrajectory], Array], dtype: Any) -> Array:
        """`read` gives a value for each step of a trajectory."""
        return self.pick(np.concatenate([np.zeros(0, dtype), *map(read, self.trajectories)]))

    def pick(self, values: Array) -> Array:
        """The rows' own among the values of all the trajectories' steps, end to end."""
        lengths = np.array([len(trajectory) for trajectory in self.trajectories], int)
        return values[(np.cumsum(lengths) - lengths)[self.owner] + self.offset]

    def by_trajectory(self) -> Iterator[tuple[BufferTrajectory, Array, Array]]:
        """Each trajectory with the positions of its rows, and their offsets."""
        for number, positions in groups(self.owner):
            yield self.trajectories[number], positions, self.offset[positions]


def groups(codes: Array) -> Iterator[tuple[int, Array]]:
    """Each code that occurs, with its positions in order."""
    order = np.argsort(codes, kind="stable")
    starts = np.flatnonzero(np.diff(codes[order], prepend=-1)).tolist()
    for start, stop in zip(starts, [*starts[1:], len(codes)]):
        yield int(codes[order[start]]), order[start:stop]
