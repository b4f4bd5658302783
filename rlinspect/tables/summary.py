"""The summary table: one row for each episode. Callers hold the store's lock."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from ..store.columns import Array
from ..store.index import ENV_CLOCK, PHASES, STATUSES, has_trials
from ..store.store import Store
from .cells import texts, with_gaps

BASE_COLUMNS = (
    "episode_id",
    "iteration",
    "phase",
    "runner",
    "env_index",
    "status",
    "from_start",
    "length",
    "episode_return",
    "pinned",
)
_CODED = {"phase": PHASES, "status": STATUSES}


def summary_names(store: Store) -> list[str]:
    trial = ["trial"] if has_trials(store.episodes) else []
    return [*BASE_COLUMNS, *trial, *_agent_returns(store), *store.last_infos.names]


def summary_column(store: Store, positions: Array | slice, name: str) -> Any:
    """One column. It may share memory with the store, and `phase` and `status` are categorical."""
    episodes = store.episodes
    if name in ("episode_id", "trial"):
        return texts(episodes[name.removeprefix("episode_")][positions]).array
    if name in _CODED:
        return pd.Categorical.from_codes(episodes[name][positions], _CODED[name], validate=False)
    if name in BASE_COLUMNS:
        return episodes["return" if name == "episode_return" else name][positions]
    if name in store.last_infos.names:
        values, present = store.last_infos.get(name)
        return with_gaps(values[positions], present[positions])
    return _agent_return(store, np.arange(len(episodes))[positions], _agent_returns(store)[name])


def summary_gaps(store: Store, positions: Array, name: str) -> Array:
    """Which episodes have no value in a column. A NaN that the env gave is a value."""
    if name in BASE_COLUMNS:
        return np.zeros(len(positions), bool)
    if name in store.last_infos.names:
        return ~store.last_infos.get(name)[1][positions]
    rows, owners = store.segments_of(positions)
    mine = store.segments["agent"][rows] == _agent_returns(store)[name]
    return np.bincount(owners[mine], minlength=len(positions)) == 0


def summary_table(
    store: Store, positions: Array, names: Iterable[str] | None = None
) -> pd.DataFrame:
    """The named columns, or all those in which one of the episodes has a value."""
    table = {}
    for name in summary_names(store) if names is None else names:
        column = summary_column(store, positions, name)
        if name in _CODED:
            column = pd.Index(_CODED[name]).take(column.codes).array
        elif name in ("iteration", "runner", "env_index"):
            column = column.astype(np.int64)
        if names is not None or name in BASE_COLUMNS or _applies(store, positions, name, column):
            table[name] = column
    return pd.DataFrame(table)


def curve_table(store: Store) -> pd.DataFrame:
    rows = [
        (
            *series.partition(" ")[::2],
            p.iteration,
            p.episodes,
            p.return_sum / p.episodes,
            p.return_min,
            p.return_max,
            p.length_sum / p.episodes,
        )
        for (series, _), p in store.curve.points.items()
    ]
    names = [
        "phase",
        "trial",
        "iteration",
        "episodes",
        "return_mean",
        "return_min",
        "return_max",
        "length_mean",
    ]
    table = pd.DataFrame(sorted(rows, key=lambda row: row[2]), columns=names)
    return table if (table["trial"] != "").any() else table.drop(columns="trial")


def _applies(store: Store, positions: Array, name: str, column: Any) -> bool:
    if name in store.last_infos.names:
        return bool(store.last_infos.get(name)[1][positions].any())
    return name == "trial" or not np.isnan(column).all()


def _agent_returns(store: Store) -> dict[str, int]:
    agents = store.agents.values.items()
    return {f"return.{agent}": code for code, agent in agents if code != ENV_CLOCK}


def _agent_return(store: Store, positions: Array, agent: int) -> Array:
    rows, owners = store.segments_of(positions)
    mine = store.segments["agent"][rows] == agent
    totals = np.bincount(owners[mine], store.segments["reward"][rows[mine]], len(positions))
    return np.where(np.bincount(owners[mine], minlength=len(positions)) > 0, totals, np.nan)
