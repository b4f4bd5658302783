"""What the recorders on the runners of both API stacks share."""

from __future__ import annotations

import time
from dataclasses import replace
from typing import Any

from ...capture.patches import Patches
from ...capture.recorder import AnyLog, Recorder, Settings
from ...interrupts import uninterrupted
from ...model.events import Sink
from ...model.outbox import Events, Outbox
from . import left_behind

MARKER = "_rlinspect_tap"
_DELIVERY_SECONDS = 2.0


class Tap(Recorder[AnyLog]):
    # Users' programs read each such value from one column, which as an array it would not have.
    _ARRAY_LIKES = False

    def __init__(self, runner: Any, settings: Settings) -> None:
        # Only a runner in the driver's process has these: a sink that takes events at once, and
        # whether the end of a sample is a moment to send them.
        self.sink: Sink | None = None
        self.prompt = True
        self._runner, self._patches = runner, Patches()
        self._next_delivery = 0.0
        self._left_key: bytes | None = None
        super().__init__(settings, runner.worker_index or 0)
        setattr(runner, MARKER, self)

    def relabel(self, iteration: int) -> None:
        self.configure(replace(self._settings, iteration=iteration))

    def drain(self) -> Events:
        self._next_delivery = time.monotonic() + _DELIVERY_SECONDS
        if (key := self._left_key) is None:
            return super().drain()
        self._left_key = None
        return Events([*left_behind.claim(key), *super().drain()])

    def remove(self) -> Events:
        events = super().remove()
        self._patches.undo()
        delattr(self._runner, MARKER)
        return events

    def _spill(self) -> None:
        """Empty a log that has grown large in the middle of a sample."""
        with uninterrupted():
            self._cut()
            if self.sink is not None:
                self._outbox.drain().move_to(self.sink)

    def _sample_raised(self, error: BaseException) -> None:
        if isinstance(error, Exception):
            with self._lock:
                self._guard(self._cut)
                self._guard(self._note_non_finite_starts)
                self._guard(self._leave_events)

    def _leave_events(self) -> None:
        if self.sink is None and (address := left_behind.own_address()):
            # Only the newest fit, since Ray's head node holds them in its memory.
            newest = Outbox()
            self.drain().move_to(newest)
            self._left_key = left_behind.leave(address, newest.drain())

    def _end_sample(self) -> None:
        # A long update may follow, and a folder must not lack the steps until that is over.
        if self.sink is not None and (self.prompt or time.monotonic() > self._next_delivery):
            self.drain().move_to(self.sink)
