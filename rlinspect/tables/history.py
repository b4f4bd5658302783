"""Tables with a row for each iteration. Callers hold the store's lock."""

from __future__ import annotations

import numpy as np
import pandas as pd

from ..errors import ArgumentError
from ..model.measurements import MEASURED
from ..store.index import PHASES, is_ranked
from ..store.info_totals import COUNT
from ..store.store import Store
from .summary import numeric_column

_CURVE_COLUMNS = ["phase", "trial", "iteration", "episodes"]
# These are in the curve itself.
_OF_THE_CURVE = {
    "episode_return": "return_mean",
    "sum.reward": "return_mean",
    "length": "length_mean",
}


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
    names = [*_CURVE_COLUMNS, "return_mean", "return_min", "return_max", "length_mean"]
    rows.sort(key=lambda row: row[2])
    return _less_empty_trial(pd.DataFrame(rows, columns=names))


def column_curve(store: Store, name: object) -> pd.DataFrame:
    """The mean of a summary column or a figure, by the iteration in which episodes finished."""
    if not isinstance(name, str):
        raise ArgumentError(f"column={name!r} is not a name, such as 'sum.info.cost'.")
    if name in _OF_THE_CURVE:
        table = curve_table(store).rename(columns={_OF_THE_CURVE[name]: "mean"})
        return table[[column for column in (*_CURVE_COLUMNS, "mean") if column in table]]
    tables = [table for series in store.info_totals if len(table := _totals(store, series, name))]
    # An older recording has no totals, and may stand beside one that has.
    if not tables or {series for series, _ in store.curve.points} - set(store.info_totals):
        held, counted = _of_held(store, name), {t["trial"][0] for t in tables}
        tables.append(held[~held["trial"].isin(counted)])
    table = pd.concat([each for each in tables if len(each)] or tables)
    return _less_empty_trial(table.sort_values("iteration", kind="stable", ignore_index=True))


def _totals(store: Store, series: str, name: str) -> pd.DataFrame:
    name = name.removeprefix("last.")
    iterations, names, values = store.info_totals.get(series, [name, COUNT + name])
    if len(names) < 2:
        return pd.DataFrame()
    (phase, _, trial), has = series.partition(" "), values[:, 1] > 0
    totals, counts = values[has].T
    columns = phase, trial, iterations[has], counts.astype(np.int64)
    return pd.DataFrame(dict(zip(_CURVE_COLUMNS, columns)) | {"mean": totals / counts})


def _of_held(store: Store, name: str) -> pd.DataFrame:
    episodes = store.episodes
    positions = np.flatnonzero(is_ranked(episodes))
    values = numeric_column(store, positions, name)
    rows, owners = store.segments_of(positions)
    ended_in = np.zeros(len(positions), np.int64)
    np.maximum.at(ended_in, owners, store.segments["iteration"][rows].astype(np.int64))
    keys = {"phase": episodes["phase"][positions], "trial": episodes["trial"][positions]}
    table = pd.DataFrame(keys | {"iteration": ended_in, "value": values})[np.isfinite(values)]
    means = table.groupby(_CURVE_COLUMNS[:3], as_index=False)["value"].agg(
        episodes="size", mean="mean"
    )
    return means.assign(
        phase=[PHASES[code] for code in means["phase"]], trial=[t.decode() for t in means["trial"]]
    )


def metrics_table(store: Store) -> pd.DataFrame:
    tables = []
    for trial in store.metrics:
        wanted = sorted(n for n in store.metrics.names(trial) if not n.startswith(MEASURED))
        iterations, names, values = store.metrics.get(trial, wanted)
        has = ~np.isnan(values).all(axis=1)
        keys = pd.DataFrame({"trial": trial, "iteration": iterations[has]})
        numbers = pd.DataFrame(values[has], columns=names).drop(columns=list(keys), errors="ignore")
        tables.append(pd.concat([keys, numbers], axis=1))
    if not tables:
        return pd.DataFrame({"iteration": np.zeros(0, np.int64)})
    return _less_empty_trial(pd.concat(tables, ignore_index=True))


def _less_empty_trial(table: pd.DataFrame) -> pd.DataFrame:
    return table if (table["trial"] != "").any() else table.drop(columns="trial")
