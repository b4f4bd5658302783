"""The hook on the policies that learn, on the old API stack."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

from ....capture.patches import Patches
from ....model.outbox import Events
from ...remote.batch_copy import Capture, ModuleCapture
from ...remote.batch_tap import BatchTap
from ...remote.network_probe import NetworkProbe
from .policies import PolicyHooks


class PolicyTap(BatchTap):
    def __init__(self, worker: Any) -> None:
        super().__init__(worker)
        # Gets each batch before the capture. Its errors are the user's, and pass.
        self.prepare: Callable[[Any], None] = lambda _: None
        # What is learned on now is a part of a batch that has been captured.
        self._taken_whole = self._probing = False
        self._probes: dict[str, NetworkProbe] = {}
        self._patches.wrap(worker, "get_policies_to_train", self._around_choice)
        self._policies = PolicyHooks(worker, self._hook_policy)
        self._patches.on_undo.append(self._policies.undo)

    def drain(self) -> Events:
        self._taken_whole = False
        return super().drain()

    def _hooks(self) -> list[Patches]:
        return [self._patches, *self._policies.patches.values()]

    def _hook_policy(self, patches: Patches, policy_id: str, policy: Any) -> None:
        around = partial(self._around_learn, policy_id)
        patches.wrap(policy, "learn_on_batch", around)
        probing = partial(self._around_update, policy_id, policy)
        patches.wrap(policy, "learn_on_batch", probing)
        if hasattr(policy, "load_batch_into_buffer"):
            patches.wrap(policy, "learn_on_loaded_batch", probing)
            patches.wrap(policy, "load_batch_into_buffer", around)
            patches.wrap(policy, "learn_on_loaded_batch", self._around_minibatch)

    def _around_update(
        self, policy_id: str, policy: Any, learn: Callable[..., Any], *args: Any, **kwargs: Any
    ) -> Any:
        # Policies learn one after another, so each has a probe of its own.
        if (probe := self._probes.get(policy_id)) is None:
            probe = self._probes[policy_id] = NetworkProbe(self._outbox, self._report)
        if self._probing or not probe.is_due(self.iteration):
            return learn(*args, **kwargs)
        # On a CPU, `learn_on_loaded_batch` calls `learn_on_batch`.
        self._probing = True
        try:
            with probe.watching(self.iteration, {policy_id: getattr(policy, "model", None)}):
                return learn(*args, **kwargs)
        finally:
            self._probing = False

    def _around_choice(self, choose: Callable[..., Any], batch: Any = None) -> Any:
        """The simple optimizer asks this with its whole batch, and then shuffles and cuts it."""
        chosen = choose(batch)
        if batch is not None:
            parts = batch.as_multi_agent().policy_batches
            self._take({name: part for name, part in parts.items() if name in chosen})
            self._taken_whole = True
        return chosen

    def _around_minibatch(self, learn: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        self._taken_whole = True
        try:
            return learn(*args, **kwargs)
        finally:
            self._taken_whole = False

    def _around_learn(
        self, policy_id: str, learn: Callable[..., Any], *args: Any, **kwargs: Any
    ) -> Any:
        if not self._taken_whole:
            # Policies have various names for the batch, which always comes first.
            self._take({policy_id: next(iter((*args, *kwargs.values())))})
        return learn(*args, **kwargs)

    def _take(self, parts: dict[Hashable, Any]) -> None:
        for part in parts.values():
            self.prepare(part)
        with self._guard:
            capture = Capture({name: _capture(part) for name, part in parts.items()})
            if self._copied(capture):
                self._keep(capture)


def _capture(batch: Any) -> ModuleCapture:
    module = ModuleCapture(batch)
    module.seen_by_loss = True
    if (values := dict.get(batch, "vf_preds")) is not None:
        module.note("value", None, values)
    return module
