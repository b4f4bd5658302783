"""Gets a background thread its turns at the interpreter lock.

Each call into numpy or Arrow gives the lock up. Beside a busy Python loop, getting it back takes
5 ms or much longer, and a round of writing that needs 50 ms would take 15 seconds.
"""

from __future__ import annotations

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from ..forks import in_each_fork

_SWITCH_SECONDS = 0.00005


class _QuickTurns:
    def __init__(self) -> None:
        self._lock, self._users = threading.Lock(), 0
        self._usual = self._ours = 0.0
        in_each_fork(self._start_over)

    @contextmanager
    def __call__(self) -> Iterator[None]:
        with self._lock:
            if not self._users:
                self._usual = sys.getswitchinterval()
                sys.setswitchinterval(min(self._usual, _SWITCH_SECONDS))
                self._ours = sys.getswitchinterval()
            self._users += 1
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1
                if not self._users:
                    self._restore()

    def _restore(self) -> None:
        if sys.getswitchinterval() == self._ours:
            # Python keeps whole microseconds, and rounds down.
            sys.setswitchinterval(self._usual + 1e-7)

    def _start_over(self) -> None:
        self._restore()
        self._lock, self._users = threading.Lock(), 0


quick_turns = _QuickTurns()
