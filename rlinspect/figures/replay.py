"""How full a replay buffer is, and how its rows are spread. Each bar carries a query for its rows."""

from __future__ import annotations

from itertools import pairwise
from typing import Any

import numpy as np

from ..model.columns import Array
from .style import COLORS, Figure, axis

_BINS = 24
_FEW = 6
_GREY = "rgba(128, 128, 128, 0.4)"


def fill_figure(open_rows: int, pinned: int, removed: int, free: int) -> Figure:
    bars = {
        "type": "bar",
        "orientation": "h",
        "y": ["unpinned", "pinned", "removed", "free"],
        "x": [open_rows, pinned, removed, free],
        "texttemplate": "%{x:,}",
        "textposition": "auto",
        "textangle": 0,
        "customdata": ["not pinned", "pinned", "", ""],
        "marker": {"color": [COLORS[0], COLORS[2], COLORS[3], _GREY]},
        "hovertemplate": "%{x:,} %{y}<extra></extra>",
    }
    names = {"automargin": True, "autorange": "reversed", "fixedrange": True, "showgrid": False}
    return {"data": [bars], "layout": _layout(axis("fill, in steps", fixedrange=True), names)}


def age_figure(iterations: Array, now: int, matching: Array | None) -> Figure:
    """`iterations` is NaN for rows that came before rlinspect was attached."""
    ages = now - iterations
    edges = _whole_edges(ages)
    queries = [_between("iteration", now - b + 1, now - a + 1) for a, b in pairwise(edges)]
    return _whole_histogram("age, in iterations", ages, edges, queries, matching)


def times_sampled_figure(counts: Array, matching: Array | None) -> Figure:
    edges = _whole_edges(counts)
    queries = [_between("times_sampled", a, b) for a, b in pairwise(edges)]
    return _whole_histogram("times sampled", counts, edges, queries, matching)


def priority_figure(priorities: Array, matching: Array | None) -> Figure:
    """On a log scale, on which a priority of 0 has no place."""
    positive = priorities[np.isfinite(priorities) & (priorities > 0)]
    low, high = (positive.min(), positive.max()) if len(positive) else (1.0, 1.0)
    # Rounded edges make short queries.
    edges = np.unique([float(f"{edge:.2g}") for edge in np.geomspace(low / 1.2, high * 1.2, _BINS)])
    queries = [f"{a:g} <= priority < {b:g}" for a, b in pairwise(edges)]
    place = {"x": np.sqrt(edges[:-1] * edges[1:]), "width": np.diff(edges) * 0.9}
    place["offset"] = edges[:-1] - place["x"]
    x_axis = axis("priority", fixedrange=True, type="log", exponentformat="power")
    if high / low > 10:
        x_axis["dtick"] = max(round(np.log10(high / low) / 4), 1)
    return _histogram(x_axis, priorities, edges, place, queries, matching)


def reward_figure(rewards: Array, matching: Array | None) -> Figure:
    """A bar for each reward if there are few, and otherwise a histogram."""
    distinct, x_axis = np.unique(rewards[np.isfinite(rewards)]), axis("reward", fixedrange=True)
    if len(distinct) <= _FEW:
        queries = [f"reward == {value!r}" for value in distinct.tolist()]
        x_axis |= {
            "tickvals": list(range(len(distinct))),
            "ticktext": [f"{v:.6g}" for v in distinct],
        }
        x_axis["range"] = [-1, len(distinct)]
        place = {"x": np.arange(len(distinct)), "width": np.full(len(distinct), 0.8)}
        return _histogram(x_axis, rewards, np.append(distinct, np.inf), place, queries, matching)
    # Round edges make short queries.
    spacing = (distinct[-1] - distinct[0]) / _BINS
    digits = 1 - int(np.floor(np.log10(spacing)))
    edges = np.unique((distinct[0] + spacing * np.arange(-0.5, _BINS + 1)).round(digits))
    queries = [f"{a!r} <= reward < {b!r}" for a, b in pairwise(edges.tolist())]
    place = {"x": (edges[:-1] + edges[1:]) / 2, "width": np.diff(edges) * 0.9}
    return _histogram(x_axis, rewards, edges, place, queries, matching)


def _between(name: str, start: int, stop: int) -> str:
    return f"{name} == {start}" if stop == start + 1 else f"{start} <= {name} < {stop}"


def _whole_edges(values: Array) -> Array:
    highest = int(np.nanmax(values, initial=0))
    width = highest // _BINS + 1
    return np.arange(0, highest + width + 1, width)


def _whole_histogram(
    title: str, values: Array, edges: Array, queries: list[str], matching: Array | None
) -> Figure:
    place = {"x": (edges[:-1] + edges[1:] - 1) / 2, "width": np.diff(edges) * 0.9}
    x_axis = axis(title, fixedrange=True, **({"dtick": 1} if edges[-1] <= 6 else {}))
    return _histogram(x_axis, values, edges, place, queries, matching)


def _histogram(
    x_axis: dict[str, Any],
    values: Array,
    edges: Array,
    place: dict[str, Array],
    queries: list[str],
    matching: Array | None,
) -> Figure:
    """All rows, and over them in colour those that pass the table's filter."""
    layers = {"rows": values} if matching is None else {"rows": values, "match": values[matching]}
    data = [
        {
            "type": "bar",
            **place,
            "y": np.histogram(layer[np.isfinite(layer)], edges)[0],
            "customdata": queries,
            "marker": {"color": COLORS[0] if number == len(layers) else _GREY},
            "hovertemplate": f"%{{customdata}}<br>%{{y:,}} {name}<extra></extra>",
        }
        for number, (name, layer) in enumerate(layers.items(), 1)
    ]
    return {"data": data, "layout": _layout(x_axis, axis("rows", fixedrange=True))}


def _layout(x_axis: dict[str, Any], y_axis: dict[str, Any]) -> dict[str, Any]:
    return {
        "xaxis": x_axis,
        "yaxis": y_axis,
        "height": 170,
        "margin": {"l": 40, "r": 10, "t": 8, "b": 36},
        "barmode": "overlay",
        "showlegend": False,
        "dragmode": False,
        # A low bar is then as easy to click as a high one.
        "hovermode": "y" if "autorange" in y_axis else "x",
    }
