"""What the recorders on the runners of both API stacks share."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from ...capture.patches import Patches
from ...capture.recorder import AnyLog, Recorder, Settings
from ...interrupts import uninterrupted
from ...model.events import Sink
from ...model.outbox import Events

MARKER = "_rlinspect_tap"


class Tap(Recorder[AnyLog]):
    def __init__(self, runner: Any, settings: Settings) -> None:
        # Only a runner in the driver's process has these: a sink that takes events at once, and
        # whether the end of a sample is a moment to send them.
        self.sink: Sink | None = None
        self.prompt = True
        self._runner, self._patches = runner, Patches()
        super().__init__(settings, runner.worker_index or 0)
        setattr(runner, MARKER, self)

    def relabel(self, iteration: int) -> None:
        self.configure(replace(self._settings, iteration=iteration))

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

    def _end_sample(self) -> None:
        if self.sink is not None and self.prompt:
            self.drain().move_to(self.sink)
