"""A vector env's batches, which have a row for each env, and the way from many to columns."""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from itertools import chain, repeat
from typing import Any

import numpy as np

from ..model.columns import Array, Column, Path, blobs, encode, from_array, is_image
from ..model.values import leaves


def of_env(batch: Any, index: int) -> Any:
    """One env's part of a vector env's observations or actions."""
    if isinstance(batch, Mapping):
        return {key: of_env(part, index) for key, part in batch.items()}
    return tuple(of_env(part, index) for part in batch) if type(batch) is tuple else batch[index]


def given(values: Sequence[Any]) -> Array:
    return np.fromiter(map(operator.is_not, values, repeat(None)), bool, len(values))


def by_leaf(values: Sequence[Any], path: Path) -> dict[Path, Sequence[Any]]:
    """Values of one structure, taken apart."""
    if not isinstance(values[0], (Mapping, tuple)):
        return {path: values}
    flat = [dict(leaves(value, path)) for value in values]
    return {leaf: [row[leaf] for row in flat] for leaf in flat[0]}


def stack(rows: Sequence[Any]) -> Array:
    first = rows[0]
    # For many small arrays, this takes half of the time that `np.array` does.
    if type(first) is np.ndarray and first.ndim and len(set(map(len, rows))) == 1:
        return np.concatenate(rows).reshape(len(rows), *first.shape)
    return np.array(rows)


def end_to_end(batches: Sequence[Any]) -> Array:
    return np.asarray(batches[0]) if len(batches) == 1 else np.concatenate(batches)


def column_of(batches: Sequence[Any]) -> Column:
    """One leaf's batches, end to end. Images are compressed where they lie, with no copy."""
    first = np.asarray(batches[0])
    if is_image(first.shape[1:], first.dtype):
        images = chain.from_iterable(map(np.asarray, batches))
        return blobs("image", [encode("image", image) for image in images])
    return from_array(end_to_end(batches))
