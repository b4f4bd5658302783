"""Several numbers over training, one above the other on one axis of iterations."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ..model.recording import Line
from .style import COLORS, FEW_TICKS, Figure, Trace, axis, floats, label, legend, thin

_MAX_POINTS = 6000
_PANEL_PIXELS = 68
# As shares of a panel: the room for its title, and for the findings' marks above them all.
_GAP, _MARKS_ROW = 0.26, 0.2
# As a share of the axis.
_LABELS_APART = 0.6
_ABOVE_LEFT = {
    "showarrow": False,
    "xref": "paper",
    "yref": "paper",
    "xanchor": "left",
    "yanchor": "bottom",
}
_SEVERITY_COLORS = {"error": COLORS[3], "warning": COLORS[5], "note": "#888"}


class Mark(NamedTuple):
    iteration: int
    code: str
    severity: str


def training_figure(
    panels: Mapping[str, Sequence[Line]], marks: Sequence[Mark], chosen: int | None
) -> Figure:
    data: list[Trace] = []
    count, lines = len(panels), [line for own in panels.values() for line in own]
    names = list(dict.fromkeys(line.name for line in lines if line.name))
    layout: dict[str, Any] = {"annotations": [], "shapes": []}
    share = 1 / (count + _MARKS_ROW)
    for place, (title, own) in enumerate(panels.items()):
        y, top = f"y{place + 1}" if place else "y", (count - place) * share
        domain = [top - share, top - _GAP * share]
        layout[f"yaxis{y[1:]}"] = {
            "domain": domain,
            "nticks": FEW_TICKS,
            "exponentformat": "e",
            "zeroline": False,
            "automargin": True,
        }
        heading = {"text": f"<b>{label(title, 70)}</b>", "x": 0, "y": domain[1], "borderpad": 0}
        layout["annotations"].append(heading | _ABOVE_LEFT)
        for line in own:
            color = COLORS[names.index(line.name) % len(COLORS) if line.name else 0]
            listed = bool(line.name) and all(t["legendgroup"] != line.name for t in data)
            trace = _trace(line, title, _MAX_POINTS // len(lines), color)
            data.append(trace | {"yaxis": y, "showlegend": listed, "legendgroup": line.name})
    for mark in marks:
        dashes = {"color": _SEVERITY_COLORS[mark.severity], "dash": "dash", "width": 1.5}
        layout["shapes"].append(
            _upright(mark.iteration, mark.iteration, type="line", line=dashes, opacity=0.55)
        )
    first = min((min(line.x, default=0) for line in lines), default=0)
    last = max((max(line.x, default=0) for line in lines), default=0)
    if marks:
        data.append(_marks_trace(marks, first, last) | {"yaxis": f"y{count + 1}"})
    if chosen is not None:
        band = {"fillcolor": "rgba(59, 130, 214, 0.18)", "line": {"width": 0}, "layer": "below"}
        layout["shapes"].append(_upright(chosen - 0.5, chosen + 0.5, type="rect", **band))
    layout |= {
        "xaxis": axis("iteration", anchor="free", position=0, **({"dtick": 1} if last < 8 else {})),
        f"yaxis{count + 1}": {"domain": [0.999, 1], "range": [0, 1], "visible": False},
        "height": max(count, 2) * _PANEL_PIXELS + 76,
        "meta": {"least": count * 64 + 76},
        "margin": {"l": 50, "r": 32, "t": 26, "b": 40},
        "modebar": {"orientation": "v"},
        "showlegend": True,
        "legend": legend(traceorder="normal"),
        "hovermode": "x",
        "uirevision": "|".join(panels),
    }
    return {"data": data, "layout": layout}


def _trace(line: Line, title: str, points: int, color: str) -> Trace:
    kept = thin(values := floats(line.y), min(max(points, 50), 500))
    return {
        "type": "scatter",
        "mode": "lines+markers" if len(kept) <= 40 else "lines",
        "name": label(line.name),
        "x": floats(line.x)[kept],
        "y": values[kept],
        "line": {"color": color, "width": 1.5},
        "marker": {"size": 4},
        "hovertemplate": f"{label(line.name or title)} %{{y:.6~g}}<extra></extra>",
    }


def _marks_trace(marks: Sequence[Mark], first: float, last: float) -> Trace:
    """One marker for each iteration with findings, in the colour of the worst, which is first."""
    iterations = list(dict.fromkeys(mark.iteration for mark in marks))
    alike = [[mark for mark in marks if mark.iteration == each] for each in iterations]
    colors = [_SEVERITY_COLORS[own[0].severity] for own in alike]
    shares = [(each - first) / max(last - first, 1) for each in iterations]
    # More labels, or nearer ones, would run into each other.
    have_room = len(marks) <= 2 and (len(shares) == 1 or abs(shares[0] - shares[1]) > _LABELS_APART)
    return {
        "type": "scatter",
        "mode": "markers+text" if have_room else "markers",
        # Away from the nearer edge.
        "textposition": ["middle right" if share < 0.5 else "middle left" for share in shares],
        "name": "findings",
        "x": iterations,
        "y": [1] * len(iterations),
        "text": [", ".join(dict.fromkeys(label(mark.code) for mark in own)) for own in alike],
        "marker": {"symbol": "triangle-down", "size": 11, "color": colors},
        "cliponaxis": False,
        "hovertemplate": "%{text}<extra></extra>",
    }


def _upright(x0: float, x1: float, **more: Any) -> dict[str, Any]:
    return {"x0": x0, "x1": x1, "yref": "paper", "y0": 0, "y1": 1, **more}
