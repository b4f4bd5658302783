"""The gap between two train steps, which is the only time to touch a training algorithm."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable


class Gap:
    """A re-entrant lock that serves threads in the order they asked.

    With an ordinary lock, a training loop would take it again before any waiting call woke up.
    """

    def __init__(self) -> None:
        self._changed = threading.Condition()
        # The first thread in the line holds the lock.
        self._line: deque[int] = deque()
        self._depth = 0

    @property
    def busy(self) -> bool:
        """Whether the calling thread would have to wait."""
        with self._changed:
            return bool(self._line) and self._line[0] != threading.get_ident()

    def __enter__(self) -> None:
        me = threading.get_ident()
        with self._changed:
            if me not in self._line:
                self._line.append(me)
            try:
                self._changed.wait_for(lambda: self._line[0] == me)
            except BaseException:
                # A kernel interrupt must not leave a place in the line that nobody stands in.
                self._line.remove(me)
                self._changed.notify_all()
                raise
            self._depth += 1

    def __exit__(self, *_: object) -> None:
        with self._changed:
            self._depth -= 1
            if not self._depth:
                self._line.popleft()
                self._changed.notify_all()

    def run_if_free(self, action: Callable[[], None]) -> bool:
        """Run `action` in the gap if that needs no waiting, and say whether it ran."""
        with self._changed:
            if self.busy:
                return False
            self.__enter__()
        try:
            action()
        finally:
            self.__exit__()
        return True
