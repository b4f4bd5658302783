"""Train batches as tables."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from ..errors import ArgumentError, suggestion
from ..model.batch import (
    AGENT_ID,
    EPISODE_ID,
    KINDS,
    LINEAGE,
    ModuleBatch,
    T,
    image_moments,
    moments,
)
from ..model.columns import Column, Dense, is_image_column
from ..model.values import path_name
from ..store.batch_log import BatchLog
from .cells import add_named, categories, to_pandas
from .steps import column_names, within

# What explains an update stands first.
_FIRST = (
    "rewards",
    "value",
    "value_targets",
    "advantages",
    "raw_advantages",
    "td_error",
    "weights",
    "actions",
)


def value_columns(module: ModuleBatch) -> dict[str, Column]:
    """The stored columns other than the lineage, by RLlib's names."""
    named = {path_name(p): c for p, c in module.block.columns.items() if p not in LINEAGE}
    return {name: named[name] for name in (*_FIRST, *named) if name in named}


def batch_table(module: ModuleBatch, columns: Iterable[str] | None = None) -> pd.DataFrame:
    stored, rows = module.block.columns, module.block.rows
    table: dict[str, Any] = {
        "episode_id": to_pandas(stored[EPISODE_ID])
        if EPISODE_ID in stored
        else pd.array([None] * rows, "string"),
        "t": to_pandas(stored[T]) if T in stored else pd.array([None] * rows, "Int64"),
    }
    if AGENT_ID in stored:
        table["agent_id"] = to_pandas(stored[AGENT_ID])
        table["module_id"] = module.module_id
    table["kind"] = categories(module.numbers("kind"), KINDS)  # type: ignore[arg-type]
    wanted = None if columns is None else column_names(columns)
    named: dict[str, Column] = {}
    for name, column in value_columns(module).items():
        if wanted is not None or not is_image_column(column):
            add_named(named, (name,), column)
    for name in wanted or ():
        if name not in table and not any(within(column, name) for column in named):
            raise ArgumentError(
                f"This batch has no column {name!r}.{suggestion(name, named)} "
                f"It has {', '.join(value_columns(module))}."
            )
    for name, column in named.items():
        if wanted is None or any(within(name, group) for group in wanted):
            table[name] = to_pandas(column)
    return pd.DataFrame(table)


def describe(module: ModuleBatch) -> pd.DataFrame:
    """Each tensor's shape and type, and the spread of its values over the rows that are steps."""
    columns, rows = value_columns(module), []
    for name in dict.fromkeys([*columns, *module.tensors]):
        column = columns.get(name)
        shape, dtype = module.tensors.get(name, (None, None))
        row: dict[str, Any] = {
            "column": name,
            "shape": shape,
            "dtype": dtype,
            "in_batch": shape is not None,
        }
        if isinstance(column, Dense):
            row.update(shape=shape or column.values.shape, dtype=dtype or str(column.values.dtype))
        rows.append(row | _spread(module, name, column, row["shape"]))
    names = ["column", "shape", "dtype", "mean", "std", "min", "max", "non_finite", "in_batch"]
    return pd.DataFrame(rows, columns=names).astype({"non_finite": "Int64"})


def _spread(
    module: ModuleBatch, name: str, column: Column | None, shape: tuple[int, ...]
) -> dict[str, Any]:
    """Nothing for a column of which no numbers are kept."""
    wanted = module.is_step if column is None else module.is_step & column.mask()
    if isinstance(column, Dense):
        found, shape = moments(column.values, wanted), column.values.shape
    elif column is not None and is_image_column(column):
        found = image_moments(column.take(np.flatnonzero(wanted)))
    # Images that were left out have not been counted.
    elif name in module.left_out and module.left_out[name][0]:
        found = module.left_out[name]
    else:
        return {}
    count, mean, squares, low, high = found.tolist()
    size = math.prod(shape) // max(module.block.rows, 1) * int(wanted.sum())
    spread = {"mean": mean, "std": (squares / max(count, 1)) ** 0.5, "min": low, "max": high}
    return {"non_finite": size - int(count)} | (spread if count else {})


def statistics_table(log: BatchLog, column: str | None = None) -> pd.DataFrame:
    rows = [
        (iteration, module, name, int(count), mean, (squares / count) ** 0.5, low, high)
        for (iteration, module, name), figures in log.statistics.items()
        if column in (None, name)
        for count, mean, squares, low, high in [figures.tolist()]
        if count
    ]
    return pd.DataFrame(
        rows, columns=["iteration", "module_id", "column", "count", "mean", "std", "min", "max"]
    )


def explained_variance(module: ModuleBatch) -> float | None:
    """1 if the value estimates equal their targets, 0 if they do no better than a constant."""
    values, targets = module.numbers("value"), module.numbers("value_targets")
    if values is None or targets is None or not module.is_step.any():
        return None
    values, targets = values[module.is_step].astype(float), targets[module.is_step].astype(float)
    with np.errstate(all="ignore"):
        return float(1 - np.var(targets - values) / np.var(targets))
