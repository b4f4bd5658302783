"""A line on standard error that appears once a read has taken a while."""

from __future__ import annotations

import sys
import time

QUIET_SECONDS = 2.0
_REDRAW_SECONDS = 0.25


class Progress:
    def __init__(self, total_bytes: int) -> None:
        self._total = max(total_bytes, 1)
        self._next = time.monotonic() + QUIET_SECONDS
        self._shown = False

    def show(self, done_bytes: float, steps: int) -> None:
        if time.monotonic() >= self._next:
            self._next, self._shown = time.monotonic() + _REDRAW_SECONDS, True
            self._write(f"\rReading: {done_bytes / self._total:4.0%}, {steps:,} steps")

    def close(self, steps: int | None) -> None:
        """End the line. `steps` is None if the read failed."""
        if self._shown:
            self._write("\n" if steps is None else f"\rReading: 100%, {steps:,} steps\n")

    def _write(self, text: str) -> None:
        sys.stderr.write(text)
        sys.stderr.flush()
