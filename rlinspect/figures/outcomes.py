"""How branches turned out, by their first action."""

from __future__ import annotations

import pandas as pd

from .style import COLORS, Figure, axis, floats, label, legend


def outcomes_figure(firsts: pd.DataFrame) -> Figure:
    """`firsts` has each first decision's `action`, `return` and `estimate`, and maybe `agent_id`."""
    names = firsts["action"].astype(str)
    if "agent_id" in firsts:
        names = firsts["agent_id"].astype(str) + ": " + names
    names = names.map(label)
    returns = {
        "type": "box",
        "name": "branches",
        "x": names.tolist(),
        "y": floats(firsts["return"]),
        "boxpoints": "all",
        "boxmean": True,
        "pointpos": 0,
        "jitter": 0.5,
        "marker": {"color": COLORS[0], "size": 4},
    }
    estimates = firsts["estimate"].groupby(names, sort=False).mean().dropna()
    critic = {
        "type": "scatter",
        "mode": "markers",
        "name": "critic's estimate",
        "x": estimates.index.tolist(),
        "y": floats(estimates),
        "marker": {"color": COLORS[1], "size": 12, "symbol": "diamond"},
    }
    layout = {
        "height": 260,
        "margin": {"l": 60, "r": 10, "t": 30, "b": 44},
        "xaxis": axis("first action", type="category"),
        "yaxis": axis("discounted return"),
        "showlegend": True,
        "legend": legend(),
    }
    return {"data": [returns, critic] if len(estimates) else [returns], "layout": layout}
