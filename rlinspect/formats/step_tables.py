"""Reads the step table that `to_parquet` or pandas wrote."""

from __future__ import annotations

import re
from collections.abc import Collection
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..model.packet import MODEL_OBS, STATE
from ..tables.steps import within
from .errors import ContentError
from .transitions import Transitions

_PART = re.compile(r"\[(\d+)\]|\.([^.\[]+)")
_KEYS = {
    "reward": "rewards",
    "terminated": "terminateds",
    "truncated": "truncateds",
    "episode_id": "eps_id",
    "agent_id": "agent_id",
    "module_id": "module_id",
    "t": "t",
    "env_t": "t",
}


def is_step_table(names: Collection[str]) -> bool:
    return {"episode_id", "t", "reward"} <= set(names)


def add_step_table(rows: pa.RecordBatch, into: Transitions) -> None:
    names = rows.schema.names
    for group in ("obs", "action", "next_obs"):
        if not any(within(name, group) for name in names):
            raise ContentError(
                f"this step table has no column {group}. Images are left out of one, so keep such "
                "episodes with write() or save()."
            )
    if "agent_id" not in names:
        _add(rows, into)
        return
    # Each agent has columns of its own.
    agents = rows.column("agent_id")
    for agent in pc.unique(agents).to_pylist():
        _add(rows.filter(pc.is_null(agents) if agent is None else pc.equal(agents, agent)), into)


def _add(rows: pa.RecordBatch, into: Transitions) -> None:
    columns = _filled(rows)
    seen = [name for name in columns if within(name, "obs")]
    after = {
        name: rows.column(f"next_{name}") for name in seen if f"next_{name}" in rows.schema.names
    }
    if len(after) < len(seen):
        raise ContentError("this step table lacks next_obs for some of its obs columns.")
    # An agent that ends unseen stays where it was. A decision still open is no step yet.
    columns |= {f"next_{name}": pc.coalesce(array, columns[name]) for name, array in after.items()}
    known = [pc.is_valid(array) for array in after.values()]
    known += [columns[name] for name in ("terminated", "truncated") if name in columns]
    steps = np.any([flags.to_numpy(zero_copy_only=False) for flags in known], axis=0)
    if not steps.any():
        return
    values = {name: _values(array.filter(steps)) for name, array in columns.items()}
    outputs = dict(_nested(values, "model") or {})
    before = {STATE: _nested(values, "state"), MODEL_OBS: outputs.pop("obs", None)}
    batch = outputs | {theirs: values[ours] for ours, theirs in _KEYS.items() if ours in values}
    groups = {"obs": "obs", "new_obs": "next_obs", "actions": "action", "infos": "info"}
    batch |= {theirs: _nested(values, ours) for theirs, ours in groups.items()}
    into.add(batch, before=before, decided_at=values.get("env_t"))


def _filled(rows: pa.RecordBatch) -> dict[str, pa.Array]:
    """The columns that have a value. pandas writes categories as dictionaries."""
    return {
        name: array.dictionary_decode() if pa.types.is_dictionary(array.type) else array
        for name, array in zip(rows.schema.names, rows.columns)
        if array.null_count < len(array)
    }


def _values(array: pa.Array) -> Any:
    plain = pa.types.is_primitive(array.type) and not array.null_count
    return array.to_numpy(zero_copy_only=False) if plain else array.to_pylist()


def _nested(values: dict[str, Any], group: str) -> Any:
    """`obs.x[0]` and `obs.x[1]` as `{"x": array}`. None if the group has no column."""
    if group in values:
        return values[group]
    inner = (_PART.match(name, len(group)) for name in values if within(name, group))
    suffixes = {match[0]: match[2] or int(match[1]) for match in inner if match}
    own = {name: column for name, column in values.items() if within(name, group)}
    parts = {key: _nested(own, group + suffix) for suffix, key in suffixes.items()}
    if set(parts) != set(range(len(parts))) or not parts:
        return {str(key): part for key, part in parts.items()} or None
    items = [parts[index] for index in range(len(parts))]
    kinds = {(item.dtype, item.shape) if isinstance(item, np.ndarray) else None for item in items}
    return np.stack(items, axis=1) if len(kinds) == 1 and None not in kinds else tuple(items)
