"""Waits for the thread on which a learner of APPO or IMPALA updates.

Such a learner's `update` only queues a batch. Call `watch` before it, and `finish` after it.
"""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any

from ...capture.patches import Patches

_MARKER = "_rlinspect_thread_watch"
_POLL_SECONDS = 0.001


def obstacle(learner: Any) -> str | None:
    """Why the end of an update cannot be waited for, if it cannot."""
    thread = getattr(learner, "_learner_thread", None)
    if not hasattr(getattr(thread, "_in_queue", None), "qsize"):
        return "in this version of RLlib does not tell when an update has ended"
    return None


def watch(learner: Any) -> None:
    release(learner)
    setattr(learner, _MARKER, _Watch(learner._learner_thread))


def finish(learner: Any) -> list[Any]:
    """Wait until no batch is left. Returns the metrics that the learner has yet to report."""
    getattr(learner, _MARKER).wait()
    reduced = learner._learner_thread_out_queue
    return [*(reduced.get() for _ in range(reduced.qsize())), learner.metrics.reduce()]


def release(learner: Any) -> None:
    if own := vars(learner).pop(_MARKER, None):
        own.release()


class _Watch:
    def __init__(self, thread: Any) -> None:
        self._thread, self._patches = thread, Patches()
        self._idle = self._released = False
        self._error: Exception | None = None
        self._require_alive()
        self._patches.wrap(thread, "step", self._around_step)
        self._patches.wrap(thread, "_update_method", self._around_update)

    def wait(self) -> None:
        # In this order: the thread stops being idle before it takes a batch.
        while self._thread._in_queue.qsize() or not self._idle:
            self._require_alive()
            time.sleep(_POLL_SECONDS)
        if self._error is not None:
            raise self._error

    def release(self) -> None:
        self._released = True
        self._patches.undo()

    def _require_alive(self) -> None:
        if not self._thread.is_alive():
            raise RuntimeError(
                "The learner's thread ended at an earlier error. Build the algorithm again."
            )

    def _around_step(self, step: Callable[[], bool]) -> bool:
        while not (self._released or self._thread._in_queue.qsize()):
            self._idle = True
            time.sleep(_POLL_SECONDS)
        self._idle = False
        return step()

    def _around_update(self, update: Callable[..., Any], /, **kwargs: Any) -> None:
        # An exception would end the thread, and a later update would wait for it for ever.
        try:
            update(**kwargs)
        except Exception as error:  # noqa: BLE001 - `wait` raises it
            self._error = self._error or error
