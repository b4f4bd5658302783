"""Copies of users' nested values, and the way from them to columns and back."""

from __future__ import annotations

import dataclasses
import enum
import reprlib
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import chain, compress, count, groupby
from typing import Any, NamedTuple

import numpy as np

from .columns import (
    MAX_SPREAD,
    Array,
    Codec,
    Column,
    Columns,
    Dense,
    Path,
    blobs,
    clips,
    common_dtype,
    decode,
    dense,
    encode,
    is_image,
)
from .images import decode_clip

MAX_DEPTH = 16
MAX_KEYS = 512
MAX_VALUE_BYTES = 32_000_000
# Keys past MAX_KEYS share this one column, as a dict by their full names.
OVERFLOW_KEY = "__more__"

SCALARS = frozenset({bool, int, float, np.bool_, np.float32, np.float64, np.int32, np.int64})
NUMBERS_AND_ARRAYS = SCALARS | {np.ndarray}
LEAF_BYTES = 64

# One row before it becomes columns.
Row = dict[Path, Any]
# Rows with the same paths: those paths, the rows' numbers, and their leaves end to end.
Run = tuple[Sequence[Path], list[int], list[Any]]


class _Encoded(NamedTuple):
    codec: Codec
    blob: bytes


class _Listed(NamedTuple):
    values: Array


class InClip(NamedTuple):
    """An image in a clip that may still be growing. Asking for the clip's bytes completes it."""

    clip: Callable[[], bytes]
    place: int

    def image(self) -> Array:
        return decode_clip(self.clip())[self.place].copy()


# Puts a copy of an image into a clip. Without one, a `Copier` compresses each image alone.
KeepImage = Callable[[Path, Array], InClip]


def path_name(path: Path) -> str:
    """The table's name for a path, such as `obs.goal` or `obs[1]`."""
    steps = (f"[{key[0]}]" if isinstance(key, tuple) else f".{key}" for key in path[1:])
    return str(path[0]) + "".join(steps)


def is_tensor(value: Any) -> bool:
    """Without importing torch."""
    return hasattr(value, "detach") and hasattr(value, "numpy")


def to_numpy(tensor: Any) -> Array:
    """An array or a tensor, on any device, as an array. It may share the tensor's memory."""
    if not hasattr(tensor, "detach"):
        return np.asarray(tensor)
    try:
        return tensor.numpy(force=True)
    except TypeError:
        # numpy has no bfloat16 or float8, and no sparse arrays.
        tensor = tensor.to_dense()
        narrow = tensor.is_floating_point() and tensor.element_size() < 4
        return (tensor.float() if narrow else tensor).numpy(force=True)


def bracketed_name(path: Path) -> str:
    """The name for a path whose `path_name` is taken, as with {"a.b": 1, "a": {"b": 2}}."""
    return str(path[0]) + "".join(f"[{key!r}]" for key in path[1:])


def _children(value: Any) -> list[tuple[Hashable, Any]]:
    if isinstance(value, Mapping):
        return [(_plain_key(key), item) for key, item in value.items()]
    if isinstance(value, tuple):
        if hasattr(value, "_fields"):
            return list(zip(value._fields, value))
        return [((i,), item) for i, item in enumerate(value)] if len(value) <= MAX_SPREAD else []
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return [(field.name, getattr(value, field.name)) for field in dataclasses.fields(value)]
    return []


def _plain_key(key: Any) -> Hashable:
    if type(key) is str:
        return key
    return int(key) if isinstance(key, (int, np.integer)) else str(key)


def leaves(value: Any, path: Path) -> Iterator[tuple[Path, Any]]:
    """The arrays inside a value of a Gymnasium space, or inside a batch of such values."""
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from leaves(item, (*path, _plain_key(key)))
    elif isinstance(value, tuple):
        for i, item in enumerate(value):
            yield from leaves(item, (*path, (i,)))
    else:
        yield path, value


class Copier:
    """Flattens values into rows that share nothing with the originals, within the limits above."""

    def __init__(self, notify: Callable[[str, str], None]) -> None:
        # A running estimate of what the copies take; the owner resets it.
        self.nbytes = 0
        self._notify = notify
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
        elif kind is np.ndarray and type(row.get(path)) is np.ndarray:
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
            row.setdefault((path[0], OVERFLOW_KEY), {})[path_name(path)] = _restore(leaf)

    def _leaf(self, value: Any, path: Path, keep: KeepImage | None = None) -> Any:
        self.nbytes += LEAF_BYTES
        if type(value) in SCALARS or (isinstance(value, np.number) and value.dtype.kind != "m"):
            return value
        if isinstance(value, enum.Enum):
            value = value.value if isinstance(value, (int, str)) else value.name
            return self._leaf(value, path)
        if is_tensor(value):
            value = to_numpy(value)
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
                return _Listed(numbers)
        return self._encoded("text" if isinstance(value, str) else "object", value, path)

    def _array(self, value: Array, path: Path, keep: KeepImage | None) -> Any:
        if value.nbytes > MAX_VALUE_BYTES:
            return self._too_large(value.nbytes, path)
        if is_image(value.shape, value.dtype):
            return keep(path, value) if keep else self._encoded("image", value, path)
        self.nbytes += value.nbytes
        return np.array(value) if value.ndim else value[()]

    def _encoded(self, codec: Codec, value: Any, path: Path) -> _Encoded:
        try:
            blob = encode(codec, value)
        except Exception:  # noqa: BLE001 - pickling runs the user's code
            return self._as_text(value, path, f"({type(value).__name__}) cannot be pickled")
        if len(blob) > MAX_VALUE_BYTES:
            return self._too_large(len(blob), path)
        self.nbytes += len(blob)
        return _Encoded(codec, blob)

    def _too_large(self, nbytes: int, path: Path) -> _Encoded:
        # Keyed by the root and not the name, which may be a new one at each step.
        self._notify(
            f"large:{path[0]}",
            f"{path_name(path)} is over the limit of {MAX_VALUE_BYTES // 10**6} MB for one value, "
            "so only its size is kept. The same goes for any other such value.",
        )
        return _Encoded("text", f"<{nbytes:,} bytes, not kept>".encode())

    def _as_text(self, value: Any, path: Path, reason: str) -> _Encoded:
        self._notify(
            f"text:{path[0]}:{reason}",
            f"{path_name(path)} {reason}, so it is kept as text. The same goes for any other such "
            "value.",
        )
        short = reprlib.Repr()
        short.maxlevel, short.maxother, short.maxstring = 3, 200, 200
        blob = encode("text", short.repr(value))
        self.nbytes += len(blob)
        return _Encoded("text", blob)


def is_plain(value: Any) -> bool:
    """Whether a `Copier` keeps a number or an array as it is."""
    array = np.asarray(value)
    fits = array.dtype.kind in "biufc" and array.nbytes <= MAX_VALUE_BYTES
    return fits and not is_image(array.shape, array.dtype)


def _obstacle(container: Any, path: Path, parents: tuple[int, ...]) -> str | None:
    """Why a container's parts cannot have columns of their own."""
    if id(container) in parents:
        return "contains itself"
    return f"is nested more than {MAX_DEPTH} deep" if len(path) > MAX_DEPTH else None


def _restore(leaf: Any) -> Any:
    if isinstance(leaf, _Encoded):
        return decode(*leaf)
    if isinstance(leaf, InClip):
        return leaf.image()
    return leaf.values.tolist() if isinstance(leaf, _Listed) else leaf


def exact_array(scalars: Sequence[Any]) -> Array | None:
    """The scalars as one array, unless that would change any of them."""
    kinds = set(map(type, scalars))
    groups = [scalars] if len(kinds) == 1 else [[s for s in scalars if type(s) is k] for k in kinds]
    arrays = [np.array(group) for group in groups]
    # Python's integers have no upper limit, and numpy turns a mix of huge ones into floats.
    if any(type(g[0]) is int and a.dtype.kind not in "iu" for g, a in zip(groups, arrays)):
        return None
    dtype = common_dtype(arrays)
    if dtype is None:
        return None
    return arrays[0] if len(arrays) == 1 else np.array(scalars, dtype)


def to_columns(rows: Sequence[Row | None]) -> Columns:
    """Turn rows made by a `Copier` into columns."""
    return columns_of_runs(_runs(rows), len(rows))


def _runs(rows: Sequence[Row | None]) -> Iterator[Run]:
    indexes, filled = list(compress(count(), rows)), list(filter(None, rows))
    start = 0
    # Neighbours mostly have the same paths, and are then taken apart with no Python for each.
    for paths, alike in groupby(map(tuple, filled)):
        run = slice(start, start := start + len(list(alike)))
        # `zip` would hold an iterator for each row, and so bring on a full garbage collection.
        yield paths, indexes[run], list(chain.from_iterable(map(dict.values, filled[run])))


def columns_of_runs(runs: Iterable[Run], length: int) -> Columns:
    """The runs' rows must be in order."""
    found: dict[Path, tuple[list[int], list[Any]]] = defaultdict(lambda: ([], []))
    for paths, numbers, items in runs:
        for first, path in enumerate(paths):
            places, own = found[path]
            places += numbers
            own += items[first :: len(paths)]
    return {path: to_column(places, items, length) for path, (places, items) in found.items()}


def to_column(places: list[int], items: list[Any], length: int) -> Column:
    """The column that has a `Copier`'s leaves in the rows `places`, and nothing in the others."""
    kinds = set(map(type, items))
    if InClip in kinds:
        return _clip_column(places, items, length)
    stacked = _stack(items, kinds)
    if stacked is not None and len(places) == length:
        return Dense(stacked, None, _Listed in kinds)
    # Filling the gaps between rare large arrays would take far more than the arrays do.
    if stacked is not None and (stacked[0].nbytes <= 64 or len(places) * 2 >= length):
        values, present = (
            np.zeros((length, *stacked.shape[1:]), stacked.dtype),
            np.zeros(length, bool),
        )
        rows = np.array(places)
        values[rows], present[rows] = stacked, True
        return dense(values, present, _Listed in kinds)
    codecs = {item.codec if isinstance(item, _Encoded) else "object" for item in items}
    codec: Codec = codecs.pop() if len(codecs) == 1 else "object"
    encoded: list[bytes | None] = [None] * length
    for place, item in zip(places, items):
        ready = isinstance(item, _Encoded) and item.codec == codec
        encoded[place] = item.blob if ready else encode(codec, _restore(item))
    return blobs(codec, encoded)


def _clip_column(places: list[int], items: list[Any], length: int) -> Column:
    if not all(type(item) is InClip for item in items):
        alone = [
            _Encoded("image", encode("image", item.image())) if type(item) is InClip else item
            for item in items
        ]
        return to_column(places, alone, length)
    found: dict[Callable[[], bytes], int] = {}
    numbers, within = np.full(length, -1), np.zeros(length, int)
    numbers[places] = [found.setdefault(item.clip, len(found)) for item in items]
    within[places] = [item.place for item in items]
    return clips([clip() for clip in found], numbers, within)


def _stack(items: list[Any], kinds: set[type]) -> Array | None:
    if kinds.isdisjoint({_Encoded, _Listed, np.ndarray, dict}):
        # This is the faster way, where the type is known.
        if len(kinds) == 1 and kinds <= SCALARS - {int}:
            return np.fromiter(items, next(iter(kinds)), len(items))
        return exact_array(items)
    if kinds not in ({_Listed}, {np.ndarray}):
        return None
    arrays = [item.values for item in items] if _Listed in kinds else items
    if len({array.shape for array in arrays}) > 1 or (dtype := common_dtype(arrays)) is None:
        return None
    return np.array(arrays, dtype)


def to_values(columns: Columns, root: Path, length: int) -> list[Any]:
    """Rebuild each row's nested value under `root`. A row that has none gets None."""
    rows: list[Row] = [{} for _ in range(length)]
    for path, column in columns.items():
        if path[: len(root)] == root:
            for row, value, present in zip(rows, column.tolist(), column.mask()):
                if present:
                    row[path[len(root) :]] = value
    return [nest(row) if row else None for row in rows]


def nest(row: Row) -> Any:
    """The value whose leaves these are."""
    if () in row:
        return row[()]
    branches: dict[Any, Row] = defaultdict(dict)
    for path, value in row.items():
        branches[path[0]][path[1:]] = value
    if all(isinstance(key, tuple) for key in branches):
        return tuple(nest(branches[key]) for key in sorted(branches))
    return {key: nest(branch) for key, branch in branches.items()}
