"""The hook on the policies that learn, on the old API stack."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

from .batch_tap import Batches, BatchTap
from .capture import Capture, ModuleCapture
from .patches import Patches


class PolicyTap(BatchTap):
    def __init__(self, worker: Any) -> None:
        super().__init__(worker)
        # Gets each batch before the capture. Its errors are the user's, and pass.
        self.prepare: Callable[[Any], None] = lambda _: None
        # What is learned on now is a part of a batch that has been captured.
        self._taken_whole = False
        self._worker_patches = Patches()
        # Self-play adds policies as training goes.
        self._worker_patches.wrap(worker, "add_policy", self._around_add_policy)
        self._worker_patches.wrap(worker, "get_policies_to_train", self._around_choice)
        self._hook_policies()

    def drain(self) -> Batches:
        self._taken_whole = False
        return super().drain()

    def remove(self) -> Batches:
        self._worker_patches.undo()
        return super().remove()

    def _around_add_policy(self, add_policy: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        policy = add_policy(*args, **kwargs)
        with self._guarded():
            self._hook_policies()
        return policy

    def _hook_policies(self) -> None:
        self._patches.undo()
        for policy_id, policy in self._target.policy_map.cache.items():
            around = partial(self._around_learn, policy_id)
            self._patches.wrap(policy, "learn_on_batch", around)
            if hasattr(policy, "load_batch_into_buffer"):
                self._patches.wrap(policy, "load_batch_into_buffer", around)
                self._patches.wrap(policy, "learn_on_loaded_batch", self._around_minibatch)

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
        self, policy_id: str, learn: Callable[..., Any], batch: Any, *args: Any, **kwargs: Any
    ) -> Any:
        if not self._taken_whole:
            self._take({policy_id: batch})
        return learn(batch, *args, **kwargs)

    def _take(self, parts: dict[Hashable, Any]) -> None:
        for part in parts.values():
            self.prepare(part)
        with self._guarded():
            self._keep(Capture({name: _capture(part) for name, part in parts.items()}))


def _capture(batch: Any) -> ModuleCapture:
    module = ModuleCapture(dict(dict.items(batch)), seen_by_loss=True)
    if "vf_preds" in module.tensors:
        module.extras.append(("value", None, module.tensors["vf_preds"]))
    return module
