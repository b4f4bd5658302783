"""What a finding rests on."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..model.columns import Array
from ..model.recording import Line, Plot
from .style import COLORS, Figure, Trace, axis, floats, label, legend, thin

_MAX_POINTS = 400
_ALARM = COLORS[3]


def evidence_figure(plot: Plot) -> Figure:
    data = [
        _trace(line, COLORS[place % len(COLORS)], place) for place, line in enumerate(plot.lines)
    ]
    layout = _layout(plot.x, plot.y, has_legend=len(data) > 1 or plot.beside is not None)
    if plot.beside is not None:
        data.append(_trace(plot.beside, _ALARM, 0) | {"yaxis": "y2"})
        layout["yaxis2"] = axis(
            plot.beside.name, overlaying="y", side="right", showgrid=False, tickmode="auto"
        )
    if plot.limit is not None:
        line = {"color": _ALARM, "dash": "dash", "width": 1}
        ends = {"xref": "paper", "x0": 0, "x1": 1, "y0": plot.limit, "y1": plot.limit}
        text = {"text": "limit", "textposition": "end", "yanchor": "bottom"}
        layout["shapes"] = [{"type": "line", "line": line, "label": text, **ends}]
        layout["yaxis"]["autorangeoptions"] = {"include": [0, 1.15 * plot.limit]}
    if data and data[0]["type"] == "bar":
        layout["xaxis"]["type"] = "category"
    return {"data": data, "layout": layout}


def steps_figure(episode: str, t: Array, columns: dict[str, Array], offending: Array) -> Figure:
    """Some columns over one episode, with a tick under each offending step."""
    data = []
    for place, (name, values) in enumerate(columns.items()):
        kept = thin(floats(values), _MAX_POINTS)
        line = Line(name, t[kept], floats(values)[kept])
        data.append(_trace(line, COLORS[place % len(COLORS)], 0))
    ticks = offending[:: len(offending) // _MAX_POINTS + 1]
    marker = {"color": _ALARM, "symbol": "triangle-up", "size": 9}
    data.append(
        {"type": "scatter", "mode": "markers", "name": "offending step", "marker": marker}
        | {"x": ticks, "y": np.zeros(len(ticks)), "yaxis": "y2", "hoverinfo": "x"}
    )
    name = next(iter(columns)) if len(columns) == 1 else "value"
    layout = _layout(f"step of episode {episode}", name, has_legend=True)
    layout["yaxis2"] = {"overlaying": "y", "range": [-0.05, 1], "visible": False}
    return {"data": data, "layout": layout}


def _trace(line: Line, color: str, place: int) -> Trace:
    values, name = floats(line.y), label(line.name)
    if len(line.x) and isinstance(line.x[0], str):
        names = [label(each) for each in line.x]
        return {"type": "bar", "name": name, "x": names, "y": values, "marker": {"color": color}}
    return {
        "type": "scatter",
        "mode": "lines+markers" if len(values) <= 60 else "lines",
        "name": name,
        "x": floats(line.x),
        "y": values,
        # Two lines that are equal must both show.
        "line": {"color": color, "width": 2, "dash": "dot" if place % 2 else "solid"},
        "marker": {"size": 4 if place % 2 else 6},
    }


def _layout(x: str, y: str, *, has_legend: bool) -> dict[str, Any]:
    return {
        "xaxis": axis(x),
        "yaxis": axis(y, exponentformat="e"),
        "height": 240,
        "margin": {"l": 50, "r": 32, "t": 28 if has_legend else 10, "b": 40},
        "modebar": {"orientation": "v"},
        "showlegend": has_legend,
        "legend": legend(),
        "hovermode": "closest",
    }
