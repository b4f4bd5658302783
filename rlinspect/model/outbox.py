"""Events that wait in one process until another fetches them."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Iterator
from dataclasses import replace

from ..interrupts import uninterrupted
from .events import Dropped, Event, Sink, TrainBatches
from .packet import Packet
from .report import Report

# An outbox holds this much, or `memory` if that is more.
_MIN_BYTES = 32_000_000


def _size(event: Event) -> int:
    return event.nbytes if isinstance(event, (Packet, TrainBatches)) else 0


class Events(deque[Event]):
    """Some of one source's events, oldest first."""

    @property
    def nbytes(self) -> int:
        return sum(map(_size, self))

    def parts(self) -> Iterator[Events]:
        """The same in the smallest pieces, for a sink that has no room for all at once."""
        for event in self:
            if isinstance(event, TrainBatches):
                yield from (Events([replace(event, batches=(one,))]) for one in event.batches)
            else:
                yield Events([event])

    def move_to(self, sink: Sink) -> None:
        """None stays here, since the sink may evict one to make room for the next."""
        with uninterrupted():
            while self:
                sink.take(self.popleft())


class Outbox:
    """A sink of bounded size. When it is full, its oldest steps and batches are dropped."""

    def __init__(self, memory: int = 0) -> None:
        self.memory, self.report = memory, Report(self)
        self._events, self._nbytes, self._dropped_steps = Events(), 0, 0
        self._lock = threading.RLock()

    def __bool__(self) -> bool:
        return bool(self._events)

    def take(self, event: Event) -> None:
        with uninterrupted(), self._lock:
            if isinstance(event, Dropped):
                self._dropped_steps += event.steps
                return
            self._events.append(event)
            self._nbytes += _size(event)
            if self._nbytes > (limit := max(self.memory, _MIN_BYTES)):
                self._shrink_to(limit)

    def drain(self) -> Events:
        with uninterrupted(), self._lock:
            events, dropped = self._events, self._dropped_steps
            self._events, self._nbytes, self._dropped_steps = Events(), 0, 0
        if dropped:
            events.appendleft(Dropped(dropped))
        return events

    def _shrink_to(self, limit: int) -> None:
        others = []
        while self._nbytes > limit:
            oldest = self._events.popleft()
            self._nbytes -= (size := _size(oldest))
            if isinstance(oldest, Packet) and size:
                self._dropped_steps += oldest.steps
            elif not size:
                others.append(oldest)
        self._events.extendleft(reversed(others))
        self.report.notice(
            "backlog",
            f"A runner or a trial recorded more than {limit // 10**6} MB before it could send any, "
            "so its oldest steps count in dropped_steps. Attach with more memory, or sample less "
            "at once.",
        )
