"""What `explain` gives, as bars."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from .style import COLORS, Figure, axis, label

_MAX_BARS = 16


def shares_figure(shares: Mapping[str, float], target: str) -> Figure:
    """The largest shares by their inputs' names, in the inputs' own order."""
    largest = set(sorted(shares, key=lambda name: -abs(shares[name]))[:_MAX_BARS])
    names = [name for name in shares if name in largest]
    values = np.array([shares[name] for name in names], float)
    bars = {
        "type": "bar",
        "x": [label(name) for name in names],
        "y": values,
        "marker": {"color": [COLORS[int(value < 0)] for value in values]},
        "hovertemplate": "%{x}: %{y:.6~g}<extra></extra>",
    }
    title = (
        f"the {len(names)} largest of {len(shares):,} inputs"
        if len(shares) > len(names)
        else "input"
    )
    layout = {
        "height": 190,
        "margin": {"l": 60, "r": 10, "t": 10, "b": 44},
        "xaxis": axis(title, type="category", fixedrange=True),
        "yaxis": axis(f"share in the {target}", fixedrange=True),
    }
    return {"data": [bars], "layout": layout}
