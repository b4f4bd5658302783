"""The summary table: one row for each episode. Callers hold the store's lock."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import Any

import numpy as np
import pandas as pd

from ..model.columns import Array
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
_MISSING = "missing_steps"
_CODED = {"phase": PHASES, "status": STATUSES}
# With ever-new agents, dense columns would grow with the square of the episodes.
_MAX_DENSE_AGENTS = 512
_SparseIndex = type(pd.arrays.SparseArray([0.0]).sp_index)
_SPARSE_FLOAT = pd.SparseDtype(float)


def summary_names(store: Store) -> list[str]:
    trial = ["trial"] if has_trials(store.episodes) else []
    missing = [_MISSING] * store.on_disk
    return [*BASE_COLUMNS, *trial, *missing, *_agent_returns(store), *store.last_infos.names]


def summary_column(store: Store, positions: Array | slice, name: str) -> Any:
    """One column. It may share memory with the store, and `phase` and `status` are categorical."""
    episodes = store.episodes
    if name in ("episode_id", "trial"):
        return texts(episodes[name.removeprefix("episode_")][positions]).array
    if name in _CODED:
        return pd.Categorical.from_codes(episodes[name][positions], _CODED[name], validate=False)
    if name in BASE_COLUMNS:
        return episodes["return" if name == "episode_return" else name][positions]
    if name == _MISSING:
        return episodes["missing"][positions]
    if name in store.last_infos.names:
        values, present = store.last_infos.get(name)
        return with_gaps(values[positions], present[positions])
    return _agent_columns(store, np.arange(len(episodes))[positions], [name])[name]


def summary_gaps(store: Store, positions: Array, name: str) -> Array:
    """Which episodes have no value in a column. A NaN that the env gave is a value."""
    if name in (*BASE_COLUMNS, "trial", _MISSING):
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
    wanted = summary_names(store) if names is None else list(names)
    agents = _agent_returns(store).keys() & wanted
    returns = _agent_columns(store, positions, None if names is None else agents)
    table = {}
    for name in wanted:
        if name in agents:
            if name in returns:
                table[name] = returns[name]
            continue
        column = summary_column(store, positions, name)
        if name in _CODED:
            column = pd.Index(_CODED[name]).take(column.codes).array
        elif name in ("iteration", "runner", "env_index"):
            column = column.astype(np.int64)
        if names is not None or _applies(store, positions, name):
            table[name] = column
    # The copy joins dense columns into blocks. Sparse ones would gain nothing from it.
    return pd.DataFrame(table, copy=len(returns) <= _MAX_DENSE_AGENTS)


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


def trial_table(store: Store) -> pd.DataFrame:
    known = store.facts.get("trials", {})
    rows = []
    for trial in dict.fromkeys(filter(None, [*known, *store.jobs])):
        own = known.get(trial, {})
        row = {
            "trial": trial,
            "name": own.get("name", trial),
            "iteration": store.iterations.get(trial),
        }
        row |= {"job": store.jobs[trial]} if trial in store.jobs else {}
        rows.append(
            row | {f"config.{n}": value for n, value in own.get("hyperparameters", {}).items()}
        )
    return pd.DataFrame(rows) if rows else pd.DataFrame(columns=["trial", "name", "iteration"])


def _applies(store: Store, positions: Array, name: str) -> bool:
    infos = store.last_infos
    return name not in infos.names or bool(infos.get(name)[1][positions].any())


def _agent_returns(store: Store) -> dict[str, int]:
    agents = store.agents.values.items()
    return {f"return.{agent}": code for code, agent in agents if code != ENV_CLOCK}


def _agent_columns(store: Store, positions: Array, names: Collection[str] | None) -> dict[str, Any]:
    """The named agents' returns, or those of all who are in one of the episodes."""
    codes, size = _agent_returns(store), len(positions)
    if not codes or (names is not None and not names):
        return {}
    rows, owners = store.segments_of(positions)
    pairs = store.segments["agent"][rows].astype(np.int64) * size + owners
    keys, groups = np.unique(pairs, return_inverse=True)
    totals = np.bincount(groups, store.segments["reward"][rows])
    spans = {
        name: slice(*keys.searchsorted([codes[name] * size, (codes[name] + 1) * size]))
        for name in (codes if names is None else names)
    }
    if names is None:
        spans = {name: span for name, span in spans.items() if span.start < span.stop}
    build = _sparse if len(spans) > _MAX_DENSE_AGENTS else _dense
    return {name: build(size, keys[span] % size, totals[span]) for name, span in spans.items()}


def _dense(size: int, places: Array, values: Array) -> Array:
    column = np.full(size, np.nan)
    column[places] = values
    return column


def _sparse(size: int, places: Array, values: Array) -> Any:
    index = _SparseIndex(size, places.astype(np.int32))
    # The constructor is four times slower, and newer pandas deprecates giving it an index.
    return pd.arrays.SparseArray._simple_new(values, index, _SPARSE_FLOAT)
