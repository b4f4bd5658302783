"""Waits for the thread on which a learner of APPO or IMPALA updates.

Such a learner's `update` only queues a batch. Call `watch` before it, and `finish` after it.
"""

from __future__ import annotations

import copy
import queue
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from ...capture.patches import Patches

_MARKER = "_rlinspect_thread_watch"
_POLL_SECONDS = 0.001


def obstacle(learner: Any) -> str | None:
    """Why the end of an update cannot be waited for, if it cannot."""
    thread = getattr(learner, "_learner_thread", None)
    if not all(hasattr(thread, name) for name in ("_in_queue", "_update_method", "step")):
        return "in this version of RLlib does not tell when an update has ended"
    return None


def watch(learner: Any) -> None:
    release(learner)
    setattr(learner, _MARKER, _Watch(learner))


def finish(learner: Any) -> list[Any]:
    """Wait until no batch is left. Returns the metrics that the learner has yet to report."""
    getattr(learner, _MARKER).wait()
    # Ray 2.50's thread reduces no metrics itself.
    reduced: queue.Queue[Any] = getattr(learner, "_learner_thread_out_queue", queue.Queue())
    return [*(reduced.get() for _ in range(reduced.qsize())), learner.metrics.reduce()]


def release(learner: Any) -> None:
    if own := vars(learner).pop(_MARKER, None):
        own.release()


def _load_at_once(loader: Any, _: Callable[[Any], None], item: Any) -> None:
    """Take a GPU loader's step on this thread, since the loaders' own cannot be waited for."""
    loader = copy.copy(loader)
    loader._in_queue = queue.Queue()
    loader._in_queue.put(item)
    loader._step()


class _Watch:
    def __init__(self, learner: Any) -> None:
        thread = learner._learner_thread
        self._thread, self._patches = thread, Patches()
        self._idle = self._released = False
        self._error: Exception | None = None
        self._require_alive()
        self._patches.wrap(thread, "step", self._around_step)
        self._patches.wrap(thread, "_update_method", self._around_update)
        if loaders := getattr(learner, "_gpu_loader_threads", None):
            load = partial(_load_at_once, loaders[0])
            self._patches.wrap(learner._gpu_loader_in_queue, "put", load)

    def wait(self) -> None:
        # In this order: the thread stops being idle before it takes a batch.
        while self._queued() or not self._idle:
            self._require_alive()
            time.sleep(_POLL_SECONDS)
        if self._error is not None:
            raise self._error

    def release(self) -> None:
        self._released = True
        self._patches.undo()

    def _queued(self) -> int:
        batches = self._thread._in_queue
        return batches.qsize() if hasattr(batches, "qsize") else len(batches)

    def _require_alive(self) -> None:
        if not self._thread.is_alive():
            raise RuntimeError(
                "The learner's thread ended at an earlier error. Build the algorithm again."
            )

    def _around_step(self, step: Callable[[], bool]) -> bool:
        while not (self._released or self._queued()):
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
