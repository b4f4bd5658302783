"""Reads the numpy data in a pickle without unpickling it.

An `Unpickler` that admits only numpy's names would still hand numpy's `__setstate__` whatever the
file says. So the opcodes are followed here, and arrays are made by `np.frombuffer` alone.
"""

from __future__ import annotations

import pickletools
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..model.columns import Array
from .errors import ContentError
from .limits import require_size, require_within_limits
from .plain import data_dtype

_LITERALS = frozenset(
    {"NONE", "INT", "BININT", "BININT1", "BININT2", "LONG", "LONG1", "LONG4", "FLOAT", "BINFLOAT"}
    | {"STRING", "BINSTRING", "SHORT_BINSTRING"}
    | {"UNICODE", "BINUNICODE", "SHORT_BINUNICODE", "BINUNICODE8"}
    | {"BINBYTES", "SHORT_BINBYTES", "BINBYTES8", "BYTEARRAY8"}
)
_IGNORED = frozenset({"PROTO", "FRAME", "READONLY_BUFFER"})
_EMPTY = {"EMPTY_LIST": list, "EMPTY_TUPLE": tuple, "EMPTY_DICT": dict, "EMPTY_SET": set}
_SHORT_TUPLES = {"TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3}
_KEYS = (str, bytes, int, float, np.generic, type(None))


@dataclass
class _Unfinished:
    """A dtype or array that waits for its BUILD."""

    finish: Callable[..., Any]
    value: Any = None


def _refusal(name: str) -> ContentError:
    return ContentError(
        f"a packed value needs {name[:200]}, which is not plain numpy data. Unpacking it could run "
        "code, so it is refused. Write the file with arrays, numbers and text only."
    )


def _bytes(data: Any) -> Any:
    # Python 2 wrote bytes as strings.
    return data.encode("latin-1") if isinstance(data, str) else data


def _dtype(code: str, *_: Any) -> _Unfinished:
    def finish(_version: int, order: str, *rest: Any) -> np.dtype[Any]:
        if code.startswith("V"):
            raise _refusal("a structured dtype")
        if code.startswith("O"):
            return np.dtype(object)
        if code.startswith(("M", "m")):
            unit, count, *_ = rest[-1][1]
            return data_dtype(f"{order}{code}[{count}{_bytes(unit).decode()}]")
        return data_dtype(order + code)

    return _Unfinished(finish)


def _from_buffer(data: Any, dtype: Any, shape: Any, order: Any = "C", axes: Any = None) -> Array:
    if not isinstance(dtype, np.dtype):
        raise TypeError("an array has no dtype")
    if dtype.hasobject:
        flat = np.fromiter(data, object, list.__len__(data))
    else:
        flat = np.frombuffer(_bytes(data), dtype)
    if order == "K":
        return flat.reshape(shape).transpose(axes)
    return flat.reshape(shape, order=order)


def _finish_array(_version: int, shape: Any, dtype: Any, fortran: bool, data: Any) -> Array:
    return _from_buffer(data, dtype, shape, "F" if fortran and not dtype.hasobject else "C")


def _scalar(dtype: Any, data: Any) -> Any:
    # Empty text has no bytes to make an array of.
    return _from_buffer(data, dtype, ())[()] if len(data) else dtype.type()


def _key(key: Any) -> Any:
    if not all(isinstance(part, _KEYS) for part in (key if isinstance(key, tuple) else [key])):
        raise _refusal("a nested key")
    return key


_NUMPY: dict[str, Callable[..., Any]] = {
    "multiarray._reconstruct": lambda *_: _Unfinished(_finish_array),
    "multiarray.scalar": _scalar,
    "numeric._frombuffer": _from_buffer,
}
# Protocols 2 and 3 have no opcodes for these.
_BUILTINS: dict[str, Callable[..., Any]] = {
    "complex": complex,
    "set": lambda items: set(map(_key, items)),
    "frozenset": lambda items: frozenset(map(_key, items)),
    "bytes": lambda: b"",
}
_ALLOWED: dict[str, Callable[..., Any]] = {
    **{f"numpy.{core}.{name}": make for core in ("core", "_core") for name, make in _NUMPY.items()},
    **{
        f"{home}.{n}": make for home in ("builtins", "__builtin__") for n, make in _BUILTINS.items()
    },
    # Some builds of numpy 1.16 named the C module.
    "numpy.core._multiarray_umath._reconstruct": _NUMPY["multiarray._reconstruct"],
    "numpy.core._multiarray_umath.scalar": _scalar,
    # Ray's own copy, in 2020.
    "ray.cloudpickle.cloudpickle_fast._numpy_frombuffer": _from_buffer,
    "numpy.dtype": _dtype,
    # Only ever an argument of _reconstruct.
    "numpy.ndarray": lambda: None,
    # Python 2 gave it its items.
    "collections.OrderedDict": lambda items=(): {_key(key): value for key, value in items},
    "_codecs.encode": lambda text, _encoding: _bytes(text),
}


class _Machine:
    def __init__(self) -> None:
        self._stack: list[Any] = []
        self._marks: list[int] = []
        self._memo: dict[int, Any] = {}
        self._made_bytes = 0
        # Where each string of bytes ends in the pickle, and its length.
        self.payloads: list[tuple[int, int]] = []

    def run(self, pickled: bytes) -> Any:
        stack, previous = self._stack, None
        argument: Any
        for opcode, argument, position in pickletools.genops(pickled):
            name = opcode.name
            if isinstance(previous, (bytes, bytearray)):
                self.payloads.append((position or 0, len(previous)))
            previous = argument
            if name in _LITERALS:
                stack.append(bytes(argument) if name == "BYTEARRAY8" else argument)
            elif name in ("MEMOIZE", "BINPUT", "LONG_BINPUT", "PUT"):
                self._memo[len(self._memo) if argument is None else argument] = stack[-1]
            elif name in ("BINGET", "LONG_BINGET", "GET"):
                known = self._memo[argument]
                stack.append(known.value if isinstance(known, _Unfinished) else known)
            elif name == "MARK":
                self._marks.append(len(stack))
            elif name in ("NEWTRUE", "NEWFALSE"):
                stack.append(name == "NEWTRUE")
            elif name in ("GLOBAL", "STACK_GLOBAL", "INST", "REDUCE", "BUILD"):
                self._construct(name, argument)
            elif name not in _IGNORED and name != "STOP":
                self._collect(name)
        return stack.pop()

    def _pop(self, count: int | None = None) -> list[Any]:
        """The top `count` items, or those above the last mark."""
        start = self._marks.pop() if count is None else len(self._stack) - count
        items = self._stack[start:]
        del self._stack[start:]
        return items

    def _collect(self, name: str) -> None:
        stack = self._stack
        if name in _EMPTY:
            stack.append(_EMPTY[name]())
        elif name == "TUPLE" or name in _SHORT_TUPLES:
            stack.append(tuple(self._pop(_SHORT_TUPLES.get(name))))
        elif name in ("APPEND", "APPENDS"):
            items = self._pop(1 if name == "APPEND" else None)
            list.extend(stack[-1], items)
        elif name in ("SETITEM", "SETITEMS"):
            items = self._pop(2 if name == "SETITEM" else None)
            dict.update(stack[-1], zip(map(_key, items[::2]), items[1::2]))
        elif name == "ADDITEMS":
            items = self._pop()
            set.update(stack[-1], map(_key, items))
        elif name == "FROZENSET":
            stack.append(frozenset(map(_key, self._pop())))
        else:
            raise _refusal(f"the pickle opcode {name}")

    def _construct(self, name: str, argument: Any) -> None:
        if name == "REDUCE":
            make, arguments = self._pop(2)
            self._stack.append(make(*arguments))
        elif name == "BUILD":
            unfinished, state = self._pop(2)
            unfinished.value = unfinished.finish(*state)
            self._stack.append(unfinished.value)
        else:
            wanted = ".".join(self._pop(2) if argument is None else argument.split(" "))
            if wanted not in _ALLOWED or name == "INST":
                raise _refusal(wanted)
            self._stack.append(_ALLOWED[wanted])
        # A few opcodes can copy one large value again and again.
        made = self._stack[-1]
        self._made_bytes += made.nbytes if isinstance(made, np.ndarray) else sys.getsizeof(made)
        require_size(self._made_bytes)


class Pickles:
    """Pickles of arrays of one shape differ only in their data, so the last layout is remembered."""

    def __init__(self) -> None:
        self._length = -1
        self._head = self._tail = b""
        self._like: Array = np.zeros(0)

    def loads(self, pickled: bytes) -> Any:
        head, like = self._head, self._like
        if (
            len(pickled) == self._length
            and pickled.startswith(head)
            and pickled.endswith(self._tail)
        ):
            return np.ndarray(like.shape, like.dtype, pickled, len(head))
        machine = _Machine()
        try:
            value = machine.run(pickled)
        except ContentError:
            raise
        except (ValueError, TypeError, LookupError, AttributeError, OverflowError) as error:
            raise ContentError(
                f"a packed value is damaged or is no pickle ({str(error)[:200]})."
            ) from error
        require_within_limits([value])
        if isinstance(value, np.ndarray) and value.dtype != object and value.flags.c_contiguous:
            ends = [end for end, length in machine.payloads if length == value.nbytes]
            if len(ends) == 1 and pickled[ends[0] - value.nbytes : ends[0]] == value.tobytes():
                self._head, self._tail = pickled[: ends[0] - value.nbytes], pickled[ends[0] :]
                self._length, self._like = len(pickled), value
        return value
