"""The recorded episodes, held within a memory budget."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from ..errors import ArgumentError
from ..interrupts import uninterrupted
from ..sizes import format_bytes
from . import retention
from .batches import BatchLog, StoredBatch
from .columns import Array
from .curve import Curve
from .heap import Heap
from .index import (
    ENV_CLOCK,
    EPISODE_FIELDS,
    REPLACED,
    SEGMENT_FIELDS,
    Fields,
    Index,
    Labels,
)
from .intake import Intake
from .last_infos import LastInfos
from .packet import Packet
from .problems import Problems
from .snapshot import Snapshot

# Eviction frees more than it must, so that it runs rarely.
_FILL_AFTER_EVICTION = 0.85
_MAX_PINNED_SHARE = 0.6
_MAX_CURVE_SHARE = 0.05


class Store:
    """Hold `lock` while reading `episodes`, `segments`, `last_infos`, `curve` or `batches` directly."""

    def __init__(self, budget: int) -> None:
        self.budget = budget
        self.lock = threading.RLock()
        self.problems = Problems()
        self.episodes = Index(EPISODE_FIELDS)
        self.segments = Index(SEGMENT_FIELDS)
        self.agents, self.modules = Labels(), Labels()
        self.last_infos = LastInfos(self.episodes)
        self.curve = Curve(int(min(budget * _MAX_CURVE_SHARE, 10**7)))
        self.batches = BatchLog()
        # What the checks need to know of the algorithm and its envs, as plain JSON values.
        self.facts: dict[str, Any] = {}
        self.recorded_steps = self.evicted_steps = self.dropped_steps = 0
        # Positions in `episodes` hold until this changes.
        self.evictions = 0
        # Called with no lock held, on the thread that made the change.
        self.listeners: list[Callable[[], None]] = []
        self.heap = Heap(self.segments)
        self.intake = Intake(self)
        self._flagged: Array = np.zeros(0, np.int64)

    @property
    def nbytes(self) -> int:
        return self._episode_bytes + self._other_bytes

    @property
    def _episode_bytes(self) -> int:
        indexes = self.episodes.nbytes + self.segments.nbytes + self.last_infos.text_bytes
        return self.heap.nbytes + indexes + self.agents.nbytes + self.modules.nbytes

    @property
    def _other_bytes(self) -> int:
        return self.curve.nbytes + self.batches.nbytes

    def changed(self) -> None:
        for listener in list(self.listeners):
            listener()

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
        with self.lock:
            positions = self.positions(serials)
            rows, owners = self.segments_of(positions)
            order = np.lexsort((self.segments["agent"][rows], owners))
            segments = self.segments.take(rows[order], SEGMENT_FIELDS) | {"owner": owners[order]}
            blocks = {n: self.heap.blocks[n] for n in np.unique(segments["block"]).tolist()}
            episodes = self.episodes.take(positions, EPISODE_FIELDS)
            return Snapshot(episodes, segments, blocks, self.agents.values, self.modules.values)

    def set_pinned(self, serials: Array, pinned: bool) -> None:
        with self.lock:
            positions = self.positions(serials)
            wanted = self.episodes["pinned"].copy()
            wanted[positions] = pinned
            needed = self._costs()[wanted].sum()
            if pinned and needed > self.budget * _MAX_PINNED_SHARE:
                raise ArgumentError(
                    f"Pinned episodes would take {format_bytes(needed)}, but may take only "
                    f"{_MAX_PINNED_SHARE:.0%} of memory={format_bytes(self.budget)}. Nothing was "
                    "pinned. Pin fewer, unpin others, or attach with more memory."
                )
            self.episodes["pinned"][:] = wanted
        self.changed()

    def can_pin_more(self, nbytes: int) -> bool:
        pinned = self._costs()[self.episodes["pinned"]].sum()
        return pinned + nbytes <= self.budget * _MAX_PINNED_SHARE

    def renamed(self, batch: StoredBatch, trial: str) -> StoredBatch:
        """The batch with the ids that its episodes have here. Doing this twice changes nothing."""
        with self.lock:
            return self.intake.renamer.batch(batch, trial)

    def add_batch(self, batch: StoredBatch, trial: str = "") -> None:
        """Give it a batch after the packets with its steps."""
        with uninterrupted(), self.lock:
            self.batches.add(self.renamed(batch, trial))
            self._evict()
            too_large = not self.batches.held
        if too_large:
            self.problems.notice(
                "large-batch",
                f"A train batch of {format_bytes(batch.nbytes)} does not fit in the quarter of "
                "memory that batches may take, so only its statistics are kept. Attach with more "
                "memory.",
            )
        elif names := [name for module in batch.modules for name in module.left_out]:
            self.problems.notice(
                "large-columns",
                f"A train batch does not fit in the quarter of memory that batches may take, so "
                f"only the statistics of its columns {names} are kept. Attach with more memory.",
            )

    def flag(self, serials: list[int], *, replace: bool) -> None:
        """Prefer to keep these episodes, the first ones most."""
        with self.lock:
            earlier = [] if replace else self._flagged.tolist()
            self._flagged = np.array(list(dict.fromkeys([*earlier, *serials])), np.int64)

    def resize(self, budget: int) -> None:
        with uninterrupted(), self.lock:
            pinned = self._costs()[self.episodes["pinned"]].sum()
            if pinned > budget * _MAX_PINNED_SHARE and budget < self.budget:
                raise ArgumentError(
                    f"memory={format_bytes(budget)} is too little for the pinned episodes, which "
                    f"take {format_bytes(pinned)}. Unpin some, or give more memory."
                )
            self.budget = budget
            self._evict()

    def count_dropped(self, steps: int) -> None:
        with self.lock:
            self.dropped_steps += steps

    def abandon(self, source: str) -> None:
        """Mark the source's unfinished episodes as never to finish."""
        with uninterrupted(), self.lock:
            self.intake.abandon(source)

    def add(self, packet: Packet) -> None:
        with uninterrupted(), self.lock:
            self.intake.add(packet)
            self.heap.tidy()
            self._evict()
        self.changed()

    def tally(self, segments: Fields, owners: Array) -> None:
        """Add segments to their episodes' totals."""
        on_env_clock = segments["agent"] == ENV_CLOCK
        np.add.at(self.episodes["bytes"], owners, segments["bytes"])
        for total, part in (("length", "length"), ("return", "reward")):
            np.add.at(self.episodes[total], owners[on_env_clock], segments[part][on_env_clock])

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

    def _costs(self) -> Array:
        return self.episodes["bytes"] + self.episodes.row_bytes

    def _evict(self) -> None:
        self.batches.fit(self.budget)
        fill = _FILL_AFTER_EVICTION
        while self.nbytes > self.budget and fill > 0.01:
            costs = self._costs()
            # What belongs to no episode, such as each block's overhead, is shared out by size.
            scale = min(costs.sum() / max(self._episode_bytes, 1), 1.0)
            self._shrink_to(costs, (self.budget * fill - self._other_bytes) * max(scale, 0.8))
            fill *= 0.75

    def _shrink_to(self, costs: Array, room: float) -> None:
        episodes, segments = self.episodes, self.segments
        keep, growing, for_growing = retention.choose(
            episodes, costs, room, self.positions(self._flagged)
        )
        rows = self.segments_of(np.flatnonzero(growing))[0]
        too_old = rows[np.cumsum(segments["bytes"][rows][::-1])[::-1] > for_growing]
        if len(too_old):
            # Whole packets go, so that all of an episode's clocks lose the same stretch.
            self.discard(rows[segments["packet"][rows] <= segments["packet"][too_old[-1]]])
        keep |= growing & (episodes["length"] > 0)
        self.evicted_steps += int(episodes["length"][~keep].sum())
        episodes.keep(keep)
        segments.keep(np.isin(segments["episode"], episodes["serial"]))
        self.agents.keep(segments["agent"])
        self.modules.keep(segments["module"])
        self.heap.free_unused_rows()
        self.last_infos.recount_text()
        self.evictions += 1
