"""The hook on one Learner of the new API stack."""

from __future__ import annotations

import math
import sys
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

import numpy as np
import torch

from .aggregating import LINEAGE
from .batch_tap import BatchTap
from .capture import Q_VALUES, Capture, Chunk, ModuleCapture
from .numbering import ORIGIN, ROW, chunks_in_order, number_steps, rows_keep_their_order
from .patches import Patches

# APPO and IMPALA queue batches, and APPO goes back to recent ones.
_MAX_QUEUED = 256
_MAX_REUSED = 16
_ROW_BITS = 32


class LearnerTap(BatchTap):
    NEEDS = ("_make_batch_if_necessary", "_update", "_learner_connector", "_weights_seq_no")

    def __init__(self, learner: Any) -> None:
        super().__init__(learner)
        self._learner = learner
        self._queued: OrderedDict[int, Capture] = OrderedDict()
        self._count = 0
        self._in_background = hasattr(learner, "_learner_thread")
        self._in_order = rows_keep_their_order(learner)
        # The last batch made in order. It needs no tags, since it reaches the loss whole.
        self._untagged = Capture({})
        # On the thread that is updating: by module, the capture and the minibatch's rows in it.
        self._now = threading.local()
        self._patches.wrap(learner, "_make_batch_if_necessary", self._around_make_batch)
        self._patches.wrap(learner, "_update", self._around_update)
        if hasattr(learner.config, "td_error_loss_fn") or hasattr(learner.config, "twin_q"):
            self._patches.wrap(learner.metrics, "log_value", self._around_log_value)
        if self._in_background:
            self._patches.wrap(learner, "compute_loss_for_module", self._around_loss)
            for home in {sys.modules[kind.__module__] for kind in type(learner).__mro__}:
                if hasattr(home, "vtrace_torch"):
                    self._patches.wrap(home, "vtrace_torch", self._around_vtrace)

    def _around_make_batch(self, make: Callable[..., Any], training_data: Any) -> Any:
        if not training_data.episodes:
            batch = make(training_data)
            if lineage := getattr(training_data.batch, LINEAGE, None):
                with self._guarded():
                    self._queue(batch, list(map(Chunk._make, lineage[0])), lineage[1], {})
            return batch
        if self._in_order and all(ORIGIN in e.custom_data for e in training_data.episodes):
            return self._make_in_order(make, training_data)
        numbered: list[Any] = []
        values: dict[Hashable, Any] = {}
        chunks, listening = None, Patches()
        with self._guarded():
            self._listen_for_values(listening, values)
            chunks = number_steps(training_data.episodes, numbered)
        try:
            batch = make(training_data)
        finally:
            listening.undo()
            for episode in numbered:
                episode.extra_model_outputs.pop(ROW, None)
        numbers = {name: part.pop(ROW, None) for name, part in batch.policy_batches.items()}
        if chunks:
            with self._guarded():
                self._queue(batch, chunks, numbers, values)
        return batch

    def _make_in_order(self, make: Callable[..., Any], training_data: Any) -> Any:
        batch = make(training_data)
        with self._guarded():
            chunks = chunks_in_order(training_data.episodes)
            ((module_id, part),) = batch.policy_batches.items()
            if len(part) == sum(chunk.length for chunk in chunks):
                module = ModuleCapture(dict(dict.items(part)), np.arange(1, len(part) + 1))
                self._untagged = Capture({module_id: module}, chunks)
        return batch

    def _listen_for_values(self, patches: Patches, values: dict[Hashable, Any]) -> None:
        def around(
            module_id: Hashable, compute: Callable[..., Any], *args: Any, **kwargs: Any
        ) -> Any:
            result = compute(*args, **kwargs)
            values[module_id] = result.detach()
            return result

        if not self._in_background:
            for module_id, module in self._learner.module.items():
                if hasattr(module.unwrapped(), "compute_values"):
                    patches.wrap(module.unwrapped(), "compute_values", partial(around, module_id))

    def _queue(
        self,
        batch: Any,
        chunks: list[Chunk],
        numbers: dict[Hashable, Any],
        values: dict[Hashable, Any],
    ) -> None:
        self._count += 1
        modules = {}
        for module_id, part in batch.policy_batches.items():
            if (own := numbers[module_id]) is None:
                continue
            modules[module_id] = ModuleCapture(dict(dict.items(part)), own)
            if module_id in values:
                modules[module_id].extras.append(("value", None, values[module_id]))
            # From here on the column says which capture a row is in, and where.
            first = self._count << _ROW_BITS
            part[ROW] = torch.arange(first, first + math.prod(own.shape)).reshape(own.shape)
        with self._lock:
            self._queued[self._count] = Capture(modules, chunks)
            while len(self._queued) > (_MAX_QUEUED if self._in_background else 1):
                self._queued.popitem(last=False)

    def _around_update(self, update: Callable[[Any], Any], batch: Any) -> Any:
        tags = {name: part.pop(ROW) for name, part in batch.items() if ROW in part}
        self._now.rows = {}
        with self._guarded():
            self._now.rows = self._arrive(batch, tags)
        try:
            result = update(batch)
            with self._guarded():
                self._note_q_values(result[0])
            return result
        finally:
            self._now.rows = {}
            for name, tag in tags.items():
                dict.__setitem__(batch[name], ROW, tag)

    def _arrive(
        self, batch: Any, tags: dict[Hashable, Any]
    ) -> dict[Hashable, tuple[ModuleCapture, Any]]:
        if tags:
            number = int(next(iter(tags.values())).view(-1)[0]) >> _ROW_BITS
            capture = self._queued.get(number)
            if capture is None:
                return {}
            with self._lock:
                while next(iter(self._queued)) < number - _MAX_REUSED:
                    self._queued.popitem(last=False)
            rows = {
                name: (capture.modules[name], tag - (number << _ROW_BITS))
                for name, tag in tags.items()
            }
        else:
            capture, self._untagged = self._untagged, Capture({})
            if not capture.holds(batch):
                # Offline data comes as finished batches.
                parts = batch.items()
                capture = Capture({n: ModuleCapture(dict(dict.items(part))) for n, part in parts})
            rows = {name: (module, None) for name, module in capture.modules.items()}
        for module, _ in rows.values():
            module.seen_by_loss = True
        if capture.weights_seq_no is None:
            capture.weights_seq_no = self._learner._weights_seq_no - 1
            self._keep(capture)
        return rows

    def _note(self, module_id: Hashable, name: str, tensor: Any) -> None:
        if found := getattr(self._now, "rows", {}).get(module_id):
            found[0].extras.append((name, found[1], tensor.detach()))

    def _note_q_values(self, outputs: Any) -> None:
        for module_id, output in outputs.items():
            if torch.is_tensor(q := output.get("qf_preds")):
                self._note(module_id, Q_VALUES, q)

    def _around_log_value(self, log_value: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        key = kwargs.get("key")
        if type(key) is tuple and key[-1] == "td_error":
            with self._guarded():
                self._note(key[0], "td_error", kwargs["value"])
        return log_value(*args, **kwargs)

    def _around_loss(self, compute_loss: Callable[..., Any], **kwargs: Any) -> Any:
        self._now.module_id = kwargs.get("module_id")
        return compute_loss(**kwargs)

    def _around_vtrace(self, vtrace: Callable[..., Any], **kwargs: Any) -> Any:
        targets, advantages = vtrace(**kwargs)
        with self._guarded():
            weights = (
                (kwargs["target_action_log_probs"] - kwargs["behaviour_action_log_probs"])
                .detach()
                .exp()
            )
            found = {"value": kwargs["values"], "value_targets": targets, "advantages": advantages}
            for name, time_major in {**found, "importance_weights": weights}.items():
                self._note(getattr(self._now, "module_id", None), name, time_major.transpose(0, 1))
        return targets, advantages
