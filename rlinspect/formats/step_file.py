"""The step table as one Parquet file, written a part at a time."""

from __future__ import annotations

import math
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from typing import IO, Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from ..model.columns import Column, Dense
from ..store.snapshot import Snapshot
from ..tables.steps import GROUPS, KEYS, key_columns, named_columns, within
from .arrow_files import Parquet
from .atomic import replacing
from .paths import path_to_write

_UNCONVERTIBLE = (pa.ArrowException, ValueError, TypeError, OverflowError)


def write_step_file(
    parts: Iterable[Snapshot], path: str | os.PathLike[str], written: Callable[[int], None]
) -> None:
    """`written` hears of each part's env steps.

    A later part may bring a column, or widen one. It then begins another temporary file, and at the
    end all of those are copied into one that has every column.
    """
    target = path_to_write(path, "a Parquet file", ".parquet")
    with replacing(target) as file, ExitStack() as stack:
        runs: list[tuple[IO[bytes], pq.ParquetWriter]] = []
        schema = pa.schema([])
        for snapshot in parts:
            table = _table(snapshot)
            if (wider := _widened(schema, table.schema)) != schema or not runs:
                schema = wider
                sink = stack.enter_context(tempfile.TemporaryFile(dir=target.resolve().parent))
                runs.append((sink, stack.enter_context(_writer(sink, schema))))
            runs[-1][1].write_table(_as(table, schema))
            written(int(snapshot.episodes["length"].sum()))
        for _, writer in runs:
            writer.close()
        if len(runs) == 1:
            runs[0][0].seek(0)
            shutil.copyfileobj(runs[0][0], file)
            return
        with _writer(file, schema) as writer:
            for table in (table for sink, _ in runs for table in _groups(sink)):
                writer.write_table(_as(table, schema))


def _writer(sink: IO[bytes], schema: pa.Schema) -> pq.ParquetWriter:
    return pq.ParquetWriter(sink, schema, compression="zstd", use_dictionary=list(KEYS))


def _groups(sink: IO[bytes]) -> Iterator[pa.Table]:
    return (pa.Table.from_batches([batch]) for batch in Parquet(sink).batches(100_000))


def _table(snapshot: Snapshot) -> pa.Table:
    steps = snapshot.decisions()
    keys = key_columns(steps)
    columns = {name: _key(values) for name, values in keys.items()}
    table = pa.table(columns | {name: _array(c) for name, c in named_columns(steps).items()})
    if "env_t" not in keys:
        return table
    return table.take(np.lexsort((keys["env_t"], steps.each(steps.segments["owner"]))))


def _key(values: Any) -> pa.Array:
    if not isinstance(values, pd.Categorical):
        return pa.array(values)
    return _of_values(list(values.categories)).take(pa.array(values.codes, mask=values.codes < 0))


def _array(column: Column) -> pa.Array:
    absent = ~column.mask()
    if not isinstance(column, Dense) or column.values.dtype.kind == "c" or 0 in column.shape:
        return _of_values([None if gone else v for v, gone in zip(column.tolist(), absent)])
    array = pa.array(column.values.reshape(-1), mask=None if column.shape else absent)
    for depth in reversed(range(len(column.shape))):
        count = len(column) * math.prod(column.shape[:depth])
        array = pa.LargeListArray.from_arrays(np.arange(count + 1) * column.shape[depth], array)
    return array.take(pa.array(np.arange(len(column)), mask=absent)) if column.shape else array


def _of_values(values: list[Any]) -> pa.Array:
    """Values that have no one type, or none that Parquet knows, become text."""
    try:
        array = pa.array([v.tolist() if isinstance(v, np.ndarray) else v for v in values])
        if "struct" not in str(array.type):
            return array
    except _UNCONVERTIBLE:
        pass
    return pa.array([None if value is None else str(value) for value in values], pa.string())


def _widened(schema: pa.Schema, other: pa.Schema) -> pa.Schema:
    kinds = dict(zip(schema.names, schema.types))
    for field in other:
        both = [pa.schema([field]), pa.schema([field.with_type(kinds.get(field.name, field.type))])]
        try:
            kinds[field.name] = pa.unify_schemas(both, promote_options="permissive").types[0]
        except _UNCONVERTIBLE:
            kinds[field.name] = pa.string()
    return pa.schema(
        [(n, kinds[n]) for group in (*KEYS, *GROUPS) for n in kinds if within(n, group)]
    )


def _as(table: pa.Table, schema: pa.Schema) -> pa.Table:
    def column(field: pa.Field) -> Any:
        if field.name not in table.schema.names:
            return pa.nulls(len(table), field.type)
        own = table[field.name]
        if field.type == pa.string() and own.type != field.type:
            return pa.array([None if v is None else str(v) for v in own.to_pylist()], field.type)
        return own.cast(field.type, safe=False)

    return pa.Table.from_arrays(list(map(column, schema)), schema=schema)
