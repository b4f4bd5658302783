"""The gap between two train steps, which is the only time to touch a training algorithm."""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from weakref import WeakSet

from ..errors import UnsupportedError
from ..interrupts import interruptible, uninterrupted

_POLL_SECONDS = 0.005
_gaps: WeakSet[Gap] = WeakSet()


class Gap(type(threading.RLock())):  # type: ignore[misc]
    """A re-entrant lock that serves threads in the order they asked.

    With an ordinary lock, a training loop would take it again before any waiting call woke up.
    `__exit__` is the built-in lock's, because a Ctrl-C can keep one written in Python from running.
    """

    def __init__(self) -> None:
        self.waiting: deque[int] = deque()
        # One that trains for the thread which has the gap, and so would wait for it for ever.
        self.helper: threading.Thread | None = None
        _gaps.add(self)

    def __enter__(self) -> None:
        if self.helper is threading.current_thread():
            raise UnsupportedError(
                "With evaluation_parallel_to_training, this call would wait for the end of the "
                "iteration that it was made in. Make it in on_train_result."
            )
        self._take(wait=True)

    def run_if_free(self, action: Callable[[], None]) -> bool:
        """Run `action` in the gap if that needs no waiting, and say whether it ran."""
        if not self._take(wait=False):
            return False
        try:
            action()
        finally:
            self.release()
        return True

    def _take(self, *, wait: bool) -> bool:
        me, taken = threading.get_ident(), False
        try:
            with uninterrupted():
                self.waiting.append(me)
                try:
                    taken = self._try(me, 0)
                    while wait and not taken:
                        with interruptible():
                            time.sleep(0 if self.waiting[0] == me else _POLL_SECONDS)
                        taken = self._try(me, 10 * _POLL_SECONDS)
                finally:
                    self.waiting.remove(me)
        except BaseException:
            if taken:
                self.release()
            raise
        return taken

    def _try(self, me: int, seconds: float) -> bool:
        return (self._is_owned() or self.waiting[0] == me) and self.acquire(timeout=seconds)


@contextmanager
def every_gap() -> Iterator[None]:
    """No attached algorithm trains inside, so none draws from the global random generators."""
    with ExitStack() as held:
        for gap in sorted(_gaps, key=id):
            held.enter_context(gap)
        yield
