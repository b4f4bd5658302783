"""Stored columns as named pandas columns."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from ..model.columns import MAX_SPREAD, Array, Blobs, Column, Dense, Path, concat
from ..model.values import bracketed_name, path_name

# This much of one of RLlib's ids is enough to find the episode by.
SHORT_ID = 8
_LONG_ID = re.compile(r"[0-9a-f]{32}")


def short_id(episode_id: str) -> str:
    return episode_id[:SHORT_ID] if _LONG_ID.fullmatch(episode_id) else episode_id


def rounded_text(value: Any) -> str:
    """A number, or arrays of them, in the six digits that every view shows."""
    if isinstance(value, (float, np.floating)):
        return f"{value:.6g}"
    with np.printoptions(formatter={"float_kind": "{:.6g}".format}):
        return str(value)


def with_gaps(values: Array, present: Array | None) -> Any:
    """A one-dimensional array in which absent values are NA, and whole numbers stay whole."""
    if present is None or present.all():
        return values
    if values.dtype.kind in "iu":
        return pd.arrays.IntegerArray(np.ascontiguousarray(values), ~present)
    if values.dtype.kind == "b":
        return pd.arrays.BooleanArray(np.ascontiguousarray(values), ~present)
    filled = values.copy()
    filled[~present] = None if values.dtype == object else np.nan
    return filled


def categories(codes: Array, labels: Sequence[Hashable] | pd.Index) -> pd.Categorical:
    return pd.Categorical.from_codes(codes, pd.Index(labels), validate=False)


def texts(encoded: Array) -> pd.Index:
    """Fixed-width UTF-8 as strings, without a Python object for each where pandas allows."""
    return pd.Index(pa.array(encoded, pa.binary()).cast(pa.string()).to_pandas())


def is_spread(column: Column) -> bool:
    """Whether each of the column's numbers gets a table column of its own."""
    return isinstance(column, Dense) and 0 < int(np.prod(column.shape)) <= MAX_SPREAD


def spread(column: Column) -> Iterator[tuple[str, Column]]:
    """The table's columns for a stored one, each with the suffix of its name."""
    if isinstance(column, Dense) and is_spread(column):
        for index in np.ndindex(column.shape):
            suffix = "".join(f"[{i}]" for i in index)
            yield suffix, Dense(column.values[(slice(None), *index)], column.present)
    else:
        yield "", column


def to_pandas(column: Column) -> Any:
    if isinstance(column, Dense) and not column.shape:
        return with_gaps(column.values, column.present)
    if isinstance(column, Blobs) and column.codec == "text":
        return column.blobs.cast(pa.large_string()).to_pandas().array
    values = column.tolist()
    if all(value is None or isinstance(value, (float, np.floating)) for value in values):
        return np.array(values, float)
    return with_gaps(np.fromiter(values, object, len(values)), column.mask())


def add_named(named: dict[str, Column], path: Path, column: Column) -> None:
    """Add a stored column to a table's columns, under the names that its path gives."""
    for suffix, part in spread(column):
        name = path_name(path) + suffix
        earlier = named.get(name)
        if earlier is None:
            named[name] = part
        elif (earlier.mask() & part.mask()).any():
            named[bracketed_name(path) + suffix] = part
        else:
            # Agents whose spaces differ in size share the columns that they both have.
            rows = np.arange(len(part)) + len(part) * part.mask()
            named[name] = concat([earlier, part]).take(rows)
