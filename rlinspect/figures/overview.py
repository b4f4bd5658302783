"""Episodes over the course of training."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from ..model.columns import Array
from ..model.recording import Point
from ..store.index import ABANDONED, RUNNING, Index, is_ranked
from ..store.retention import spread
from .style import COLORS, Figure, axis, label, legend, thin

_MAX_POINTS, _MIN_POINTS = 1200, 32
_MAX_CURVE_POINTS = 400
_MAX_SERIES = 48
_CURVES = {"episode_return": "return_sum", "length": "length_sum"}
# The label and the marker for each code of `endings_of`. Only the first kind is solid.
_ENDINGS = (
    ("", "circle"),
    ("running", "triangle-right-open"),
    ("abandoned", "x-thin-open"),
    ("NaN return", "square-open"),
    ("partial", "diamond-open"),
)


def time_axis(iterations: Array, serials: Array) -> Array:
    """Where episodes stand: around their iteration, each at a fixed offset so none hides another."""
    return iterations + 0.6 * (spread(serials) - 0.5)


def series_of(phases: pd.Categorical, trials: Array | None) -> pd.Categorical:
    """What sets episodes apart by colour: the phase, and under Tune the trial."""
    if trials is None:
        return phases
    # Sorting every episode's text would take a second for a few million.
    starts = np.flatnonzero(np.append(True, trials[1:] != trials[:-1])[: len(trials)])
    known, codes = np.unique(trials[starts], return_inverse=True)
    codes = np.repeat(codes, np.diff(starts, append=len(trials)))
    used, codes = np.unique(phases.codes.astype(int) * len(known) + codes, return_inverse=True)
    names = [f"{phases.categories[n // len(known)]} {known[n % len(known)].decode()}" for n in used]
    return pd.Categorical.from_codes(codes, names)


def endings_of(episodes: Index) -> Array:
    """0 for the episodes whose return can be compared, and for each other one a code for why not."""
    status, nan = episodes["status"], np.isnan(episodes["return"])
    kinds = [is_ranked(episodes), status == RUNNING, status == ABANDONED, nan]
    return np.select(kinds, np.arange(4, dtype=np.int8), np.int8(4))


def in_traces(series: pd.Categorical, endings: Array, uids: Collection[str]) -> Array:
    """Which episodes belong to the figure's traces with these uids, drawn or thinned away."""
    wanted = [_uid(group, why) in uids for group in series.categories for why, _ in _ENDINGS]
    return np.array(wanted, bool).reshape(-1, len(_ENDINGS))[series.codes, endings]


def overview_figure(
    name: str,
    values: Array,
    iterations: Array,
    series: pd.Categorical,
    endings: Array,
    serials: Array,
    curves: Mapping[str, Sequence[Point]],
    trial_names: Mapping[str, str],
) -> Figure:
    """A point for each episode, thinned to keep the extremes, with the mean of all that finished.

    `iterations` are those of the episodes' latest steps, since that is where the mean counts them.
    """
    data: list[dict[str, Any]] = []
    groups = series.categories[:_MAX_SERIES]
    has_trials = any(" " in each for each in curves)
    hover = f"iteration %{{x:.0f}}<br>{label(name)} %{{y:.6~g}}"
    for code, group in enumerate(groups):
        mine, color = series.codes == code, COLORS[code % len(COLORS)]
        own_endings, (phase, _, trial) = endings[mine], group.partition(" ")
        called = group
        if trial in trial_names:
            called = trial_names[trial] + f" {phase}" * (phase != "train")
        for ending, (why, symbol) in enumerate(_ENDINGS):
            if ending not in own_endings:
                continue
            alike = np.flatnonzero(mine & (endings == ending))
            # A few unfinished episodes are all drawn, and many take their share of the points.
            limit = 3 * _MAX_POINTS // max(len(groups), 3) * len(alike) // len(own_endings)
            shown = alike[thin(values[alike], max(limit, _MIN_POINTS))]
            title = f"{label(called)} {why}".strip()
            data.append(
                {
                    "type": "scatter",
                    "mode": "markers",
                    "name": title + " (thinned)" * (len(shown) < len(alike)),
                    "uid": _uid(group, why),
                    "legendgroup": str(code) * has_trials,
                    "showlegend": not has_trials or ending == own_endings.min(),
                    "x": time_axis(iterations[shown], serials[shown]),
                    "y": values[shown],
                    "customdata": serials[shown],
                    "marker": {"color": color, "size": 7, "opacity": 0.8, "symbol": symbol},
                    "hovertemplate": f"{title}<br>{hover}<extra></extra>",
                }
            )
        if name in _CURVES and len(points := curves.get(group, ())) > 1:
            y = np.array([getattr(point, _CURVES[name]) / point.episodes for point in points])
            kept = thin(y, 3 * _MAX_CURVE_POINTS // max(len(groups), 3))
            data.append(
                {
                    "type": "scatter",
                    "mode": "lines",
                    "name": f"{label(called)} mean",
                    "uid": _uid(group, "mean"),
                    "legendgroup": str(code) * has_trials,
                    "showlegend": not has_trials,
                    "x": np.array([point.iteration for point in points])[kept],
                    "y": y[kept],
                    "line": {"color": color, "width": 2},
                    "hoverinfo": "skip",
                }
            )
    across = [trace["x"] for trace in data]
    few = across and np.ptp(np.concatenate(across)) < 8
    layout = {
        "xaxis": axis("iteration at its end", **({"dtick": 1} if few else {})),
        "yaxis": axis(name),
        "height": 300,
        "margin": {"l": 30, "r": 26, "t": 22, "b": 32},
        # Along the top, the toolbar would cover the end of the legend.
        "modebar": {"orientation": "v"},
        "showlegend": True,
        "legend": legend(traceorder="normal", maxheight=52, tracegroupgap=0, font={"size": 10}),
        "hovermode": "closest",
        "dragmode": "select",
        "uirevision": name,
    }
    return {"data": data, "layout": layout}


def _uid(group: str, kind: str) -> str:
    """By this plotly keeps a trace hidden while others come and go. It must suit a CSS class."""
    return f"{group} {kind}".encode().hex()
