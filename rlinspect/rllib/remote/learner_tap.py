"""The hook on one Learner of the new API stack."""

from __future__ import annotations

import math
import sys
import threading
import weakref
from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import numpy as np
import torch

from ...capture.patches import Patches
from ...interrupts import interruptible, uninterrupted
from ...model.outbox import Events
from .aggregating import LINEAGE
from .batch_copy import Q_VALUES, Capture, ModuleCapture
from .batch_tap import MAX_BATCHES_PER_FETCH, BatchTap
from .connector_hooks import hooked
from .held_batch import HeldBatch, only_reads_batches
from .internals import learner_thread
from .lineage import Chunk
from .network_probe import NetworkProbe
from .numbering import ORIGIN, ROW, SamplesInOrder, rows_keep_their_order

# APPO and IMPALA queue batches and drop some. APPO takes them in any order.
_MAX_QUEUED = 256
_MAX_OVERTAKEN = 16
_ROW_BITS = 32
_NOTHING = nullcontext()

# By module: its capture, and the tags of a minibatch's rows, or None for all.
_Rows = dict[Hashable, tuple[ModuleCapture | HeldBatch, Any]]


class LearnerTap(BatchTap):
    NEEDS = ("_make_batch_if_necessary", "_update", "_learner_connector", "_weights_seq_no")

    def __init__(self, learner: Any) -> None:
        super().__init__(learner)
        self._learner, self._count = learner, 0
        # By number: the captures that have yet to reach the loss, and all that are still held.
        self._queued: dict[int, Capture] = {}
        self._numbered: weakref.WeakValueDictionary[int, Capture] = weakref.WeakValueDictionary()
        self._in_background = learner_thread(learner) is not None
        self._in_order = False
        # What a row would take in a `HeldBatch`. It is infinite if the tensors must not be held.
        self._held_row_bytes = math.inf
        self._probe = NetworkProbe(self._outbox, self._report)
        # The rewards and samples of the last batch made in order. It needs no tags, since it
        # reaches the loss whole.
        self._untagged: tuple[Callable[[], Any], SamplesInOrder] | None = None
        # On the thread that is updating: its `_Rows`, the module whose loss is computed, and how
        # to keep a capture.
        self._now = threading.local()
        self._patches.wrap(learner, "_make_batch_if_necessary", self._around_make_batch)
        self._patches.wrap(learner, "_update", self._around_update)
        if hasattr(learner.config, "td_error_loss_fn") or hasattr(learner.config, "twin_q"):
            self._patches.wrap(learner.metrics, "log_value", self._around_log_value)
        if hasattr(thread := learner_thread(learner), "_update_method"):
            self._patches.wrap(thread, "_update_method", self._around_minibatches)
        if self._in_background:
            self._patches.wrap(learner, "compute_loss_for_module", self._around_loss)
            for home in {sys.modules[kind.__module__] for kind in type(learner).__mro__}:
                if hasattr(home, "vtrace_torch"):
                    self._patches.wrap(home, "vtrace_torch", self._around_vtrace)

    def drain(self) -> Events:
        with self._lock, self._guard:
            if any(isinstance(own, HeldBatch) and own.was_written_to for own in self._captures):
                self._captures.clear()
                self._held_row_bytes = math.inf
                self._report.notice(
                    f"written-batches:{self.iteration}",
                    f"The train batches of iteration {self.iteration} are not kept, because a hook "
                    "on the learner changed their tensors in place. Later ones are kept.",
                )
        return super().drain()

    def _around_make_batch(
        self, make: Callable[..., Any], training_data: Any, *args: Any, **kwargs: Any
    ) -> Any:
        make, episodes = partial(make, training_data, *args, **kwargs), training_data.episodes
        if not episodes:
            batch = make()
            if lineage := getattr(training_data.batch, LINEAGE, None):
                with self._guard:
                    self._queue(batch, lineage[0], lineage[1], {})
            return batch
        origins = [episode.custom_data.get(ORIGIN) for episode in episodes]
        replayed = all(origins)
        if replayed and self._in_order:
            batch = make()
            with self._guard:
                (part,) = batch.policy_batches.values()
                samples = SamplesInOrder(episodes, origins)
                self._untagged = weakref.ref(dict.get(part, "rewards")), samples
            return batch
        values: dict[Hashable, Any] = {}
        listening, learner = Patches(), self._learner
        with uninterrupted(), hooked(learner._learner_connector, episodes, self._report) as chunks:
            with self._guard:
                self._listen_for_values(listening, values)
            try:
                with interruptible():
                    batch = make()
            finally:
                listening.undo()
        with self._guard:
            numbers = {n: part.pop(ROW) for n, part in batch.policy_batches.items() if ROW in part}
            self._in_order = replayed and rows_keep_their_order(learner, batch)
            if self._in_order and learner._device.type == "cpu" and only_reads_batches(learner):
                (whole,) = map(ModuleCapture, batch.policy_batches.values())
                self._held_row_bytes = whole.nbytes / whole.rows
            self._queue(batch, chunks, numbers, values)
        return batch

    def _listen_for_values(self, patches: Patches, values: dict[Hashable, Any]) -> None:
        def around(
            module_id: Hashable, compute: Callable[..., Any], *args: Any, **kwargs: Any
        ) -> Any:
            result = compute(*args, **kwargs)
            if torch.is_tensor(result) or isinstance(result, np.ndarray):
                values[module_id] = result.detach() if torch.is_tensor(result) else result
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
        parts = batch.policy_batches
        capture = Capture({n: ModuleCapture(parts[n], chunks, numbers.get(n)) for n in parts})
        for module_id, module in capture.modules.items():
            if module_id in values:
                module.note("value", None, values[module_id])
            # From here on the column says which capture a row is in, and where. RLlib moves no
            # objects to a GPU, where reading them would mean a wait at each update.
            first = self._count << _ROW_BITS
            tags = np.arange(first, first + module.rows).astype(object)
            parts[module_id][ROW] = tags.reshape(module.shape)
        with self._lock:
            self._forget_queued(self._count - (_MAX_QUEUED if self._in_background else 0))
            reserved = sum(queued.nbytes for queued in self._queued.values())
        if self._copied(capture, reserved):
            with self._lock:
                self._queued[self._count] = self._numbered[self._count] = capture

    def _forget_queued(self, before: int) -> None:
        self._queued = {n: capture for n, capture in self._queued.items() if n >= before}

    def _around_minibatches(self, update: Callable[..., Any], /, **kwargs: Any) -> Any:
        """The driver may fetch while a learner's thread updates, and must get no batch half done."""
        arrived: list[Capture] = []
        self._now.keep = arrived.append
        try:
            return update(**kwargs)
        finally:
            del self._now.keep
            for capture in arrived:
                self._keep(capture)

    def _around_update(
        self, update: Callable[..., Any], batch: Any, *args: Any, **kwargs: Any
    ) -> Any:
        tags = {name: part.pop(ROW) for name, part in batch.items() if ROW in part}
        self._now.rows, new = {}, None
        try:
            with self._guard:
                self._now.rows, new = self._arrive(batch, tags)
            with self._probing(batch) if self._probe.is_due(self.iteration) else _NOTHING:
                result = update(batch, *args, **kwargs)
            with self._guard:
                self._note_q_values(result[0])
            return result
        finally:
            self._now.rows = {}
            for name, tag in tags.items():
                dict.__setitem__(batch[name], ROW, tag)
            if new is not None:
                getattr(self._now, "keep", self._keep)(new)

    def _probing(self, batch: Any) -> AbstractContextManager[None]:
        learner, networks = self._learner, {}
        with self._guard:
            if not learner.config.torch_compile_learner:
                networks = {n: own.unwrapped() for n, own in learner.module.items() if n in batch}
        return self._probe.watching(self.iteration, networks)

    def _arrive(
        self, batch: Any, tags: dict[Hashable, Any]
    ) -> tuple[_Rows, Capture | HeldBatch | None]:
        """Also returns the capture, if this is the first time that it reaches the loss."""
        weights_seq_no = self._learner._weights_seq_no - 1
        for name, part in batch.items():
            if (samples := self._samples_of(part)) and self._can_hold(samples.rows):
                held = HeldBatch(name, part, samples, weights_seq_no)
                return {name: (held, None)}, held
        if tags:
            number = next(iter(tags.values())).item(0) >> _ROW_BITS
            with self._lock:
                capture = self._queued.pop(number, None) or self._numbered.get(number)
                self._forget_queued(number - _MAX_OVERTAKEN)
        else:
            capture = self._capture_whole(batch)
        if capture is None:
            return {}, None
        rows: _Rows = {}
        for name, module in capture.modules.items():
            if name in (tags or batch):
                rows[name], module.seen_by_loss = (module, tags.get(name)), True
        if capture.weights_seq_no is not None:
            return rows, None
        capture.weights_seq_no = weights_seq_no
        return rows, capture

    def _capture_whole(self, batch: Any) -> Capture | None:
        """A batch without tags: replay samples in order, or offline data that comes ready-made."""
        modules = {}
        for name, part in batch.items():
            if samples := self._samples_of(part):
                modules[name] = ModuleCapture(part, samples, samples.numbers())
            else:
                modules[name] = ModuleCapture(part)
        capture = Capture(modules)
        return capture if self._copied(capture) else None

    def _samples_of(self, part: Any) -> SamplesInOrder | None:
        untagged = self._untagged
        # Other tensors would be a slice or a shuffle of them.
        return untagged[1] if untagged and dict.get(part, "rewards") is untagged[0]() else None

    def _can_hold(self, rows: int) -> bool:
        return rows * self._held_row_bytes * MAX_BATCHES_PER_FETCH <= self.max_bytes

    def _note(self, module_id: Hashable, name: str, tensor: Any) -> None:
        if found := getattr(self._now, "rows", {}).get(module_id):
            module, tags = found
            rows = None if tags is None else tags.astype(np.int64) & (2**_ROW_BITS - 1)
            module.note(name, rows, tensor)

    def _note_q_values(self, outputs: Any) -> None:
        for module_id, output in outputs.items():
            if isinstance(output, dict) and torch.is_tensor(q := output.get("qf_preds")):
                self._note(module_id, Q_VALUES, q)

    def _around_log_value(self, log_value: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        key = kwargs.get("key")
        if type(key) is tuple and key[-1] == "td_error":
            with self._guard:
                self._note(key[0], "td_error", kwargs["value"])
        return log_value(*args, **kwargs)

    def _around_loss(self, compute_loss: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        self._now.module_id = kwargs.get("module_id")
        return compute_loss(*args, **kwargs)

    def _around_vtrace(self, vtrace: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        targets, advantages = vtrace(*args, **kwargs)
        with self._guard:
            weights = (
                (kwargs["target_action_log_probs"] - kwargs["behaviour_action_log_probs"])
                .detach()
                .exp()
            )
            found = {"value": kwargs["values"], "value_targets": targets, "advantages": advantages}
            for name, time_major in {**found, "importance_weights": weights}.items():
                self._note(getattr(self._now, "module_id", None), name, time_major.transpose(0, 1))
        return targets, advantages
