"""Python values as MessagePack and back, for values that are no array of numbers. No code runs."""

from __future__ import annotations

import enum
from collections.abc import Callable, Mapping
from typing import Any

import msgpack
import numpy as np

from ..model.values import as_array, is_tensor

MAX_DEPTH = 64
_MAX_TEXT = 2000
# What MessagePack lacks is an array whose first item is the empty extension with one of these codes.
_TUPLE, _SET, _FROZENSET, _ARRAY, _OBJECT_ARRAY, _SCALAR, _INTEGER, _COMPLEX = range(1, 9)
_COLLECTIONS = {tuple: _TUPLE, set: _SET, frozenset: _FROZENSET}
_DATA_KINDS = "biufcSUMm"


def dumps(value: Any, as_text: Callable[[Any], None] = lambda _: None) -> bytes:
    """Pack `value`. A part that is not data is packed as its repr, and given to `as_text`."""
    return msgpack.packb(_packable(value, as_text, ()), unicode_errors="surrogatepass")


def loads(packed: bytes) -> Any:
    """The value that `dumps` packed. Other bytes raise a ValueError."""
    try:
        return msgpack.unpackb(
            packed, list_hook=_untagged, strict_map_key=False, unicode_errors="surrogatepass"
        )
    except (TypeError, KeyError, msgpack.UnpackException) as error:
        raise ValueError(f"a value is not packed as expected ({error!r})") from error


def data_dtype(name: object) -> np.dtype[Any]:
    """The dtype that a file names, if its arrays hold no pointers."""
    dtype = np.dtype(name) if isinstance(name, str) else None
    if dtype is None or dtype.kind not in _DATA_KINDS:
        raise ValueError(f"{name!r} is not a type of plain data")
    return dtype


def _tagged(code: int, *parts: Any) -> list[Any]:
    return [msgpack.ExtType(code, b""), *parts]


def _packable(value: Any, as_text: Callable[[Any], None], parents: tuple[int, ...]) -> Any:
    kind = type(value)
    if value is None or kind in (bool, float, str, bytes):
        return value
    if kind is int:
        return value if -(2**63) <= value < 2**64 else _tagged(_INTEGER, hex(value))
    if kind is complex:
        return _tagged(_COMPLEX, value.real, value.imag)
    if is_tensor(value) and (numbers := as_array(value)) is not None:
        value = numbers
    if isinstance(value, (np.ndarray, np.generic)) and value.dtype.kind in _DATA_KINDS:
        array = np.asarray(value)
        code = _ARRAY if isinstance(value, np.ndarray) else _SCALAR
        return _tagged(code, array.dtype.str, list(array.shape), array.tobytes())
    if len(parents) < MAX_DEPTH and id(value) not in parents:
        packed = _container(value, lambda item: _packable(item, as_text, (*parents, id(value))))
        if packed is not None:
            return packed
    as_text(value)
    try:
        return value.name if isinstance(value, enum.Enum) else repr(value)[:_MAX_TEXT]
    except Exception:  # noqa: BLE001 - a user's __repr__ may fail in any way
        return f"<{kind.__name__}>"


def _container(value: Any, pack: Callable[[Any], Any]) -> Any:
    if isinstance(value, Mapping):
        # A tuple packs as the array that it would be as a list, and can be a key.
        return {_hashable(pack(key)): pack(item) for key, item in value.items()}
    if isinstance(value, list):
        return [pack(item) for item in value]
    if isinstance(value, np.ndarray) and value.dtype == object:
        return _tagged(_OBJECT_ARRAY, list(value.shape), [pack(item) for item in value.flat])
    for kind, code in _COLLECTIONS.items():
        if isinstance(value, kind):
            return _tagged(code, *map(pack, value))
    return None


def _hashable(packed: Any) -> Any:
    return tuple(map(_hashable, packed)) if isinstance(packed, list) else packed


def _array(dtype: str, shape: list[int], data: bytes) -> Any:
    return np.frombuffer(data, data_dtype(dtype)).reshape(shape).copy()


_BUILDERS: dict[int, Callable[..., Any]] = {
    _TUPLE: lambda *items: items,
    _SET: lambda *items: set(items),
    _FROZENSET: lambda *items: frozenset(items),
    _ARRAY: _array,
    _OBJECT_ARRAY: lambda shape, items: np.fromiter(items, object, len(items)).reshape(shape),
    _SCALAR: lambda *parts: _array(*parts)[()],
    _INTEGER: lambda digits: int(digits, 16),
    _COMPLEX: complex,
}


def _untagged(items: list[Any]) -> Any:
    if items and isinstance(items[0], msgpack.ExtType):
        return _BUILDERS[items[0].code](*items[1:])
    return items
