"""Copies users' nested values into rows."""

from __future__ import annotations

import dataclasses
import enum
import reprlib
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any

import numpy as np

from .columns import MAX_SPREAD, Array, Codec, Path, encode, is_image
from .packet import MODEL_OBS, OBS, under
from .pickling import OwnsResourceError
from .rows import Encoded, InClip, Listed, Row, restored
from .values import (
    NUMBERS_AND_ARRAYS,
    SCALARS,
    as_array,
    exact_array,
    is_tensor,
    path_name,
    plain_key,
)

MAX_DEPTH = 16
MAX_KEYS = 512
MAX_VALUE_BYTES = 32_000_000
# Keys past MAX_KEYS share this one column, as a dict by their full names.
OVERFLOW_KEY = "__more__"
LEAF_BYTES = 64
# Puts a copy of an image into a clip. Without one, a `Copier` compresses each image alone.
KeepImage = Callable[[Path, Array], InClip]


class Copier:
    """Flattens values into rows that share nothing with the originals, within the limits above."""

    def __init__(self, notify: Callable[[str, str], None], *, array_likes: bool = False) -> None:
        """With `array_likes`, any library's array is kept as numpy's, and not only torch's.

        So is an observation in any form that a model would make an array of.
        """
        # A running estimate of what the copies take; the owner resets it.
        self.nbytes = 0
        self._notify, self._array_likes = notify, array_likes
        self._known: dict[Hashable, set[Path]] = defaultdict(set)
        # What has passed `_walk` as it is: arrays by path, and flat dicts by path and keys.
        self._plain_arrays: dict[Path, tuple[tuple[int, ...], np.dtype[Any]]] = {}
        self._flat_dicts: dict[tuple[Any, ...], list[Path]] = {}

    def copy(self, value: Any, path: Path, row: Row, keep: KeepImage | None = None) -> Row:
        """Add `value` to `row` under `path`, and return the row."""
        # The usual values come first, since this runs several times at each step.
        kind = type(value)
        if kind in SCALARS and path in self._known[path[0]]:
            self.nbytes += LEAF_BYTES
            row[path] = value
            return row
        if kind is dict:
            paths = self._flat_dicts.get((path, *value))
            if paths and SCALARS.issuperset(map(type, value.values())):
                self.nbytes += LEAF_BYTES * len(paths)
                row.update(zip(paths, value.values()))
                return row
            if paths and NUMBERS_AND_ARRAYS.issuperset(map(type, value.values())):
                for own, item in zip(paths, value.values()):
                    self.copy(item, own, row, keep)
                return row
        elif kind is np.ndarray and self._plain_arrays.get(path) == (value.shape, value.dtype):
            self.nbytes += LEAF_BYTES + value.nbytes
            row[path] = value.copy()
            return row
        self._walk(value, path, row, (), keep)
        if kind is dict:
            self._note_if_flat(value, path)
        elif kind is np.ndarray and type(row.get(path)) is np.ndarray and value.dtype != object:
            self._plain_arrays[path] = value.shape, value.dtype
        return row

    def flat_paths(self, path: Path, keys: Iterable[Any]) -> list[Path] | None:
        """Their paths, if a dict of numbers and arrays with these keys has been copied as it was."""
        return self._flat_dicts.get((path, *keys))

    def _note_if_flat(self, value: dict[Any, Any], path: Path) -> None:
        flat = NUMBERS_AND_ARRAYS.issuperset(map(type, value.values()))
        if flat and len(self._flat_dicts) < MAX_KEYS:
            paths = [(*path, key) for key in value if type(key) is str]
            if len(paths) == len(value) and self._known[path[0]].issuperset(paths):
                self._flat_dicts[(path, *value)] = paths

    def _walk(
        self, value: Any, path: Path, row: Row, parents: tuple[int, ...], keep: KeepImage | None
    ) -> None:
        known = self._known[path[0]]
        if type(value) in SCALARS and path in known:
            self.nbytes += LEAF_BYTES
            row[path] = value
            return
        try:
            children = _children(value)
            obstacle = _obstacle(value, path, parents) if children else None
            leaf = None if children else self._leaf(value, path, keep)
        except Exception:  # noqa: BLE001 - the user's object; one odd value must cost no other
            children, obstacle = [], f"({type(value).__name__}) cannot be copied"
        if obstacle:
            leaf = self._as_text(value, path, obstacle)
        elif children:
            parents = (*parents, id(value))
            for key, item in children:
                self._walk(item, (*path, key), row, parents, keep)
            return
        if path in known or len(known) < MAX_KEYS:
            known.add(path)
            row[path] = leaf
        else:
            self._notify(
                f"keys:{path[0]}",
                f"{path[0]} has had more than {MAX_KEYS} different keys. Later ones are kept "
                f"together under {path[0]}.{OVERFLOW_KEY}. Put changing names in values, not keys.",
            )
            row.setdefault((path[0], OVERFLOW_KEY), {})[path_name(path)] = restored(leaf)

    def _leaf(self, value: Any, path: Path, keep: KeepImage | None = None) -> Any:
        self.nbytes += LEAF_BYTES
        if type(value) in SCALARS or (isinstance(value, np.number) and value.dtype.kind != "m"):
            return value
        if isinstance(value, enum.Enum):
            value = value.value if isinstance(value, (int, str)) else value.name
            return self._leaf(value, path)
        # A masked array is kept whole, as an object.
        if (
            isinstance(value, np.ndarray)
            and value.dtype.kind in "biufc"
            and not hasattr(value, "mask")
        ):
            return self._array(value, path, keep)
        if type(value) is list and value and set(map(type, value)) <= SCALARS:
            numbers = exact_array(value)
            if numbers is not None and numbers.nbytes <= MAX_VALUE_BYTES:
                self.nbytes += numbers.nbytes
                return Listed(numbers)
        if self._converts(value, path) and (numbers := as_array(value)) is not None:
            return self._array(numbers, path, keep)
        return self._encoded("text" if isinstance(value, str) else "object", value, path)

    def _converts(self, value: Any, path: Path) -> bool:
        if is_tensor(value):
            return self._array_likes or hasattr(value, "detach")
        if not self._array_likes or isinstance(value, (str, bytes)):
            return False
        return under(path, OBS) or under(path, MODEL_OBS)

    def _array(self, value: Array, path: Path, keep: KeepImage | None) -> Any:
        if value.nbytes > MAX_VALUE_BYTES:
            return self._too_large(value.nbytes, path)
        if is_image(value.shape, value.dtype):
            return keep(path, value) if keep else self._encoded("image", value, path)
        self.nbytes += value.nbytes
        return np.array(value) if value.ndim else value[()]

    def _encoded(self, codec: Codec, value: Any, path: Path) -> Encoded:
        try:
            blob = encode(codec, value)
        except OwnsResourceError as error:
            return self._as_text(
                value, path, f"holds a {error}, whose copy could close the original"
            )
        except Exception:  # noqa: BLE001 - pickling runs the user's code
            return self._as_text(value, path, f"({type(value).__name__}) cannot be pickled")
        if len(blob) > MAX_VALUE_BYTES:
            return self._too_large(len(blob), path)
        self.nbytes += len(blob)
        return Encoded(codec, blob)

    def _too_large(self, nbytes: int, path: Path) -> Encoded:
        # Keyed by the root and not the name, which may be a new one at each step.
        self._notify(
            f"large:{path[0]}",
            f"{path_name(path)} is over the limit of {MAX_VALUE_BYTES // 10**6} MB for one value, "
            "so only its size is kept. The same goes for any other such value.",
        )
        return Encoded("text", f"<{nbytes:,} bytes, not kept>".encode())

    def _as_text(self, value: Any, path: Path, reason: str) -> Encoded:
        self._notify(
            f"text:{path[0]}:{reason}",
            f"{path_name(path)} {reason}, so it is kept as text. The same goes for any other such "
            "value.",
        )
        short = reprlib.Repr()
        short.maxlevel, short.maxother, short.maxstring = 3, 200, 200
        blob = encode("text", short.repr(value))
        self.nbytes += len(blob)
        return Encoded("text", blob)


def is_plain(value: Any) -> bool:
    """Whether a `Copier` keeps a number or an array as it is."""
    array = np.asarray(value)
    fits = array.dtype.kind in "biufc" and array.nbytes <= MAX_VALUE_BYTES
    return fits and not is_image(array.shape, array.dtype)


def _children(value: Any) -> list[tuple[Hashable, Any]]:
    if isinstance(value, Mapping):
        return [(plain_key(key), item) for key, item in value.items()]
    if isinstance(value, tuple):
        if hasattr(value, "_fields"):
            return list(zip(value._fields, value))
        return [((i,), item) for i, item in enumerate(value)] if len(value) <= MAX_SPREAD else []
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return [(field.name, getattr(value, field.name)) for field in dataclasses.fields(value)]
    return []


def _obstacle(container: Any, path: Path, parents: tuple[int, ...]) -> str | None:
    """Why a container's parts cannot have columns of their own."""
    if id(container) in parents:
        return "contains itself"
    return f"is nested more than {MAX_DEPTH} deep" if len(path) > MAX_DEPTH else None
