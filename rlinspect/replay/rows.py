"""Some of a buffer's steps, by reference."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from ..model.columns import Array, ranges

if TYPE_CHECKING:
    from ..rllib.buffers.contents import AnyContents, Steps
    from ..rllib.buffers.tracks import Track


@dataclass(frozen=True)
class Rows:
    """Row i is the step at `offset[i]` of `tracks[owner[i]]`. Use it under the contents' lock."""

    tracks: Sequence[Track]
    owner: Array
    offset: Array

    @staticmethod
    def of(tracks: Sequence[Track]) -> Rows:
        """All the steps that the buffer holds of the tracks, removed ones too."""
        sizes = np.array([track.size for track in tracks], int)
        firsts = np.array([track.evicted for track in tracks], int)
        return Rows(tracks, np.repeat(np.arange(len(tracks)), sizes), ranges(firsts, sizes))

    @staticmethod
    def at(steps: Steps) -> Rows:
        steps = [(track, offsets) for track, offsets in steps if len(offsets)]
        owner = np.repeat(np.arange(len(steps)), [len(own) for _, own in steps]).astype(int)
        offset = np.concatenate([np.zeros(0, int), *(own for _, own in steps)])
        return Rows([track for track, _ in steps], owner, offset)

    @staticmethod
    def listed(contents: AnyContents) -> Rows:
        """The steps that are not removed, the oldest episode first."""
        rows = Rows.of([track for track in contents.tracks() if track.size])
        removed = rows.per_step(lambda track: track.removed, bool)
        return rows.take(~removed) if removed.any() else rows

    def __len__(self) -> int:
        return len(self.owner)

    def take(self, picks: Any) -> Rows:
        owner = self.owner[picks]
        used = np.bincount(owner, minlength=len(self.tracks)) > 0
        tracks = [self.tracks[number] for number in np.flatnonzero(used).tolist()]
        return Rows(tracks, (np.cumsum(used) - 1)[owner], self.offset[picks])

    def identities(self) -> Array:
        """A number for each row, which no other step ever gets."""
        return self.per_track(lambda track: track.serial << 32, np.int64) + self.offset

    def t(self) -> Array:
        return self.per_track(lambda track: track.first_t, np.int64) + self.offset

    def per_track(self, read: Callable[[Track], Any], dtype: Any) -> Array:
        return np.array([read(track) for track in self.tracks], dtype)[self.owner]

    def per_step(self, read: Callable[[Track], Array], dtype: Any) -> Array:
        """`read` gives a value for each step of a track."""
        return self.pick(np.concatenate([np.zeros(0, dtype), *map(read, self.tracks)]))

    def pick(self, values: Array) -> Array:
        """The rows' own among the values of all the tracks' steps, end to end."""
        lengths = np.array([len(track) for track in self.tracks], int)
        return values[(np.cumsum(lengths) - lengths)[self.owner] + self.offset]

    def by_track(self) -> Iterator[tuple[Track, Array, Array]]:
        """Each track with the positions of its rows, and their offsets."""
        for number, positions in groups(self.owner):
            yield self.tracks[number], positions, self.offset[positions]


def groups(codes: Array) -> Iterator[tuple[int, Array]]:
    """Each code that occurs, with its positions in order."""
    order = np.argsort(codes, kind="stable")
    starts = np.flatnonzero(np.diff(codes[order], prepend=-1)).tolist()
    for start, stop in zip(starts, [*starts[1:], len(codes)]):
        yield int(codes[order[start]]), order[start:stop]
