"""Episodes over the course of training."""

from __future__ import annotations

import numpy as np
import pandas as pd

from ..store.columns import Array
from ..store.index import PHASES
from ..store.retention import spread
from .style import PHASE_COLORS, Figure, axis, label, thin

_MAX_POINTS = 1200
_MAX_CURVE_POINTS = 400
_CURVES = {"episode_return": "return_mean", "length": "length_mean"}


def time_axis(iterations: Array, serials: Array) -> Array:
    """Where episodes stand: around their iteration, each at a fixed offset so none hides another."""
    return iterations + 0.6 * (spread(serials) - 0.5)


def overview_figure(
    name: str, values: Array, iterations: Array, phases: Array, serials: Array, curve: pd.DataFrame
) -> Figure:
    """A point for each episode, thinned to keep the extremes, with the mean of all that finished."""
    data = []
    for code, phase in enumerate(PHASES):
        mine = np.flatnonzero(phases == code)
        shown = mine[thin(values[mine], _MAX_POINTS)]
        color = PHASE_COLORS[phase]
        if len(shown):
            data.append(
                {
                    "type": "scatter",
                    "mode": "markers",
                    "name": phase if len(shown) == len(mine) else f"{phase} (thinned)",
                    "x": time_axis(iterations[shown], serials[shown]),
                    "y": values[shown],
                    "customdata": serials[shown],
                    "marker": {"color": color, "size": 6, "opacity": 0.55},
                    "hovertemplate": f"iteration %{{x:.0f}}<br>{label(name)} %{{y:.5~g}}<extra></extra>",
                }
            )
        means = curve[curve["phase"] == phase]
        if name in _CURVES and len(means) > 1:
            y = means[_CURVES[name]].to_numpy(float)
            kept = thin(y, _MAX_CURVE_POINTS)
            data.append(
                {
                    "type": "scatter",
                    "mode": "lines",
                    "name": f"{phase} mean",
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
        "legend": {"orientation": "h", "x": 0, "y": 1, "yanchor": "bottom"},
        "hovermode": "closest",
        "dragmode": "select",
        "uirevision": name,
    }
    return {"data": data, "layout": layout}
