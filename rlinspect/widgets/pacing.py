"""Refreshes on a timer's thread, so that training neither waits nor floods the browser."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable

from ..interrupts import uninterrupted

_MIN_PAUSE_SECONDS, _MAX_PAUSE_SECONDS = 0.4, 5.0
# Slow refreshes come less often, so that they take this share of the time until the pause is at its
# longest. The second is for a process that trains, and so pays for them.
_MAX_SHARE, _MAX_TRAINING_SHARE = 0.01, 0.004
_POLL_SECONDS = 1.0


def poll(fetch: Callable[[], bool]) -> None:
    """Call `fetch` every second or so, until it returns False."""

    def run() -> None:
        pause = _POLL_SECONDS
        while True:
            time.sleep(pause)
            started = time.thread_time()
            if not fetch():
                return
            cost = time.thread_time() - started
            pause = min(max(cost / _MAX_SHARE, _POLL_SECONDS), _MAX_PAUSE_SECONDS)

    threading.Thread(target=run, name="rlinspect-follow", daemon=True).start()


class Pacer:
    def __init__(
        self, fetch: Callable[[], None], refresh: Callable[[], None], *, trains: bool
    ) -> None:
        """What `fetch` brings is shown by the `refresh` after it, and asks for no other."""
        self._fetch, self._refresh = fetch, refresh
        self._share = _MAX_TRAINING_SHARE if trains else _MAX_SHARE
        self._lock = threading.Lock()
        self._timer: threading.Timer | None = None
        self._next = 0.0

    def ask(self) -> None:
        # A recorded env asks at every step.
        if self._timer is not None:
            return
        with uninterrupted(), self._lock:
            if self._timer is None:
                self._start(self._next - time.monotonic())

    def hurry(self) -> None:
        """Refresh without the pause, for news that the user is waiting for."""
        with uninterrupted(), self._lock:
            if self._timer is not None:
                self._timer.cancel()
            self._start(0)

    def _start(self, pause: float) -> None:
        self._timer = threading.Timer(max(pause, 0.02), self._run)
        self._timer.name, self._timer.daemon = "rlinspect-refresh", True
        self._timer.start()

    def _run(self) -> None:
        started = time.thread_time()
        self._fetch()
        with self._lock:
            self._timer, self._next = None, time.monotonic() + _MIN_PAUSE_SECONDS
        self._refresh()
        pause = max((time.thread_time() - started) / self._share, _MIN_PAUSE_SECONDS)
        self._next = time.monotonic() + min(pause, _MAX_PAUSE_SECONDS)
