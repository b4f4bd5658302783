"""The held episodes: their two indexes, the blocks that those point into, and the counts."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..model.columns import Array
from .by_iteration import IterationLog
from .curve import Curve
from .heap import Heap
from .index import ENV_CLOCK, EPISODE_FIELDS, REPLACED, SEGMENT_FIELDS, Fields, Index, Labels
from .journal import Journal
from .last_infos import LastInfos
from .snapshot import Snapshot

MAX_PINNED_SHARE = 0.6
_MAX_CURVE_SHARE = 0.05
_MAX_LOG_SHARE = 0.03
_IDS_AT_ONCE = 20_000


class EpisodeStore:
    """Hold `lock` while reading `episodes`, `segments`, `last_infos`, `curve` or a log directly."""

    # Whether the steps are in a folder, and may be many more than fit in memory.
    on_disk = False

    def __init__(self, budget: int) -> None:
        self.budget = budget
        self.lock = threading.RLock()
        self.episodes = Index(EPISODE_FIELDS)
        self.segments = Index(SEGMENT_FIELDS)
        self.agents, self.modules = Labels(), Labels()
        self.last_infos = LastInfos(self.episodes)
        self.curve = Curve(int(min(budget * _MAX_CURVE_SHARE, 10**7)))
        share = int(min(budget * _MAX_LOG_SHARE, 3 * 10**7))
        # By trial, and by the curve's series.
        self.metrics, self.info_totals = IterationLog(share), IterationLog(share, summed=True)
        self.heap = Heap(self.segments)
        # While a folder is being written.
        self.journal: Journal | None = None
        self.recorded_steps = self.evicted_steps = self.dropped_steps = 0
        # The next episode's serial, and the number of the last packet with steps.
        self.next_serial = self.packets = 0

    @property
    def held_steps(self) -> int:
        return int(self.episodes["length"].sum())

    def positions(self, serials: Array) -> Array:
        """Where those of `serials` that are still held stand in `episodes`."""
        held = self.episodes["serial"]
        places = np.searchsorted(held, serials)
        return places[held[places % len(held)] == serials] if len(held) else places[:0]

    def segments_of(self, positions: Array) -> tuple[Array, Array]:
        """The episodes' segments in order of arrival, and each one's index into `positions`."""
        if not len(positions):
            return positions, positions
        first = self.episodes["first_packet"][positions].min()
        last = self.episodes["last_packet"][positions].max()
        packets = self.segments["packet"]
        start, stop = packets.searchsorted(first), packets.searchsorted(last, "right")
        serials, owners = self.episodes["serial"][positions], self.segments["episode"][start:stop]
        order = np.argsort(serials, kind="stable")
        places = order[np.searchsorted(serials[order], owners) % len(serials)]
        found = np.flatnonzero(serials[places] == owners)
        return found + start, places[found]

    def snapshot(self, serials: Array) -> Snapshot:
        """Of those episodes that are held. Each one's steps are consecutive."""
        return self.snapshot_with_gaps(serials).consecutive()

    def snapshot_with_gaps(self, serials: Array) -> Snapshot:
        """All that is left of the episodes. Only a folder can lack steps amid an episode's others."""
        with self.lock:
            positions = self.positions(serials)
            rows, owners = self.segments_of(positions)
            order = np.lexsort((self.segments["agent"][rows], owners))
            return self._snapshot(positions, rows[order], owners[order])

    def _snapshot(self, positions: Array, rows: Array, owners: Array) -> Snapshot:
        segments = self.segments.take(rows, SEGMENT_FIELDS) | {"owner": owners}
        blocks = {n: self.heap.blocks[n] for n in np.unique(segments["block"]).tolist()}
        episodes = self.episodes.take(positions, EPISODE_FIELDS)
        return Snapshot(episodes, segments, blocks, self.agents.values, self.modules.values)

    def parts(self, serials: Array) -> Iterator[Array]:
        """The serials in order, in one or more runs whose snapshots each fit in memory."""
        yield serials

    def sample(self, serials: Array) -> Array:
        """The serials, or an even sample of them if their snapshot would not fit in memory."""
        return serials

    def with_ids(self, ids: Iterable[str | bytes]) -> Array:
        """The positions of the episodes that have one of these ids."""
        wanted, held = pa.array(list(ids), pa.binary()), self.episodes["id"]
        if len(wanted) == 1:
            return np.flatnonzero(held == wanted[0].as_py())
        found = np.zeros(len(held), bool)
        for start in range(0, len(held) if len(wanted) else 0, _IDS_AT_ONCE):
            rows = slice(start, start + _IDS_AT_ONCE)
            found[rows] = pc.is_in(pa.array(held[rows], pa.binary()), wanted)
        return np.flatnonzero(found)

    def snapshot_by_id(self, ids: Iterable[str | bytes]) -> Snapshot:
        """The held episodes that have one of these ids, in the order they began."""
        with self.lock:
            return self.snapshot(self.episodes["serial"][self.with_ids(set(ids))])

    def tally(self, segments: Fields, owners: Array) -> None:
        """Add segments to their episodes' totals."""
        on_env_clock = segments["agent"] == ENV_CLOCK
        np.add.at(self.episodes["bytes"], owners, segments["bytes"])
        for total, part in (("length", "length"), ("return", "reward")):
            # With two types, numpy takes a path that is twenty times slower.
            parts = segments[part][on_env_clock].astype(self.episodes[total].dtype)
            np.add.at(self.episodes[total], owners[on_env_clock], parts)
        # An episode's segments come in order, so the last one stays.
        self.episodes["last_iteration"][owners[on_env_clock]] = segments["iteration"][on_env_clock]

    def discard(self, rows: Array) -> None:
        """Take segments away from episodes that stay."""
        episodes, segments = self.episodes, self.segments
        self.evicted_steps += int(
            segments["length"][rows][segments["agent"][rows] == ENV_CLOCK].sum()
        )
        positions = self.positions(np.unique(segments["episode"][rows]))
        segments["episode"][rows] = REPLACED
        # Summed afresh, since subtracting would leave rounding errors and NaNs behind.
        for total in ("bytes", "length", "return"):
            episodes[total][positions] = 0
        rest, owners = self.segments_of(positions)
        self.tally(segments.take(rest, SEGMENT_FIELDS), positions[owners])
        episodes["from_start"][positions] = False

    def costs(self) -> Array:
        """The bytes that each episode takes."""
        return self.episodes["bytes"] + self.episodes.row_bytes

    def can_pin_more(self, nbytes: int) -> bool:
        pinned = self.costs()[self.episodes["pinned"]].sum()
        return pinned + nbytes <= self.budget * MAX_PINNED_SHARE
