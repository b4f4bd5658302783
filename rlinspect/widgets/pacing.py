"""Refreshes on a timer's thread, so that training neither waits nor floods the browser."""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ..interrupts import uninterrupted

_MIN_PAUSE_SECONDS, _MAX_PAUSE_SECONDS = 0.4, 5.0
# Slow refreshes come less often, so that they take this share of the time until the pause is at its
# longest. The second is for a process that trains, and so pays for them. There, a tab that is slower
# still is held to the first.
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
    """A tab that is slow to draw sits out refreshes while training goes on, and then catches up."""

    def __init__(
        self,
        fetch: Callable[[], None],
        refresh: Callable[[bool], None],
        is_training: Callable[[], bool] | None,
    ) -> None:
        """What `fetch` brings is shown by the `refresh` after it, and asks for no other.

        `refresh` is told whether to include the tab. `is_training` is None if this process only
        follows another's folder.
        """
        self._fetch, self._refresh, self._is_training = fetch, refresh, is_training
        self._share = _MAX_SHARE if is_training is None else _MAX_TRAINING_SHARE
        self._lock = threading.Lock()
        self._timer: threading.Timer | None = None
        self._next = self._next_of_tab = 0.0
        self._tab_costs = deque([0.0], maxlen=2)
        # Whether there has been news since the last refresh.
        self._asked = False

    def ask(self) -> None:
        self._asked = True
        # A recorded env asks at every step.
        if self._timer is None:
            self._queue()

    def hurry(self) -> None:
        """Refresh all without the pause, for news that the user is waiting for."""
        with uninterrupted(), self._lock:
            if self._timer is not None:
                self._timer.cancel()
            self._next_of_tab = 0.0
            self._start(0)

    @contextmanager
    def drawing_tab(self) -> Iterator[None]:
        started = time.thread_time()
        yield
        # One slow drawing may be due to an import or to the garbage collector.
        self._tab_costs.append(time.thread_time() - started)
        pause = min(self._tab_costs) / _MAX_SHARE
        self._next_of_tab = time.monotonic() + pause if pause > _MAX_PAUSE_SECONDS else 0.0

    def _queue(self) -> None:
        with uninterrupted(), self._lock:
            if self._timer is None:
                self._start(self._next - time.monotonic())

    def _start(self, pause: float) -> None:
        # If the process has no thread to spare, the next news must try again.
        self._timer, timer = None, threading.Timer(max(pause, 0.02), self._run)
        timer.name, timer.daemon = "rlinspect-refresh", True
        timer.start()
        self._timer = timer

    def _run(self) -> None:
        started = time.thread_time()
        self._fetch()
        with self._lock:
            self._timer, self._next = None, time.monotonic() + _MIN_PAUSE_SECONDS
            asked, self._asked = self._asked, False
        tab_waits = (
            self._is_training is not None
            and time.monotonic() < self._next_of_tab
            and (asked or self._is_training())
        )
        self._refresh(not tab_waits)
        pause = max((time.thread_time() - started) / self._share, _MIN_PAUSE_SECONDS)
        self._next = time.monotonic() + min(pause, _MAX_PAUSE_SECONDS)
        if tab_waits:
            self._queue()
