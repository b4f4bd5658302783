"""What the hooks on learners and policies share: the newest captures, until the driver asks."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from ...store.batches import StoredBatch
from .capture import Capture
from .patches import Patches
from .report import Message, Report

MARKER = "_rlinspect_learner_tap"
# Off-policy algorithms make thousands of batches an iteration.
_MAX_BATCHES_PER_FETCH = 32


@dataclass
class Batches:
    batches: list[StoredBatch]
    messages: list[Message]


class BatchTap:
    """It never raises into the learner."""

    def __init__(self, target: Any) -> None:
        self.iteration = self.max_bytes = 0
        self._target, self._patches, self._report = target, Patches(), Report()
        self._captures: deque[Capture] = deque(maxlen=_MAX_BATCHES_PER_FETCH)
        self._batch_bytes = 0
        self._lock = threading.Lock()
        setattr(target, MARKER, self)

    def relabel(self, iteration: int) -> None:
        self.iteration = iteration

    def drain(self) -> Batches:
        with self._lock:
            captures = list(self._captures)
            self._captures.clear()
        batches = []
        for capture in captures:
            with self._guarded():
                batches.append(capture.stored())
        return Batches([batch for batch in batches if batch.modules], self._report.take())

    def remove(self) -> Batches:
        self._patches.undo()
        delattr(self._target, MARKER)
        return self.drain()

    def _keep(self, capture: Capture) -> None:
        capture.iteration = self.iteration
        with self._lock:
            if not self._captures:
                self._batch_bytes = sum(module.nbytes for module in capture.modules.values())
            self._captures.append(capture)
            while len(self._captures) > max(self.max_bytes // max(self._batch_bytes, 1), 1):
                self._captures.popleft()

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # noqa: BLE001 - nothing of ours may reach the learner
            self._report.error("batches", "rlinspect failed to capture a train batch.", error)
