"""Episodes over the course of training."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from ..store.columns import Array
from ..store.retention import spread
from .style import COLORS, Figure, axis, label, thin

_MAX_POINTS = 1200
_MAX_CURVE_POINTS = 400
_MAX_SERIES = 48
_CURVES = {"episode_return": "return_mean", "length": "length_mean"}


def time_axis(iterations: Array, serials: Array) -> Array:
    """Where episodes stand: around their iteration, each at a fixed offset so none hides another."""
    return iterations + 0.6 * (spread(serials) - 0.5)


def series_of(phases: pd.Categorical, trials: Array | None) -> pd.Categorical:
    """What sets episodes apart by colour: the phase, and under Tune the trial."""
    if trials is None:
        return phases
    known, codes = np.unique(trials, return_inverse=True)
    used, codes = np.unique(phases.codes.astype(int) * len(known) + codes, return_inverse=True)
    names = [f"{phases.categories[n // len(known)]} {known[n % len(known)].decode()}" for n in used]
    return pd.Categorical.from_codes(codes, names)


def overview_figure(
    name: str,
    values: Array,
    iterations: Array,
    series: pd.Categorical,
    serials: Array,
    curve: pd.DataFrame,
) -> Figure:
    """A point for each episode, thinned to keep the extremes, with the mean of all that finished."""
    data: list[dict[str, Any]] = []
    groups = series.categories[:_MAX_SERIES]
    names = curve["phase"] + " " + curve["trial"] if "trial" in curve else curve["phase"]
    for code, group in enumerate(groups):
        mine = np.flatnonzero(series.codes == code)
        shown = mine[thin(values[mine], 3 * _MAX_POINTS // max(len(groups), 3))]
        color = COLORS[code % len(COLORS)]
        if len(shown):
            data.append(
                {
                    "type": "scatter",
                    "mode": "markers",
                    "name": label(group) + " (thinned)" * (len(shown) < len(mine)),
                    "legendgroup": str(code),
                    "x": time_axis(iterations[shown], serials[shown]),
                    "y": values[shown],
                    "customdata": serials[shown],
                    "marker": {"color": color, "size": 7, "opacity": 0.8},
                    "hovertemplate": f"iteration %{{x:.0f}}<br>{label(name)} %{{y:.5~g}}<extra></extra>",
                }
            )
        means = curve[names == group]
        if name in _CURVES and len(means) > 1:
            y = means[_CURVES[name]].to_numpy(float)
            kept = thin(y, 3 * _MAX_CURVE_POINTS // max(len(groups), 3))
            data.append(
                {
                    "type": "scatter",
                    "mode": "lines",
                    "name": label(f"{group} mean"),
                    "legendgroup": str(code),
                    "showlegend": "trial" not in curve,
                    "x": means["iteration"].to_numpy()[kept],
                    "y": y[kept],
                    "line": {"color": color, "width": 2},
                    "hoverinfo": "skip",
                }
            )
    few = len(iterations) and iterations.max() - iterations.min() < 8
    layout = {
        "xaxis": axis("iteration", **({"dtick": 1} if few else {})),
        "yaxis": axis(name),
        "height": 300,
        "margin": {"l": 50, "r": 10, "t": 30, "b": 40},
        "showlegend": True,
        "legend": {"orientation": "h", "x": 0, "y": 1, "yanchor": "bottom", "traceorder": "normal"},
        "hovermode": "closest",
        "dragmode": "select",
        "uirevision": name,
    }
    return {"data": data, "layout": layout}
