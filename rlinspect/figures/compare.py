"""Two sets of episodes in one picture, each in its own colour."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from ..model.columns import Array
from ..store.snapshot import Snapshot
from ..tables.cells import short_id
from ..tables.differences import Pair, shares, trajectory_starts
from ..tables.state_map import Bins
from ..tables.step_columns import Kind, narrowed, read_columns
from .style import COLORS, Figure, axis, label, legend, thin

_POINTS_PER_SIDE = 2400
_MAX_BARS = 12
_HISTOGRAM_CELLS = 36
_PANELS_ACROSS = 3
_PANEL_PIXELS, _GAP_PIXELS = 170, 70


def trajectories_figure(
    sides: Pair, names: tuple[str, str], kinds: Mapping[str, Kind], y: str, x: str, lines: int
) -> Figure:
    """Up to `lines` episodes of each side, evenly spread. A line's `meta` is its id and agent code."""
    data = []
    for side, name, color in zip(sides, names, COLORS):
        starts = trajectory_starts(side)
        stops = np.append(starts[1:], len(side.segments["t"]))
        picks = np.linspace(0, len(starts) - 1, min(lines, len(starts))).round().astype(int)
        title = label(name) + f" ({len(picks)} of {len(starts):,})" * (len(picks) < len(starts))
        points = max(_POINTS_PER_SIDE // len(picks), 100)
        for number, pick in enumerate(picks):
            trajectory = narrowed(side, slice(starts[pick], stops[pick]))
            line = _line(trajectory, kinds, y, x, points)
            style = {"line": {"color": color, "width": 1.3}, "marker": {"color": color, "size": 4}}
            group = {"name": title, "legendgroup": color, "showlegend": number == 0}
            data.append(line | style | group | {"opacity": 0.9 if len(picks) < 4 else 0.6})
    layout = {
        "xaxis": axis("step" if x == "t" else x),
        "yaxis": axis(y),
        "height": 330,
        "margin": {"l": 55, "r": 10, "t": 30, "b": 40},
        "showlegend": True,
        "legend": legend(),
        "hovermode": "closest",
        "uirevision": label(f"{x} {y}"),
    }
    return {"data": data, "layout": layout}


def _line(
    trajectory: Snapshot, kinds: Mapping[str, Kind], y: str, x: str, points: int
) -> dict[str, Any]:
    columns = read_columns(trajectory, {x, y, "t"}, kinds)
    axes = {x, y} - {"t"} or {"t"}
    kept = np.unique(np.concatenate([thin(columns[name], points // len(axes)) for name in axes]))
    episode_id = trajectory.episodes["id"][trajectory.segments["owner"][0]].decode()
    code = int(trajectory.segments["agent"][0])
    who = label(short_id(episode_id)) + (f", {label(trajectory.agents[code])}" if code else "")
    # A value between two gaps would be invisible as a line.
    dotted = len(kept) < 2 or bool(np.isnan(columns[y][kept] + columns[x][kept]).any())
    return {
        "type": "scatter",
        "mode": "lines+markers" if dotted else "lines",
        "x": columns[x][kept],
        "y": columns[y][kept],
        "customdata": columns["t"][kept].astype(np.int64),
        "meta": [episode_id, code],
        "hovertemplate": f"{who}<br>step %{{customdata}}: %{{y:.6~g}}<extra></extra>",
    }


def distributions_figure(
    columns: Mapping[str, tuple[Array, Array]], names: tuple[str, str]
) -> Figure:
    """A panel for each column. Heights are shares of each side's rows, so sizes need not match."""
    across = min(len(columns), _PANELS_ACROSS)
    height = -(-len(columns) // across) * (_PANEL_PIXELS + _GAP_PIXELS) - _GAP_PIXELS
    layout: dict[str, Any] = {
        "height": height + 90,
        "meta": {"least": height * 2 // 5 + 90},
        "margin": {"l": 55, "r": 10, "t": 30, "b": 60},
        "showlegend": True,
        "legend": legend(),
        "barmode": "overlay",
    }
    data = []
    for number, (column, values) in enumerate(columns.items()):
        suffix, (row, place) = str(number + 1) if number else "", divmod(number, across)
        traces, ticks = _histograms(*values) if _is_spread(values) else _bars(*values)
        for trace, name, color in zip(traces, names, COLORS):
            trace.update(type="bar", name=label(name), marker={"color": color})
            trace.update(xaxis=f"x{suffix}", yaxis=f"y{suffix}")
            data.append(trace | {"legendgroup": color, "showlegend": number == 0})
        left, top = place * 1.07 / across, height - row * (_PANEL_PIXELS + _GAP_PIXELS)
        layout[f"xaxis{suffix}"] = axis(
            column, anchor=f"y{suffix}", domain=[left, min(left + 1.07 / across - 0.07, 1)], **ticks
        )
        layout[f"yaxis{suffix}"] = axis(
            "" if place else "share",
            anchor=f"x{suffix}",
            domain=[(top - _PANEL_PIXELS) / height, top / height],
            tickformat=".3~%",
            fixedrange=True,
        )
    return {"data": data, "layout": layout}


def _is_spread(values: tuple[Array, Array]) -> bool:
    return values[0].dtype != object and pd.Series(np.concatenate(values)).nunique() > _MAX_BARS


def _histograms(one: Array, other: Array) -> tuple[list[dict[str, Any]], dict[str, Any]]:
    bins = Bins.around(np.concatenate([one, other]))
    if not bins.whole:
        bins = Bins(bins.low, bins.high, _HISTOGRAM_CELLS, whole=False)
    return [
        {
            "x": bins.centres(),
            "y": np.bincount(bins.cell_of(side[~np.isnan(side)]), minlength=bins.count) / len(side),
            "width": bins.width,
            "opacity": 0.6,
            "hovertemplate": "around %{x:.6~g}: %{y:.3~%}",
        }
        for side in (one, other)
    ], {}


def _bars(one: Array, other: Array) -> tuple[list[dict[str, Any]], dict[str, Any]]:
    table = shares(one, other)
    shown = table.loc[table.sum(axis=1).nlargest(_MAX_BARS).index].sort_index()
    texts = [label(value if isinstance(value, str) else f"{value:.6g}") for value in shown.index]
    heights = shown.to_numpy(float)
    rest = {
        "(other)": table.drop(shown.index).sum().to_numpy(float),
        "(absent)": np.array([pd.isna(side).mean() for side in (one, other)]),
    }
    for text, pair in rest.items():
        if pair.any():
            texts, heights = [*texts, text], np.vstack([heights, pair])
    places = np.arange(len(texts))
    traces = [
        {
            "x": places,
            "y": heights[:, side],
            "width": 0.4,
            "offset": 0.4 * (side - 1),
            "hovertext": texts,
            "hovertemplate": "%{hovertext}: %{y:.3~%}",
        }
        for side in (0, 1)
    ]
    return traces, {"tickvals": places.tolist(), "ticktext": texts}
