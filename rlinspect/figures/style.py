"""What all figures share."""

from __future__ import annotations

import html
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ..model.columns import Array

if TYPE_CHECKING:
    import plotly.graph_objects as go

# plotly's "data" and "layout". Arrays are numpy's.
Figure = dict[str, Any]
Trace = dict[str, Any]

# Legible on light and dark backgrounds.
COLORS = ("#3b82d6", "#e8833a", "#2fa878", "#d1495b", "#9a6fd8", "#c2a015", "#28a9c4", "#d569b0")
_MAX_LABEL = 32
# Copying millions of values whole would take longer than all the rest of a figure.
_AT_ONCE = 50_000
# For a low panel. When it aims for fewer, plotly may draw only one, which gives no scale.
FEW_TICKS = 5


def label(text: object, limit: int = _MAX_LABEL) -> str:
    """Users' text, shortened, and made safe from plotly's tags and templates."""
    text = str(text)
    if len(text) > limit:
        text = f"{text[: limit // 2 - 1]}…{text[-limit // 2 :]}"
    return html.escape(text, quote=False).replace("%{", "%&#123;")


def agent_color(code: int) -> str:
    """By its code in the store, so that an agent has one colour everywhere."""
    return COLORS[(code - 1) % len(COLORS)]


def stepped_scale(values: range, palette: Sequence[str]) -> list[list[Any]]:
    """A colour scale with one flat colour for each whole number."""
    return [
        [(place + end) / len(values), palette[value % len(palette)]]
        for place, value in enumerate(values)
        for end in (0, 1)
    ]


def note(text: str) -> dict[str, Any]:
    """An annotation in the middle of a plot that has nothing else to show."""
    place = {"xref": "paper", "yref": "paper", "x": 0.5, "y": 0.5}
    return {"text": text, "showarrow": False, "font": {"size": 13}, **place}


def axis(title: object, **settings: Any) -> dict[str, Any]:
    return {
        "title": {"text": label(title), "standoff": 6},
        "automargin": True,
        "zeroline": False,
        **settings,
    }


def legend(**settings: Any) -> dict[str, Any]:
    """In rows at the figure's top. Tied to the plot, it would cover it once it needs a row less."""
    return {"orientation": "h", "x": 0, "y": 1, "yref": "container", "yanchor": "top", **settings}


def floats(values: Any) -> Array:
    """A numpy or pandas column as floats, with NaN for what is missing or infinite.

    It may share memory with `values`.
    """
    if hasattr(values, "to_numpy"):
        values = values.to_numpy(float, na_value=np.nan)
    values = np.asarray(values, float)
    infinite = np.isinf(values)
    return np.where(infinite, np.nan, values) if infinite.any() else values


def thin(values: Array, limit: int) -> Array:
    """At most about `limit` positions, in order: the ends, and each stretch's lowest and highest."""
    count = len(values)
    if count <= limit:
        return np.arange(count)
    width = -(-count // max(limit // 2 - 1, 1))
    kept, step = [np.array([0, count - 1])], width * max(_AT_ONCE // width, 1)
    for first in range(0, count, step):
        part = values[first : first + step]
        padded = np.full(-(-len(part) // width) * width, np.nan)
        padded[: len(part)] = part
        stretches = padded.reshape(-1, width)
        absent, starts = np.isnan(stretches), first + np.arange(len(stretches)) * width
        kept.append(starts + np.where(absent, np.inf, stretches).argmin(axis=1))
        kept.append(starts + np.where(absent, -np.inf, stretches).argmax(axis=1))
    return np.unique(np.concatenate(kept))


def as_plotly(figure: Figure) -> go.Figure:
    import plotly.graph_objects as go

    return go.Figure(figure["data"], figure["layout"])
