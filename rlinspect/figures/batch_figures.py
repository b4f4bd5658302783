"""Figures of train batches."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from ..model.batch import ModuleBatch
from ..model.columns import Dense, is_image_column
from ..tables.batch_table import explained_variance, value_columns
from .style import COLORS, Figure, axis, floats, label, note, thin

_BINS = 40
_MAX_POINTS = 1500


def _figure(data: list[dict[str, Any]], title: str, x: dict[str, Any], y: dict[str, Any]) -> Figure:
    layout = {
        "title": {"text": title, "x": 0, "xref": "paper", "font": {"size": 12}},
        "xaxis": x,
        "yaxis": y,
        "height": 260,
        "margin": {"l": 50, "r": 12, "t": 36, "b": 32},
        "showlegend": False,
        "hovermode": "closest",
        "bargap": 0.05,
        # A zoom lasts from batch to batch, but would show nothing of another column.
        "uirevision": " ".join(each["title"]["text"] for each in (x, y) if "title" in each),
    }
    return {"data": data, "layout": layout}


def _nothing(title: str, why: str) -> Figure:
    figure = _figure([], title, {"visible": False}, {"visible": False})
    figure["layout"]["annotations"] = [note(why)]
    return figure


def distribution_figure(module: ModuleBatch, name: str) -> Figure | None:
    """A histogram of a numeric column over the rows that are steps."""
    column = value_columns(module).get(name)
    if not isinstance(column, Dense):
        return None
    values = floats(column.values[module.is_step & column.mask()]).ravel()
    total, values = len(values), values[~np.isnan(values)]
    if not len(values):
        why = f"All {total:,} values of {label(name)}<br>are NaN or infinite."
        return _nothing("In this batch", why if total else f"No step has a {label(name)}.")
    title = "In this batch" + f", less {total - len(values):,} not finite" * (total > len(values))
    centres, counts = np.unique(values, return_counts=True)
    ticks = {"tickvals": centres.tolist()} if len(centres) <= 5 else {}
    if len(centres) > _BINS or (centres != centres.round()).any():
        counts, edges = np.histogram(values, _BINS)
        centres, ticks = (edges[1:] + edges[:-1]) / 2, {}
    bars = {"type": "bar", "x": centres, "y": counts, "marker": {"color": COLORS[0]}, "name": ""}
    return _figure([bars], title, axis(name, **ticks), axis("count"))


def why_no_distribution(module: ModuleBatch, name: str) -> str:
    """For a column of the batch that has no `distribution_figure`."""
    if name in module.left_out:
        return "was too large to keep"
    column = value_columns(module).get(name)
    if column is not None and is_image_column(column):
        return "holds images"
    return "has no number for each row"


def distribution_or_note(module: ModuleBatch, name: str) -> Figure:
    return distribution_figure(module, name) or _nothing(
        "In this batch",
        f"{label(name)} {why_no_distribution(module, name)},<br>so it has no histogram.",
    )


def history_figure(statistics: pd.DataFrame, name: str) -> Figure:
    """A column's mean by iteration, in bands of one standard deviation and of its extremes."""
    rows = statistics.sort_values("iteration")
    rows = rows.iloc[thin(rows["mean"].to_numpy(float), _MAX_POINTS // 4)]
    x, mean, std, low, high = (
        rows[key].to_numpy(float) for key in ("iteration", "mean", "std", "min", "max")
    )
    if not np.isfinite(mean).any():
        return _nothing("Over training", f"No iteration has a finite mean<br>of {label(name)}.")
    data: list[dict[str, Any]] = [
        {
            "type": "scatter",
            "mode": "lines",
            "name": band,
            "x": np.concatenate([x, x[::-1]]),
            "y": np.concatenate([lower, upper[::-1]]),
            "fill": "toself",
            "fillcolor": f"rgba(59, 130, 214, {opacity})",
            "line": {
                "width": 0 if len(x) > 1 else 3,
                "color": f"rgba(59, 130, 214, {2 * opacity})",
            },
            "hoverinfo": "skip",
        }
        for band, lower, upper, opacity in (
            ("range", low, high, 0.12),
            ("std", mean - std, mean + std, 0.22),
        )
    ]
    mode = "lines+markers" if len(x) < 40 else "lines"
    data.append(
        {
            "type": "scatter",
            "mode": mode,
            "name": "mean",
            "x": x,
            "y": mean,
            "line": {"color": COLORS[0]},
        }
    )
    ticks = {"dtick": 1} if len(x) and np.ptp(x) < 8 else {}
    return _figure(data, "Over training: mean, std, range", axis("iteration", **ticks), axis(name))


def values_figure(module: ModuleBatch) -> Figure | None:
    """Each step's value estimate against its target. `customdata` is the row."""
    score = explained_variance(module)
    if score is None:
        return None
    values, targets = floats(module.numbers("value")), floats(module.numbers("value_targets"))
    rows = np.flatnonzero(module.is_step)
    rows = rows[thin((values - targets)[rows], _MAX_POINTS)]
    finite = targets[rows][~np.isnan(targets[rows])]
    ends = np.array([finite.min(), finite.max()] if len(finite) else [])
    data = [
        {
            "type": "scatter",
            "mode": "lines",
            "name": "perfect",
            "x": ends,
            "y": ends,
            "hoverinfo": "skip",
            "line": {"color": "#888", "width": 1, "dash": "dot"},
        },
        {
            "type": "scatter",
            "mode": "markers",
            "name": "",
            "x": targets[rows],
            "y": values[rows],
            "customdata": rows,
            "marker": {"color": COLORS[0], "size": 4, "opacity": 0.5},
        },
    ]
    return _figure(
        data, label(f"Explained variance {score:.6g}"), axis("value target"), axis("value")
    )
