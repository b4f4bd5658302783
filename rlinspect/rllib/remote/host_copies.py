"""Copies of a learner's tensors that do not make it wait for its GPU.

They go to pinned memory, which torch uses again but never gives back. So copy only what fits the
budget, and keep no such copy for long.
"""

from __future__ import annotations

from typing import Any

import torch

from ...model.columns import Array
from ...model.values import to_numpy

_NUMPY_TYPES = {torch.float16, torch.float32, torch.float64, torch.bool}
_NUMPY_TYPES |= {torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64}

_devices: set[torch.device] = set()


def host_copy(values: Any) -> Array:
    """A copy of a tensor or an array. Call `wait_for_copies` before reading its values."""
    if (
        getattr(values, "is_cuda", False)
        and values.layout is torch.strided
        and values.dtype in _NUMPY_TYPES
    ):
        _devices.add(values.device)
        return values.detach().contiguous().to("cpu", non_blocking=True).numpy()
    return to_numpy(values).copy()


def wait_for_copies() -> None:
    for device in list(_devices):
        torch.cuda.synchronize(device)
