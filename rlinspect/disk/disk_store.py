"""A store that holds every episode's summary, and reads steps from folders when they are wanted."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from ..model.columns import Array
from ..model.packet import Block
from ..sizes import format_bytes
from ..store.index import ENV_CLOCK, EPISODE_FIELDS, SEGMENT_FIELDS, by_block
from ..store.retention import spread
from ..store.snapshot import Snapshot
from ..store.store import Store
from .stream import Cache, Stream

# Steps that the folder no longer has, and the step after an episode's last.
_MORE_FIELDS = {"missing": "i8", "reached": "i8"}
_MOSTLY_SMALL = ("episode", "agent", "module", "block", "length", "t", "iteration", "bytes")
# Shares of `memory`.
_PART_SHARE, _SAMPLE_SHARE, _CACHE_SHARE = 1 / 16, 1 / 4, 1 / 8
_MAX_PART_BYTES, _MAX_SAMPLE_BYTES, _MAX_CACHE_BYTES = 16_000_000, 100_000_000, 64_000_000


def block_of_stream(place: int) -> int:
    """A segment with this `block` has its number in `row`, and no `bytes` if its steps are gone."""
    return -1 - place


class DiskStore(Store):
    """No episode leaves it, so a serial is also a position."""

    on_disk = True

    def __init__(self, budget: int) -> None:
        super().__init__(budget)
        for name, kind in _MORE_FIELDS.items():
            self.episodes.set_type(name, kind)
        self.segments.narrow(_MOSTLY_SMALL)
        self.streams: list[Stream] = []
        self.cache = Cache()
        self.cache.limit = int(min(budget * _CACHE_SHARE, _MAX_CACHE_BYTES))

    @property
    def held_steps(self) -> int:
        return super().held_steps - int(self.episodes["missing"].sum())

    @property
    def nbytes(self) -> int:
        return super().nbytes + self.cache.nbytes + sum(s.serials.nbytes for s in self.streams)

    def parts(self, serials: Array) -> Iterator[Array]:
        with self.lock:
            sizes = np.cumsum(self.episodes["bytes"][serials] + self.episodes.row_bytes)
        runs = sizes // min(self.budget * _PART_SHARE, _MAX_PART_BYTES)
        return iter(np.split(serials, np.flatnonzero(np.diff(runs)) + 1))

    def sample(self, serials: Array) -> Array:
        room = min(self.budget * _SAMPLE_SHARE, _MAX_SAMPLE_BYTES)
        with self.lock:
            sizes = self.episodes["bytes"][serials]
        if sizes.sum() <= room:
            return serials
        self.report.notice(
            "sample",
            f"State maps and comparisons read at most {format_bytes(room)} of a folder's steps, so "
            "they show an even sample of the episodes. Choose fewer episodes to see all of theirs.",
        )
        # Runs of neighbours, since reading one episode takes as long as reading those around it.
        runs = np.cumsum(sizes) // (room / 64)
        order = np.argsort(spread(runs), kind="stable")
        return serials[np.sort(order[: max(np.searchsorted(np.cumsum(sizes[order]), room), 1)])]

    def rows_of(self, stream: Stream, start: int, stop: int) -> Array:
        """Of the stream's segments with the numbers from `start` up to `stop`."""
        mine, number = (
            self.segments["block"] == block_of_stream(self.streams.index(stream)),
            self.segments["row"],
        )
        return np.flatnonzero(mine & (number >= start) & (number < stop))

    def lose(self, rows: Array) -> None:
        """These segments' steps are gone."""
        segments = self.segments
        rows = rows[(segments["bytes"][rows] > 0) & (segments["episode"][rows] >= 0)]
        owners = segments["episode"][rows]
        steps = np.where(segments["agent"][rows] == ENV_CLOCK, segments["length"][rows], 0)
        np.subtract.at(self.episodes["bytes"], owners, segments["bytes"][rows].astype(np.int64))
        np.add.at(self.episodes["missing"], owners, steps.astype(np.int64))
        segments["bytes"][rows] = 0
        self.evicted_steps += int(steps.sum())

    def _evict(self) -> None:
        self.batches.fit(self.budget)

    def _snapshot(self, positions: Array, rows: Array, owners: Array) -> Snapshot:
        segments = self.segments.take(rows, SEGMENT_FIELDS) | {"owner": owners}
        homes = segments["block"].copy()
        found = homes >= 0
        blocks = {n: self.heap.blocks[n] for n in np.unique(homes[found]).tolist()}
        wanted = np.flatnonzero(~found & (segments["bytes"] > 0))
        for home, mine in by_block(homes[wanted]):
            asked = wanted[mine]
            numbers, lengths = (
                segments[name][asked].astype(np.int64) for name in ("row", "length")
            )
            for places, block in self.streams[block_of_stream(home)].read_steps(numbers, lengths):
                segments["block"][asked[places]] = _added(blocks, block)
                segments["row"][asked[places]] = (
                    np.cumsum(lengths[places] + 1) - lengths[places] - 1
                )
                found[asked[places]] = True
        if not found.all():
            # All of an episode's clocks lose the same stretch.
            stretches = owners.astype(np.int64) * (self.packets + 1) + segments["packet"]
            found = ~np.isin(stretches, stretches[~found])
            self.lose(rows[~found])
            segments = {name: field[found] for name, field in segments.items()}
        episodes = self.episodes.take(positions, EPISODE_FIELDS | _MORE_FIELDS)
        labels = self.agents.values, self.modules.values
        return Snapshot(episodes, segments, blocks, *labels, gaps=True)


def _added(blocks: dict[int, Block], block: Block) -> int:
    """The heap's blocks count from 0, and these come before them in the order they were read."""
    number = len(blocks) - 2**31
    blocks[number] = block
    return number
