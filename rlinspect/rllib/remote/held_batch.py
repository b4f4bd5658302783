"""A replay batch whose copy is put off, since DQN makes one at every step and few are kept."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import torch

from ...model.batch import StoredBatch
from ...model.values import leaves
from .batch_copy import ModuleCapture
from .numbering import SamplesInOrder


def only_reads_batches(learner: Any) -> bool:
    """True of RLlib's own learners with its own networks."""
    parts = [part for _, module in learner.module.items() for part in module.modules()]
    return all(
        type(part).__module__.startswith(("ray.rllib.", "torch.nn.")) for part in (learner, *parts)
    )


class HeldBatch:
    """It holds the tensors of one module's batch themselves, and copies them in `stored`."""

    __slots__ = ("_extras", "_module_id", "_part", "_samples", "_weights_seq_no", "iteration")

    def __init__(
        self, module_id: Hashable, part: Any, samples: SamplesInOrder, weights_seq_no: int
    ) -> None:
        self._module_id, self._part, self._samples = module_id, dict(dict.items(part)), samples
        self._weights_seq_no, self.iteration = weights_seq_no, 0
        self._extras: dict[str, Any] = {}

    def note(self, name: str, _: object, tensor: Any) -> None:
        self._extras[name] = tensor.detach()

    @property
    def was_written_to(self) -> bool:
        """Torch counts a tensor's changes in place."""
        return any(torch.is_tensor(leaf) and leaf._version for _, leaf in leaves(self._part, ()))

    def stored(self) -> StoredBatch:
        module = ModuleCapture(self._part, self._samples, self._samples.numbers())
        module.copy(module.nbytes)
        for name, tensor in self._extras.items():
            module.note(name, None, tensor)
        return StoredBatch(self.iteration, (module.stored(self._module_id, self._weights_seq_no),))
