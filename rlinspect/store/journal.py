"""What a store has taken in since its writer last asked."""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ..model.batch import StoredBatch
from ..model.columns import Array
from ..model.packet import CRASHED, Packet
from ..model.recording import Point
from ..model.report import Report
from .batch_log import MAX_BATCHES

_MIN_BYTES = 32_000_000
_WORTH_WRITING = 8_000_000
_MAX_ROWS = 100_000
_SLOW_SECONDS = 30


class Numbered(NamedTuple):
    packet: Packet
    # Of each segment's episode. Unlike an id, a number is never used twice.
    episodes: list[int]


class SettledBatch(NamedTuple):
    batch: StoredBatch
    # By module, the numbers that it was made with.
    settings: Mapping[str, Mapping[str, float]]


def _rows() -> deque[Any]:
    return deque(maxlen=_MAX_ROWS)


@dataclass
class News:
    packets: deque[Numbered] = field(default_factory=deque)
    batches: deque[SettledBatch] = field(default_factory=lambda: deque(maxlen=MAX_BATCHES))
    curve: deque[tuple[str, Point]] = field(default_factory=_rows)
    # As in `BatchLog.statistics`.
    statistics: deque[tuple[tuple[int, Hashable, str], Array]] = field(default_factory=_rows)
    # The iteration, a metric's name and its value.
    results: deque[tuple[int, str, float]] = field(default_factory=_rows)
    # The same, after the phase, of what is added to `info_totals`.
    totals: deque[tuple[str, int, str, float]] = field(default_factory=_rows)


class Journal:
    """Guarded by the store's lock. It never waits for the writer, and drops the oldest instead."""

    def __init__(self, report: Report) -> None:
        self.news, self.dropped_steps = News(), 0
        # Set when the news should not wait for the writer's next round.
        self.urgent = threading.Event()
        self._report, self._nbytes, self._asked = report, 0, time.monotonic()
        self.crashes = 0

    def add_packet(self, numbered: Numbered, memory: int) -> None:
        packets = self.news.packets
        packets.append(numbered)
        self._nbytes += numbered.packet.nbytes
        while self._nbytes > max(memory // 2, _MIN_BYTES) and len(packets) > 1:
            oldest = packets.popleft().packet
            self._nbytes -= oldest.nbytes
            self.dropped_steps += oldest.steps
            self._report.notice(
                "disk-backlog",
                "Steps came faster than they could be written, so the folder lacks some, and "
                "counts them in its dropped_steps. Give a faster disk, more memory or a sample_rate.",
            )
        crashes = sum(segment.ending & CRASHED != 0 for segment in numbered.packet.segments)
        # After its first crash, the process may not live much longer.
        is_first, self.crashes = crashes and not self.crashes, self.crashes + crashes
        if is_first or self._nbytes > _WORTH_WRITING:
            self.urgent.set()
        if time.monotonic() - self._asked > _SLOW_SECONDS:
            self._report.notice(
                "disk-slow",
                f"The folder fell more than {_SLOW_SECONDS} seconds behind, because its disk is slow "
                "or does not answer. New steps wait in memory meanwhile.",
            )

    def add_batch(self, settled: SettledBatch, memory: int) -> None:
        batches = self.news.batches
        batches.append(settled)
        # No more than the store itself holds on to.
        while batches and len(batches) * settled.batch.nbytes > memory // 4:
            batches.popleft()

    def take(self) -> News:
        news, self.news, self._nbytes = self.news, News(), 0
        self.note_asked()
        return news

    def note_asked(self) -> None:
        self._asked = time.monotonic()
