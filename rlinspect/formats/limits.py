"""How large and how deep one line, row group or packed value may be once it is unpacked."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..sizes import format_bytes
from .errors import ContentError

MAX_UNPACKED_BYTES = 2 * 10**9
MAX_NESTING = 64
# About what Python spends on one item of a list or dict.
_ITEM_BYTES = 32
_SIZED = (dict, list, tuple, np.ndarray, str, bytes)


def require_size(nbytes: int) -> None:
    if nbytes > MAX_UNPACKED_BYTES:
        raise ContentError(
            f"it unpacks to more than the limit of {format_bytes(MAX_UNPACKED_BYTES)}. "
            "Write the data in smaller batches."
        )


def too_deep() -> ContentError:
    return ContentError(f"values are nested deeper than the limit of {MAX_NESTING} levels.")


def require_within_limits(value: Any) -> None:
    """A part that occurs many times counts each time, as it would once copied into columns."""
    _measure(value, 0, {})


def _measure(value: Any, depth: int, seen: dict[int, tuple[int, int]]) -> tuple[int, int]:
    """The value's bytes, and how many levels it has."""
    if isinstance(value, (str, bytes)):
        return len(value), 0
    if isinstance(value, np.ndarray) and value.dtype != object:
        return value.nbytes, 0
    if depth >= MAX_NESTING:
        raise too_deep()
    if id(value) not in seen:
        items = value.flat if isinstance(value, np.ndarray) else value
        nbytes = levels = 0
        for item in value.values() if isinstance(value, dict) else items:
            nbytes += _ITEM_BYTES
            if isinstance(item, _SIZED):
                size, below = _measure(item, depth + 1, seen)
                nbytes, levels = nbytes + size, max(levels, below)
        require_size(nbytes)
        seen[id(value)] = nbytes, levels + 1
    if depth + seen[id(value)][1] > MAX_NESTING:
        raise too_deep()
    return seen[id(value)]
