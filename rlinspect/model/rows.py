"""Rows of copied values, and the way from them to columns and back."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import chain, compress, count, groupby
from typing import Any, NamedTuple

import numpy as np

from .columns import (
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
)
from .images import decode_clip
from .values import SCALARS, exact_array, nest

# One row before it becomes columns.
Row = dict[Path, Any]


class Encoded(NamedTuple):
    codec: Codec
    blob: bytes


class Listed(NamedTuple):
    values: Array


class InClip(NamedTuple):
    """An image in a clip that may still be growing. Asking for the clip's bytes completes it."""

    clip: Callable[[], bytes]
    place: int

    def image(self) -> Array:
        return decode_clip(self.clip())[self.place].copy()


def restored(leaf: Any) -> Any:
    if isinstance(leaf, Encoded):
        return decode(*leaf)
    if isinstance(leaf, InClip):
        return leaf.image()
    return leaf.values.tolist() if isinstance(leaf, Listed) else leaf


def to_columns(rows: Sequence[Row | None]) -> Columns:
    """Turn rows made by a `Copier` into columns."""
    return sparse_columns(list(compress(count(), rows)), list(filter(None, rows)), len(rows))


def sparse_columns(numbers: list[int], rows: Sequence[Row], length: int) -> Columns:
    """Columns that have these rows at the rising `numbers`, and nothing in their other rows."""
    found: dict[Path, tuple[list[int], list[Any]]] = defaultdict(lambda: ([], []))
    start = 0
    # Neighbours mostly have the same paths, and are then taken apart with no Python for each.
    for paths, alike in groupby(map(tuple, rows)):
        run = slice(start, start := start + len(list(alike)))
        # `zip` would hold an iterator for each row, and so bring on a full garbage collection.
        items = list(chain.from_iterable(map(dict.values, rows[run])))
        for first, path in enumerate(paths):
            places, own = found[path]
            places += numbers[run]
            own += items[first :: len(paths)]
    return {path: to_column(places, items, length) for path, (places, items) in found.items()}


def to_column(places: list[int] | Array, items: list[Any], length: int) -> Column:
    """The column that has a `Copier`'s leaves in the rows `places`, and nothing in the others."""
    kinds = set(map(type, items))
    if InClip in kinds:
        return _clip_column(places, items, length)
    stacked = _stack(items, kinds)
    if stacked is not None and len(places) == length:
        return Dense(stacked, None, Listed in kinds)
    # Filling the gaps between rare large arrays would take far more than the arrays do.
    if stacked is not None and (stacked[0].nbytes <= 64 or len(places) * 2 >= length):
        values, present = (
            np.zeros((length, *stacked.shape[1:]), stacked.dtype),
            np.zeros(length, bool),
        )
        rows = np.asarray(places)
        values[rows], present[rows] = stacked, True
        return dense(values, present, Listed in kinds)
    codecs = {item.codec if isinstance(item, Encoded) else "object" for item in items}
    codec: Codec = codecs.pop() if len(codecs) == 1 else "object"
    encoded: list[bytes | None] = [None] * length
    for place, item in zip(places, items):
        ready = isinstance(item, Encoded) and item.codec == codec
        encoded[place] = item.blob if ready else encode(codec, restored(item))
    return blobs(codec, encoded)


def _clip_column(places: list[int] | Array, items: list[Any], length: int) -> Column:
    if not all(type(item) is InClip for item in items):
        alone = [
            Encoded("image", encode("image", item.image())) if type(item) is InClip else item
            for item in items
        ]
        return to_column(places, alone, length)
    found: dict[Callable[[], bytes], int] = {}
    numbers, within = np.full(length, -1), np.zeros(length, int)
    numbers[places] = [found.setdefault(item.clip, len(found)) for item in items]
    within[places] = [item.place for item in items]
    return clips([clip() for clip in found], numbers, within)


def _stack(items: list[Any], kinds: set[type]) -> Array | None:
    if kinds.isdisjoint({Encoded, Listed, np.ndarray, dict}):
        # This is the faster way, where the type is known.
        if len(kinds) == 1 and kinds <= SCALARS - {int}:
            return np.fromiter(items, next(iter(kinds)), len(items))
        return exact_array(items)
    if kinds not in ({Listed}, {np.ndarray}):
        return None
    arrays = [item.values for item in items] if Listed in kinds else items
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
