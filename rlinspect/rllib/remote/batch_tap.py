"""What the hooks on learners and policies share: the newest captures, until the driver asks."""

from __future__ import annotations

import threading
from collections import deque
from typing import Any

from ...capture.patches import Patches
from ...model.events import TrainBatches
from ...model.outbox import Events, Outbox
from .batch_copy import Capture
from .held_batch import HeldBatch
from .overwritten import tell_if_overwritten

MARKER = "_rlinspect_learner_tap"
# Off-policy algorithms make thousands of batches an iteration.
MAX_BATCHES_PER_FETCH = 32


class BatchTap:
    """It never raises into the learner, and its captures take at most `max_bytes` together."""

    def __init__(self, target: Any) -> None:
        self.iteration = self.max_bytes = 0
        self._target, self._patches, self._outbox = target, Patches(), Outbox()
        self._report = self._outbox.report
        self._guard = self._report.guarded("batches", "rlinspect failed to capture a train batch.")
        self._captures: deque[Capture | HeldBatch] = deque(maxlen=MAX_BATCHES_PER_FETCH)
        self._lock = threading.RLock()
        setattr(target, MARKER, self)

    @property
    def has_batches(self) -> bool:
        return bool(self._captures)

    def relabel(self, iteration: int) -> None:
        self.iteration = iteration

    def drain(self) -> Events:
        self._check_hooks()
        with self._lock:
            captures = list(self._captures)
            self._captures.clear()
        batches = []
        while captures:
            with self._guard:
                batches.append(captures.pop(0).stored())
        events = self._outbox.drain()
        if kept := tuple(batch for batch in batches if batch.modules):
            events.append(TrainBatches(kept))
        return events

    def remove(self) -> Events:
        self._check_hooks()
        self._patches.undo()
        delattr(self._target, MARKER)
        return self.drain()

    def _hooks(self) -> list[Patches]:
        return [self._patches]

    def _check_hooks(self) -> None:
        with self._guard:
            tell_if_overwritten(self._report, self._hooks())

    def _copied(self, capture: Capture, reserved: int = 0) -> bool:
        """Copy the batch if older captures can make room for it beside `reserved` bytes."""
        room = self.max_bytes - reserved
        with self._lock:
            if capture.nbytes > room and (reserved or self._captures):
                # Shrinking a batch is slow, so it is done once for each fetch.
                return False
            # Batches are of much the same size, and summing them at each update would show.
            while self._captures and (len(self._captures) + 1) * capture.nbytes > room:
                self._captures.popleft()
        capture.copy(room)
        return True

    def _keep(self, capture: Capture | HeldBatch) -> None:
        capture.iteration = self.iteration
        with self._lock:
            self._captures.append(capture)
