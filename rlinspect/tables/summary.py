"""The summary table: one row for each episode. Callers hold the store's lock."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from ..errors import ArgumentError, suggestion
from ..model.columns import Array
from ..store.index import ENV_CLOCK, PHASES, STATUSES, has_trials
from ..store.store import Store
from .aggregates import AGGREGATE, KINDS, aggregate_column, aggregate_names
from .cells import texts, with_gaps
from .matchups import module_codes, seat_modules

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
_CODED = {"phase": pd.CategoricalDtype(PHASES), "status": pd.CategoricalDtype(STATUSES)}
# With ever-new agents, dense columns would grow with the square of the episodes.
_MAX_DENSE_AGENTS = 512
_SparseIndex = type(pd.arrays.SparseArray([0.0]).sp_index)
_SPARSE_FLOAT = pd.SparseDtype(float)


def summary_names(store: Store) -> list[str]:
    trial = ["trial"] if has_trials(store.episodes) else []
    missing = [_MISSING] * store.on_disk
    return [
        *BASE_COLUMNS,
        *trial,
        *missing,
        *_returns(store),
        *_seats(store),
        *store.last_infos.names,
    ]


def require_names(store: Store, names: Iterable[str]) -> None:
    """Each must be a summary column, or a figure such as `sum.info.cost`."""
    known = summary_names(store)
    if unknown := [name for name in names if name not in known]:
        figures = aggregate_names(store)
        # With no episode, nothing says which columns there will be.
        wrong = (
            n
            for n in unknown
            if n not in figures and (len(store.episodes) or not AGGREGATE.match(n))
        )
        if (name := next(wrong, None)) is not None:
            raise ArgumentError(
                f"{name!r} is no column of the summary.{suggestion(name, [*known, *figures])} For a "
                f"numeric column of the steps, put one of {', '.join(KINDS)} before its name, as in "
                "'max.reward'."
            )


def numeric_column(store: Store, positions: Array | slice, name: str) -> Array:
    """As floats, with NaN for what is missing."""
    require_names(store, [name])
    column = summary_column(store, positions, name)
    if not pd.api.types.is_numeric_dtype(column):
        raise ArgumentError(f"{name!r} does not hold numbers. Give a column such as 'length'.")
    return np.asarray(pd.Series(column, copy=False).to_numpy(float, na_value=np.nan))


def summary_column(store: Store, positions: Array | slice, name: str) -> Any:
    """One column. It may share memory with the store, and `phase` and `status` are categorical."""
    episodes = store.episodes
    if name in ("episode_id", "trial"):
        return texts(episodes[name.removeprefix("episode_")][positions]).array
    if name in _CODED:
        return pd.Categorical.from_codes(
            episodes[name][positions], dtype=_CODED[name], validate=False
        )
    if name in BASE_COLUMNS:
        return episodes["return" if name == "episode_return" else name][positions]
    if name == _MISSING:
        return episodes["missing"][positions]
    if name in store.last_infos.names:
        values, present = store.last_infos.get(name)
        return with_gaps(values[positions], present[positions])
    if AGGREGATE.match(name):
        return aggregate_column(store, positions, name)[0]
    chosen = np.arange(len(episodes))[positions]
    if name in (seats := _seats(store)):
        return seat_modules(store, chosen, [seats[name]])[0]
    return _return_columns(store, chosen, [name])[name]


def summary_gaps(store: Store, positions: Array, name: str) -> Array:
    """Which episodes have no value in a column. A NaN that the env gave is a value."""
    if name in (*BASE_COLUMNS, "trial", _MISSING):
        return np.zeros(len(positions), bool)
    if name in store.last_infos.names:
        return ~store.last_infos.get(name)[1][positions]
    if AGGREGATE.match(name):
        return aggregate_column(store, positions, name)[1] == 0
    rows, owners = store.segments_of(positions)
    field, code = _returns(store)[name]
    mine = store.segments[field][rows] == code
    return np.bincount(owners[mine], minlength=len(positions)) == 0


def summary_table(store: Store, positions: Array, extra: Sequence[str] = ()) -> pd.DataFrame:
    """All columns in which one of the episodes has a value, and then the `extra` ones."""
    sparing = _returns(store).keys() | _seats(store).keys()
    returns = _return_columns(store, positions, None)
    shown = returns | _seat_columns(store, positions, returns)
    table = {}
    for name in summary_names(store):
        if name in sparing:
            if name in shown:
                table[name] = shown[name]
            continue
        column = summary_column(store, positions, name)
        if name in _CODED:
            column = column.categories.array.take(column.codes)
        elif name in ("iteration", "runner", "env_index"):
            column = column.astype(np.int64)
        if _applies(store, positions, name):
            table[name] = column
    table |= {name: summary_column(store, positions, name) for name in extra if name not in table}
    # The copy joins dense columns into blocks. Sparse ones would gain nothing from it.
    return pd.DataFrame(table, copy=len(returns) <= _MAX_DENSE_AGENTS)


def trial_names(store: Store) -> dict[str, str]:
    """By id, the names that Tune gave its trials."""
    known = store.facts.get("trials", {})
    return {trial: str(own["name"]) for trial, own in known.items() if "name" in own}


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


def _returns(store: Store) -> dict[str, tuple[str, int]]:
    """By column, the field of the segments that says whose return it is, and the code there."""
    agents = {f"return.{a}": ("agent", c) for c, a in store.agents.values.items() if c != ENV_CLOCK}
    return agents | {f"module_return.{m}": ("module", c) for m, c in module_codes(store).items()}


def _seats(store: Store) -> dict[str, int]:
    agents = store.agents.values.items() if module_codes(store) else ()
    return {f"module.{agent}": code for code, agent in agents if code != ENV_CLOCK}


def _seat_columns(store: Store, positions: Array, returns: Collection[str]) -> dict[str, Array]:
    """Of the agents that have a return, unless those are too many for dense columns."""
    seats = {n: c for n, c in _seats(store).items() if f"return.{n.partition('.')[2]}" in returns}
    if not 0 < len(seats) <= _MAX_DENSE_AGENTS:
        return {}
    return dict(zip(seats, seat_modules(store, positions, list(seats.values()))))


def _return_columns(
    store: Store, positions: Array, names: Collection[str] | None
) -> dict[str, Any]:
    """The named agents' and modules' returns, or those of all who are in one of the episodes."""
    whose, columns = _returns(store), dict[str, Any]()
    for field in ("agent", "module"):
        codes = {
            n: whose[n][1] for n in (whose if names is None else names) if whose[n][0] == field
        }
        if codes:
            columns |= _sums(store, positions, field, codes, only_present=names is None)
    return columns


def _sums(
    store: Store, positions: Array, field: str, codes: dict[str, int], *, only_present: bool
) -> dict[str, Any]:
    size, (rows, owners) = len(positions), store.segments_of(positions)
    pairs = store.segments[field][rows].astype(np.int64) * size + owners
    keys, groups = np.unique(pairs, return_inverse=True)
    totals = np.bincount(groups, store.segments["reward"][rows])
    spans = {
        name: slice(*keys.searchsorted([code * size, (code + 1) * size]))
        for name, code in codes.items()
    }
    if only_present:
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
