"""The recorded episodes, held within a memory budget."""

from __future__ import annotations

import threading
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..errors import ArgumentError
from ..sizes import format_bytes
from . import retention
from .batches import BatchLog, StoredBatch
from .columns import Array
from .curve import Curve, Point
from .heap import Heap
from .index import (
    ABANDONED,
    ENDED_TERMINATED,
    ENDED_TRUNCATED,
    ENV_CLOCK,
    EPISODE_FIELDS,
    PHASES,
    REPLACED,
    SEGMENT_FIELDS,
    Fields,
    Index,
    Labels,
)
from .last_infos import LastInfos
from .packet import PROVISIONAL, TERMINATED, TRUNCATED, Packet, Segment
from .problems import Problems
from .renaming import Renamer
from .snapshot import Snapshot

# Eviction frees more than it must, so that it runs rarely.
_FILL_AFTER_EVICTION = 0.85
_MAX_PINNED_SHARE = 0.6
_MAX_CURVE_SHARE = 0.05


@dataclass(slots=True)
class _Running:
    """An unfinished episode. It outlives the eviction of its steps, for the learning curve."""

    source: str
    next_t: int
    unbroken: bool
    serial: int = -1
    total_reward: float = 0.0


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
        self._heap = Heap(self.segments)
        self._running: dict[str, _Running] = {}
        self._renamer = Renamer(self.episodes, self._running)
        self._next_serial = self._packets = 0
        self._flagged: Array = np.zeros(0, np.int64)

    @property
    def nbytes(self) -> int:
        return self._episode_bytes + self._other_bytes

    @property
    def _episode_bytes(self) -> int:
        indexes = self.episodes.nbytes + self.segments.nbytes + self.last_infos.text_bytes
        return self._heap.nbytes + indexes

    @property
    def _other_bytes(self) -> int:
        return self.curve.nbytes + self.agents.nbytes + self.modules.nbytes + self.batches.nbytes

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
            blocks = {n: self._heap.blocks[n] for n in np.unique(segments["block"]).tolist()}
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

    def renamed(self, batch: StoredBatch, trial: str) -> StoredBatch:
        """The batch with the ids that its episodes have here. Doing this twice changes nothing."""
        with self.lock:
            return self._renamer.batch(batch, trial)

    def add_batch(self, batch: StoredBatch, trial: str = "") -> None:
        """Give it a batch after the packets with its steps."""
        with self.lock:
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

    def flag(self, serials: list[int], *, replace: bool) -> None:
        """Prefer to keep these episodes, the first ones most."""
        with self.lock:
            earlier = [] if replace else self._flagged.tolist()
            self._flagged = np.array(list(dict.fromkeys([*earlier, *serials])), np.int64)

    def resize(self, budget: int) -> None:
        with self.lock:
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

    def abandon(self, source: str, but: Collection[str] = ()) -> None:
        """Mark the source's unfinished episodes as never to finish."""
        with self.lock:
            gone = [i for i, r in self._running.items() if r.source == source and i not in but]
            serials = np.array([self._running.pop(i).serial for i in gone], np.int64)
            self.episodes["status"][self.positions(serials)] = ABANDONED

    def add(self, packet: Packet) -> None:
        with self.lock:
            packet = self._renamer.packet(packet)
            if packet.segments:
                self._packets += 1
                self._add_segments(packet, self._admit(packet))
                self._finish(packet)
            self.abandon(packet.source, but=set(packet.running))
            self._heap.join_small_blocks()
            self._evict()
        self.changed()

    def _admit(self, packet: Packet) -> dict[str, int]:
        """Find or make each episode's row. Return the positions of those that take new steps."""
        positions: dict[str, int] = {}
        new: list[Segment] = []
        for segment in packet.segments:
            if segment.agent is not None:
                continue
            running = self._running.get(segment.episode_id)
            if running is None:
                running = _Running(packet.source, segment.t, unbroken=segment.t == 0)
                self._running[segment.episode_id] = running
                position = None
            else:
                position = self._resume(running, segment, packet)
            running.next_t = segment.t + segment.length
            running.total_reward += segment.reward
            self.recorded_steps += segment.length
            if position is None:
                running.serial = self._next_serial + len(new)
                positions[segment.episode_id] = len(self.episodes) + len(new)
                new.append(segment)
            elif self.episodes["cut_short"][position]:
                self.evicted_steps += segment.length
            else:
                positions[segment.episode_id] = position
        self._add_episodes(packet, new)
        return positions

    def _resume(self, running: _Running, segment: Segment, packet: Packet) -> int | None:
        """Prepare an episode for its next segment. Return its position, if it is still held."""
        gap = segment.t != running.next_t
        running.unbroken &= not gap
        held = self.positions(np.array([running.serial]))
        if not len(held):
            return None
        episodes, position = self.episodes, int(held[0])
        if episodes["pinned"][position] and not episodes["cut_short"][position]:
            pinned = self._costs()[episodes["pinned"]].sum()
            if gap or pinned + packet.nbytes > self.budget * _MAX_PINNED_SHARE:
                episodes["cut_short"][position] = True
                self.problems.notice(
                    "cut-short",
                    f"The pinned episode {segment.episode_id} keeps its first {running.next_t} "
                    "steps only: what follows did not fit in memory. Attach with more memory.",
                )
        elif gap and not episodes["pinned"][position]:
            # An episode's steps are always consecutive, so the part before the gap goes.
            self._discard(self.segments_of(held)[0])
            episodes["from_start"][position] = False
        return position

    def _add_episodes(self, packet: Packet, firsts: list[Segment]) -> None:
        ids = np.array([segment.episode_id.encode() for segment in firsts], "S")
        trial = np.array(packet.trial.encode())
        for name, texts in (("id", ids), ("trial", trial)):
            if texts.itemsize > self.episodes[name].itemsize:
                self.episodes.set_type(name, texts.dtype)
        fields = {
            "serial": self._next_serial + np.arange(len(firsts)),
            "id": ids,
            "trial": trial,
            "iteration": packet.iteration,
            "phase": PHASES.index(packet.phase),
            "runner": packet.runner,
            "env_index": [segment.env_index for segment in firsts],
            "from_start": [segment.t == 0 for segment in firsts],
            "first_packet": self._packets,
        }
        self.episodes.extend(len(firsts), fields)
        self._next_serial += len(firsts)

    def _add_segments(self, packet: Packet, positions: dict[str, int]) -> None:
        taken = [segment for segment in packet.segments if segment.episode_id in positions]
        if not taken:
            return
        given = dict(zip(Segment._fields, zip(*taken)))
        owners = np.array([positions[episode_id] for episode_id in given["episode_id"]])
        new: Fields = {
            name: np.array(given[name])
            for name in ("block", "row", "length", "t", "reward", "ending")
        }
        for name, labels in (("agent", self.agents), ("module", self.modules)):
            new[name] = np.array([labels.code(label) for label in given[name]])
        new["episode"] = self.episodes["serial"][owners]
        new["bytes"] = np.zeros(len(taken), np.int64)
        for number, block in enumerate(packet.blocks):
            mine = new["block"] == number
            starts = new["row"][mine]
            new["bytes"][mine] = block.bytes_between(starts, starts + new["length"][mine] + 1)
        new["bytes"] += self.segments.row_bytes
        self.last_infos.update(packet.blocks, new, owners)
        if new["agent"].any():
            self._discard_provisional(np.unique(owners))

        new["block"] = np.array([self._heap.add(block) for block in packet.blocks])[new["block"]]
        shared = {"packet": self._packets, "iteration": packet.iteration}
        self.segments.extend(len(taken), {**new, **shared, "phase": PHASES.index(packet.phase)})
        self.episodes["last_packet"][owners] = self._packets
        self._tally(new, owners, 1)

    def _tally(self, segments: Fields, owners: Array, sign: int) -> None:
        on_env_clock = segments["agent"] == ENV_CLOCK
        np.add.at(self.episodes["bytes"], owners, sign * segments["bytes"])
        for total, part in (("length", "length"), ("return", "reward")):
            np.add.at(
                self.episodes[total], owners[on_env_clock], sign * segments[part][on_env_clock]
            )

    def _finish(self, packet: Packet) -> None:
        ends = [
            s for s in packet.segments if s.agent is None and s.ending & (TERMINATED | TRUNCATED)
        ]
        finished = [self._running.pop(segment.episode_id) for segment in ends]
        serials = np.array([running.serial for running in finished], np.int64)
        self.episodes["status"][self.positions(serials)] = [
            ENDED_TERMINATED if segment.ending & TERMINATED else ENDED_TRUNCATED for segment in ends
        ]
        if whole := [running for running in finished if running.unbroken]:
            returns = [running.total_reward for running in whole]
            steps = sum(running.next_t for running in whole)
            point = Point(
                packet.iteration, len(whole), sum(returns), min(returns), max(returns), steps
            )
            self.curve.add(f"{packet.phase} {packet.trial}".strip(), point)

    def _discard_provisional(self, positions: Array) -> None:
        rows, owners = self.segments_of(positions)
        open_ended = (self.segments["ending"][rows] & PROVISIONAL) != 0
        rows, owners = rows[open_ended], positions[owners[open_ended]]
        np.subtract.at(self.episodes["bytes"], owners, self.segments["bytes"][rows])
        self.segments["episode"][rows] = REPLACED

    def _discard(self, rows: Array) -> None:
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
        self._tally(segments.take(rest, SEGMENT_FIELDS), positions[owners], 1)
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
            self._discard(rows[segments["packet"][rows] <= segments["packet"][too_old[-1]]])
        keep |= growing & (episodes["length"] > 0)
        self.evicted_steps += int(episodes["length"][~keep].sum())
        episodes.keep(keep)
        segments.keep(np.isin(segments["episode"], episodes["serial"]))
        self._heap.free_unused_rows()
        self.last_infos.recount_text()
        self.evictions += 1
