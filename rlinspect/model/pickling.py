"""Pickles a user's object, unless a copy of it could do harm."""

from __future__ import annotations

import io
import pickle
from typing import Any

_WAYS_TO_PICKLE = "__reduce_ex__", "__reduce__", "__getstate__"


class OwnsResourceError(pickle.PicklingError):
    """Its argument is the name of the class."""


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        """Collecting a copy would release what the original uses, such as a PyBullet client."""
        kind = type(value)
        if hasattr(kind, "__del__") and all(
            getattr(kind, name, None) is getattr(object, name, None) for name in _WAYS_TO_PICKLE
        ):
            raise OwnsResourceError(kind.__name__)
        return NotImplemented


def pickled(value: Any) -> bytes:
    _Pickler(written := io.BytesIO(), protocol=4).dump(value)
    return written.getvalue()
