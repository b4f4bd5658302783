"""Parquet with an episode, a step or a batch in each row."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa

from . import limits
from .arrow_files import Parquet, extension_of
from .episode_states import add_states
from .errors import ContentError, FileError, located
from .pickles import Pickles
from .records import add_batch, add_together
from .step_tables import add_step_table, is_step_table
from .transitions import Transitions

_BYTES_AT_ONCE = 4_000_000
_MAX_ROWS_AT_ONCE = 16_384


def read_parquet(path: Path, file: IO[bytes], into: Transitions) -> Iterator[float]:
    """Yields how many of the file's bytes are read."""
    try:
        with located(str(path)):
            parquet = Parquet(file)
            metadata = parquet.metadata
            sizes = [metadata.row_group(i).total_byte_size for i in range(metadata.num_row_groups)]
            limits.require_size(max(sizes, default=0))
        at_once = _BYTES_AT_ONCE * metadata.num_rows // max(sum(sizes), 1)
        done, nbytes = 0, path.stat().st_size
        for rows in parquet.batches(min(max(at_once, 1), _MAX_ROWS_AT_ONCE)):
            _add(rows, parquet.schema, into, f"{path}, row", done + 1)
            done += len(rows)
            yield nbytes * done / metadata.num_rows
    except (pa.ArrowException, OSError) as error:
        raise FileError(f"{path}: the Parquet is damaged ({str(error).strip()}).") from error


def _add(
    rows: pa.RecordBatch, schema: pa.Schema, into: Transitions, place: str, first: int
) -> None:
    names = rows.schema.names
    rewards = into.name_in(names, "rewards")

    def where(index: int) -> str:
        return f"{place} {first + index}"

    def add_steps(some: Any) -> None:
        into.add({n: _values(c, f, into.pickles) for n, c, f in zip(names, some.columns, schema)})

    if names == ["item"]:
        add_states(rows.column(0).to_pylist(), into, where)
    elif rewards not in names and is_step_table(names):
        with located(where(0)):
            add_step_table(rows, into)
    elif "policy_batches" in names or (rewards in names and _is_batch(rows.column(rewards))):
        for index, record in enumerate(rows.to_pylist()):
            with located(where(index)):
                add_batch(record, into)
    else:
        add_together(rows, add_steps, where)


def _is_batch(rewards: pa.Array) -> bool:
    return pa.types.is_list(rewards.type) or pa.types.is_large_list(rewards.type)


def _values(array: pa.Array, field: pa.Field, pickles: Pickles) -> Any:
    """A column as `Transitions.add` takes it."""
    extension, described = extension_of(field)
    if array.null_count == len(array):
        return None
    if extension == b"ray.data.arrow_pickled_object":
        return [None if p is None else pickles.loads(p) for p in array.to_pylist()]
    try:
        if extension == b"ray.data.arrow_variable_shaped_tensor":
            return [np.reshape(row["data"], row["shape"]) for row in array.to_pylist()]
        if b"tensor" in extension and not array.null_count:
            shape = _shape(described, pickles)
            return array.flatten().to_numpy(zero_copy_only=False).reshape(len(array), *shape)
    except ContentError:
        raise
    except (ValueError, TypeError, KeyError) as error:
        raise ContentError(f"the tensors in {field.name!r} do not fit their shape.") from error
    if pa.types.is_struct(array.type):
        parts = zip(field.type, array.flatten())
        found = {child.name: _values(part, child, pickles) for child, part in parts}
        return {name: values for name, values in found.items() if values is not None}
    numeric = pa.types.is_integer(array.type) or pa.types.is_floating(array.type)
    return array.to_numpy() if numeric and not array.null_count else array.to_pylist()


def _shape(described: bytes, pickles: Pickles) -> Sequence[int]:
    # Ray 2.49 to 2.54 pickled it.
    shape = pickles.loads(described) if described.startswith(b"\x80") else json.loads(described)
    return shape["shape"] if isinstance(shape, dict) else shape
