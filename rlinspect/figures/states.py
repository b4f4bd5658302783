"""Where the steps were: a map over two columns."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import numpy as np

from ..errors import ArgumentError
from ..store.snapshot import Snapshot
from ..store.store import Store
from ..tables.state_map import BATCH_COLORS, Bins, StateMap, color_names, numeric
from ..tables.step_columns import column_kinds, decisions_of, require_column, step_count
from ..tables.steps import within
from .style import COLORS, Figure, axis, label, note, stepped_scale

# Viridis without its darkest end, which would vanish on a dark page.
_SCALE = ("#46499c", "#33679a", "#26868e", "#22a585", "#4ec36b", "#9fda3a", "#f6e020")


def states_figure(
    snapshot: Snapshot,
    x: str,
    y: str,
    *,
    color: str = "visits",
    iteration: Any = None,
    agent: Hashable = None,
    store: Store | None = None,
) -> Figure:
    """The grid spans all iterations, so that maps of single ones can be laid side by side."""
    everything = decisions_of(snapshot, agent=agent)
    shown = decisions_of(everything, iteration=iteration)
    if not step_count(everything):
        raise ArgumentError(
            "These episodes have no steps to draw. Train or evaluate first, or widen the filter."
        )
    kinds = column_kinds(everything)
    colors = color_names(kinds)
    if isinstance(color, str) and color == "action":
        color = next((name for name in colors if within(name, "action")), color)
    for name, known in ((x, numeric(kinds)), (y, numeric(kinds)), (color, colors)):
        require_column(name, known, "one number")
    grid = StateMap(x, y, color, StateMap.fitted(everything, kinds, x, y, color))
    grid.add(shown, kinds, store)
    return map_figure(grid)


def map_figure(grid: StateMap) -> Figure:
    across, up = grid.bins
    colors = grid.colors()
    title = "visits" if grid.color == "visits" else f"mean {label(grid.color)}"
    title = f"commonest {label(grid.color)}" if grid.actions else title
    lines = [f"{label(grid.x)} %{{x:.6~g}}", f"{label(grid.y)} %{{y:.6~g}}"]
    lines += [f"{title} %{{z:.6~g}}"] * (grid.color != "visits") + ["visits %{customdata:,}"]
    scale = _scale(grid, colors)
    trace = {
        "type": "heatmap",
        "z": colors,
        "x0": across.centres()[0],
        "dx": across.width,
        "y0": up.centres()[0],
        "dy": up.width,
        # plotly 6.0 does not read a packed grid for the hover text.
        "customdata": grid.visits().tolist(),
        "hovertemplate": "<br>".join(lines) + "<extra></extra>",
        "hoverongaps": False,
        **scale,
        "colorbar": {
            "title": {"text": title, "side": "right"},
            "thickness": 14,
            "outlinewidth": 0,
            **scale.get("colorbar", {}),
        },
    }
    layout = {
        "xaxis": _axis(grid.x, across),
        "yaxis": _axis(grid.y, up),
        "height": 480,
        "margin": {"l": 60, "r": 10, "t": 30, "b": 45},
        "showlegend": False,
    }
    if np.isnan(colors).all():
        layout["annotations"] = [note(_why_empty(grid))]
        trace["showscale"] = False
    return {"data": [trace], "layout": layout}


def _axis(name: str, bins: Bins) -> dict[str, Any]:
    ticks = {"dtick": 1} if bins.whole and bins.count <= 16 else {}
    return axis(name, range=[bins.low, bins.high], **ticks)


def _scale(grid: StateMap, colors: Any) -> dict[str, Any]:
    if actions := grid.actions:
        low, count = actions[0], actions[-1] - actions[0] + 1
        scale: Any = "Turbo"
        if count <= len(COLORS):
            scale = stepped_scale(range(low, low + count), COLORS)
        ticks = {"tickvals": actions[:: -(-len(actions) // 20)]}
        return {
            "colorscale": scale,
            "zmin": low - 0.5,
            "zmax": low + count - 0.5,
            "colorbar": ticks,
        }
    stops = np.linspace(0, 1, len(_SCALE))
    if grid.color == "visits":
        # A few cells near the start take most visits, and would leave all others one colour.
        most = float(np.nan_to_num(colors).max())
        return {"colorscale": _stops(stops**2.5), "zmin": 0, "zmax": max(most, 1)}
    return {"colorscale": _stops(stops)}


def _stops(places: Any) -> list[list[Any]]:
    return [[place, color] for place, color in zip(places.tolist(), _SCALE)]


def _why_empty(grid: StateMap) -> str:
    if not grid.steps:
        return "No step lies here."
    if grid.color in BATCH_COLORS:
        return f"No train batch that is still held has a {grid.color} for these steps."
    return f"These steps have no {label(grid.color)}."
