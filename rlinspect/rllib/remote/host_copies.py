"""Copies of a learner's tensors that do not make it wait for its GPU."""

from __future__ import annotations

from typing import Any

import torch

from ...model.columns import Array
from ...model.values import to_numpy

# Such a copy goes to pinned memory, which torch never gives back. So a larger one does wait.
_MAX_PINNED_BYTES = 4_000_000
_NUMPY_TYPES = {torch.float16, torch.float32, torch.float64, torch.bool}
_NUMPY_TYPES |= {torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64}

_devices: set[torch.device] = set()


def host_copy(values: Any) -> Array:
    """A copy of a tensor or an array. Call `wait_for_copies` before reading its values."""
    if (
        getattr(values, "is_cuda", False)
        and values.layout is torch.strided
        and values.dtype in _NUMPY_TYPES
        and values.nbytes <= _MAX_PINNED_BYTES
    ):
        _devices.add(values.device)
        return values.detach().contiguous().to("cpu", non_blocking=True).numpy()
    return to_numpy(values).copy()


def wait_for_copies() -> None:
    for device in list(_devices):
        torch.cuda.synchronize(device)
