"""Lays what a policy says about an episode beside its steps."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
import pandas as pd

from ..store.columns import Array, Column, Dense, Path, concat
from ..store.packet import ACTION, MODEL_ACTION, MODEL_OBS, OBS
from ..store.snapshot import Rows
from ..store.values import to_values
from ..tables.cells import add_named, to_pandas
from ..tables.steps import key_columns
from .episode import Episode

# From a module id and its observations, actions and rewards, to arrays with one row a step.
Policy = Callable[[Hashable, list[Any], list[Any], list[float]], dict[str, Array]]
_DEFAULT_MODULE = "default_policy"


def predicted_columns(episode: Episode, policy: Policy) -> dict[str, Column]:
    """Columns for the rows of the episode's `decisions()`."""
    parts: list[tuple[int, dict[str, Column]]] = []
    for record in episode.agents.values() or [episode]:
        steps, named = record._steps, dict[str, Column]()
        if len(steps):
            observations = _model_view(steps.before, MODEL_OBS, OBS)
            actions = _model_view(steps.after, MODEL_ACTION, ACTION)
            module_id = getattr(record, "module_id", None) or _DEFAULT_MODULE
            for name, values in policy(
                module_id, observations, actions, record.rewards.tolist()
            ).items():
                add_named(named, (name,), Dense(values))
            parts.append((len(steps), named))
    names = dict.fromkeys(name for _, named in parts for name in named)
    return {name: concat([named.get(name, count) for count, named in parts]) for name in names}


def prediction_table(episode: Episode, policy: Policy) -> pd.DataFrame:
    table = key_columns(episode._snapshot.decisions())
    del table["iteration"], table["phase"]
    table.update(
        (name, to_pandas(column)) for name, column in predicted_columns(episode, policy).items()
    )
    order = np.argsort(table.get("env_t", table["t"]), kind="stable")
    return pd.DataFrame(table).take(order).reset_index(drop=True)


def _model_view(rows: Rows, model: Path, env: Path) -> list[Any]:
    root = model if rows.columns(model) else env
    return to_values(rows.columns(root), root, len(rows))
