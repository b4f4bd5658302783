"""Stored columns as an Arrow table and back. Pickles go neither way.

Each field's metadata holds, as JSON under `rlinspect`, the column's `path` and `kind`.
"""

from __future__ import annotations

import json
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa

from ..model.columns import (
    Array,
    Blobs,
    Clips,
    Column,
    Columns,
    Dense,
    Path,
    blobs,
    clips,
    dense,
    encode,
)
from ..model.report import Report
from ..model.values import path_name
from . import plain
from .errors import FileError

_KEY = b"rlinspect"

# Called with a column's name and the name of a type whose values were stored as text.
AsText = Callable[[str, str], None]


def noting_text(report: Report) -> AsText:
    return lambda column, kind: report.notice(
        f"saved as text:{column}",
        f"{column} holds a {kind}, which is not plain data, so the saved file has its repr.",
    )


def to_table(
    columns: Columns, as_text: AsText = lambda *_: None, group_rows: int | None = None
) -> pa.Table:
    """Columns of equal length as a table, fit for Arrow's IPC files and for Parquet.

    With `group_rows`, each group of that many rows can be read without the others.
    """
    fields, arrays, names = [], [], set()
    for path, column in columns.items():
        name = path_name(path)
        if isinstance(column, Clips):
            array, about = _clip_cells(column, group_rows), {"kind": "clips"}
        else:
            array, about = _to_array(column, lambda v, name=name: as_text(name, type(v).__name__))  # type: ignore[misc]
        while name in names:
            name += "_"
        names.add(name)
        fields.append(
            pa.field(name, array.type, metadata={_KEY: json.dumps({"path": path, **about})})
        )
        arrays.append(array)
    return pa.Table.from_arrays(arrays, schema=pa.schema(fields))


def is_stored_column(field: pa.Field) -> bool:
    return _KEY in (field.metadata or {})


def from_table(table: pa.Table) -> Columns:
    """The columns that `to_table` was given. Fields that it did not write are left out."""
    columns: Columns = {}
    for field, chunks in zip(table.schema, table.columns):
        if not is_stored_column(field):
            continue
        try:
            about = json.loads(field.metadata[_KEY])
            path: Path = tuple(tuple(k) if isinstance(k, list) else k for k in about["path"])
            columns[path] = _from_array(chunks.combine_chunks(), about)
        except (ValueError, TypeError, KeyError, AttributeError, pa.ArrowException) as error:
            raise FileError(f"The column {field.name} is damaged: {error}") from error
    return columns


def _to_array(
    column: Dense | Blobs, as_text: Callable[[Any], None]
) -> tuple[pa.Array, dict[str, Any]]:
    if isinstance(column, Dense):
        dtype = column.values.dtype.newbyteorder("=")
        about = {
            "kind": "numbers",
            "dtype": dtype.str,
            "shape": column.shape,
            "list": column.listed,
        }
        return _numbers(column.values.astype(dtype, copy=False), column.present), about
    if column.codec == "text":
        return column.blobs.cast(pa.large_string()), {"kind": "text"}
    if column.codec == "image":
        return column.blobs, {"kind": "image"}
    rows = zip(column.tolist(), column.mask())
    packed = [plain.dumps(value, as_text) if present else None for value, present in rows]
    return pa.array(packed, pa.large_binary()), {"kind": "values"}


def _clip_cells(column: Clips, group_rows: int | None) -> pa.Array:
    """Each image's place in its clip, and then that clip unless the row above has the same."""
    anew = np.diff(column.numbers, prepend=-1) != 0
    anew[:: group_rows or len(anew) + 1] = True
    encoded, rows = column.clips.to_pylist(), (column.numbers, column.places, anew)
    cells = [
        None if number < 0 else bytes([place]) + (encoded[number] if new else b"")
        for number, place, new in zip(*(field.tolist() for field in rows))
    ]
    return pa.array(cells, pa.large_binary())


def _clips(array: pa.Array) -> Clips:
    encoded, numbers, places = list[bytes](), [], []
    for cell in array.cast(pa.large_binary()).to_pylist():
        if cell and len(cell) > 1:
            encoded.append(cell[1:])
        elif cell is not None and not (cell and encoded):
            raise ValueError("an image has no clip")
        numbers.append(len(encoded) - 1 if cell else -1)
        places.append(cell[0] if cell else 0)
    return clips(encoded, numbers, places)


def _in_arrow(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Arrow has no complex or extended floats, so those go as their bytes."""
    return dtype if dtype.kind in "biuf" and dtype.itemsize <= 8 else np.dtype(np.uint8)


def _numbers(values: Array, present: Array | None) -> pa.Array:
    absent = None if present is None else ~present
    if values.ndim == 1 and _in_arrow(values.dtype) == values.dtype:
        return pa.array(values, mask=absent)
    held = values if present is None else values[present]
    flat = np.ascontiguousarray(held).reshape(-1).view(_in_arrow(values.dtype))
    offsets = np.zeros(len(values) + 1, np.int64)
    offsets[1:] = np.arange(1, len(values) + 1) if present is None else np.cumsum(present)
    offsets *= len(flat) // max(len(held), 1)
    return pa.LargeListArray.from_arrays(
        offsets, pa.array(flat), mask=None if absent is None else pa.array(absent)
    )


def _from_array(array: pa.Array, about: dict[str, Any]) -> Column:
    kind = about["kind"]
    if kind == "numbers":
        return _dense(array, plain.data_dtype(about["dtype"]), about["shape"], about["list"])
    if kind in ("text", "image"):
        # The copy lets go of the rest of the file's buffer.
        return Blobs(kind, pa.concat_arrays([array.cast(pa.large_binary())]))
    if kind == "clips":
        return _clips(array)
    if kind != "values":
        raise ValueError(f"its kind {kind!r} is unknown")
    packed = array.to_pylist()
    return blobs("object", [p if p is None else encode("object", plain.loads(p)) for p in packed])


def _dense(array: pa.Array, dtype: np.dtype[Any], shape: list[int], listed: bool) -> Dense:
    count = len(array) - array.null_count
    # Parquet gives a large list back as a plain one.
    listing = pa.types.is_large_list(array.type) or pa.types.is_list(array.type)
    held = array.flatten() if listing else array.drop_null()
    flat = held.to_numpy(zero_copy_only=False)
    if flat.dtype != _in_arrow(dtype) or flat.nbytes != (count * math.prod(shape) * dtype.itemsize):
        raise ValueError(f"it does not hold {dtype} of shape {tuple(shape)}")
    if not array.null_count:
        return Dense(flat.view(dtype).reshape(len(array), *shape).copy(), None, bool(listed))
    present = array.is_valid().to_numpy(zero_copy_only=False)
    values = np.zeros((len(array), *shape), dtype)
    values[present] = flat.view(dtype).reshape(count, *shape)
    return dense(values, present, bool(listed))
