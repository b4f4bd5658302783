"""Panels that stand one above another on a time axis, each under a line that names its contents."""

from __future__ import annotations

import html
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..model.columns import Array, Dense
from .style import COLORS, FEW_TICKS, Figure, Trace, axis, label, stepped_scale

# For the values of a discrete action. Among agents the first ones are left to the agents.
_MORE_COLORS = (
    *("#a9b8c9", "#55657a", "#d8c08c", "#8a6d3b", "#b5d3a7", "#55783f"),
    *("#e3b5c4", "#8d4a62", "#c3b5e3", "#5d4b8f", "#9fd5d0", "#2f706a"),
)
_LINES_PIXELS, _LANE_PIXELS, _KEY_PIXELS, _GAP_PIXELS = 40, 14, 14, 6
_KEY_LETTERS, _LANE_LETTER_PIXELS = 100, 7
_SWATCH = "■"
# Outside the dashboard there is room for more.
_ROOMY = 2
_MAX_NUMBERED_STEPS = 24


class Panel(NamedTuple):
    # The words above it, each with its colour or none. They have been through `label`.
    key: list[tuple[str, str]]
    traces: list[Trace]
    # The names of its rows, if it has rows in the place of a scale.
    lanes: Sequence[str] = ()


def key_of(lines: Sequence[Trace]) -> list[tuple[str, str]]:
    return [
        (f"{'┈ ' * (line['line'].get('dash') == 'dot')}{line['name']}", line["line"]["color"])
        for line in lines
    ]


def turns_panel(
    agents: Sequence[Hashable], times: Sequence[Array], colors: Sequence[str], limit: int
) -> Panel:
    traces = [
        {
            "type": "scatter",
            "mode": "markers",
            "name": label(agent),
            "x": (x := own[_evenly(own, limit)]),
            "y": np.full(len(x), lane, np.uint8),
            "marker": {"symbol": "square", "size": 7, "color": color},
            "hovertemplate": "decides<extra>%{fullData.name}</extra>",
        }
        for lane, (agent, own, color) in enumerate(zip(agents, times, colors))
    ]
    return Panel([("who decides", "")], traces, [label(agent, 12) for agent in agents])


def suits_strip(column: Dense) -> bool:
    values = column.values[column.mask()]
    return values.dtype.kind in "iub" and int(values.max()) - int(values.min()) < len(
        _MORE_COLORS
    ) + len(COLORS)


def strip_panel(name: str, by_agent: Mapping[Hashable, tuple[Array, Array]], limit: int) -> Panel:
    """A row of coloured cells for each agent's times and actions."""
    palette = (*COLORS, *_MORE_COLORS) if None in by_agent else (*_MORE_COLORS, *COLORS)
    taken = np.unique(np.concatenate([values for _, values in by_agent.values()]))
    taken = taken[~np.isnan(taken)].astype(int).tolist()
    every = range(taken[0], taken[-1] + 1)
    scale = stepped_scale(every, palette)
    traces = []
    for lane, (agent, (times, values)) in enumerate(by_agent.items()):
        kept = _evenly(times, limit)
        traces.append(
            {
                "type": "heatmap",
                "name": label(name if agent is None else f"{agent}: {name}"),
                # With one more than there are cells, these are the cells' edges.
                "x": np.append(times[kept], times[-1] + 1) - 0.5,
                "y": [lane - 0.45, lane + 0.45],
                "z": values[kept][None],
                "zmin": every[0] - 0.5,
                "zmax": every[-1] + 0.5,
                "colorscale": scale,
                "showscale": False,
                "texttemplate": "%{z}" * (int(times[-1] - times[0]) < _MAX_NUMBERED_STEPS),
                "textfont": {"size": 9},
                "hovertemplate": "%{z}<extra>%{fullData.name}</extra>",
            }
        )
    key = [
        (label(name), ""),
        *((f"{_SWATCH} {value}", palette[value % len(palette)]) for value in taken),
    ]
    return Panel(key, traces, ["" if agent is None else label(agent, 12) for agent in by_agent])


def stacked(panels: Sequence[Panel], clock: str) -> Figure:
    """The layout's `meta` describes the panels, which the dashboard fits to the room that it has."""
    keys = [
        [(_marked(text, color), _letters(text)) for text, color in panel.key] for panel in panels
    ]
    heights = [_LANE_PIXELS * len(panel.lanes) or _LINES_PIXELS for panel in panels]
    lines = [_wrapped(key) for key in keys]
    above = [_KEY_PIXELS * len(own) + _GAP_PIXELS for own in lines]
    described = [
        {"key": key, "height": height, "grows": not panel.lanes}
        for panel, key, height in zip(panels, keys, heights)
    ]
    # plotly would widen the margin by itself, but the keys are wrapped before it does.
    longest = max((len(html.unescape(lane)) for panel in panels for lane in panel.lanes), default=0)
    top = total = sum(heights) + sum(above) or _LINES_PIXELS
    layout: dict[str, Any] = {
        "height": int(total * _ROOMY) + 44,
        "meta": {"panels": described},
        "margin": {"l": max(36, _LANE_LETTER_PIXELS * longest + 8), "r": 26, "t": 4, "b": 36},
        "modebar": {"orientation": "v"},
        "showlegend": False,
        "hovermode": "x",
        "xaxis": axis(clock, anchor=f"y{len(panels)}" if len(panels) > 1 else "y"),
        "annotations": [],
    }
    data = []
    for number, (panel, key, height, gap) in enumerate(zip(panels, lines, heights, above), 1):
        suffix, top = str(number) if number > 1 else "", top - gap
        y_axis = axis(
            "", fixedrange=True, nticks=FEW_TICKS, domain=[(top - height) / total, top / total]
        )
        if count := len(panel.lanes):
            y_axis |= {"tickvals": list(range(count)), "ticktext": list(panel.lanes)}
            y_axis |= {"range": [count - 0.5, -0.5], "showgrid": False, "ticks": ""}
        layout[f"yaxis{suffix}"] = y_axis
        place = {"xref": "paper", "yref": "paper", "x": 0, "y": top / total, "xshift": 8}
        anchors = {"xanchor": "left", "yanchor": "bottom", "align": "left", "borderpad": 0}
        layout["annotations"].append(
            {"text": "<br>".join(key), "showarrow": False, **place, **anchors}
        )
        data += [{**trace, "yaxis": f"y{suffix}"} for trace in panel.traces]
        top -= height
    return {"data": data, "layout": layout}


def _letters(text: str) -> int:
    """A swatch is as wide as two."""
    return len(text) + text.startswith(_SWATCH)


def _marked(text: str, color: str) -> str:
    # A strip's colours are too pale or too dark for the number after the swatch.
    marked, rest = (_SWATCH, text[1:]) if text.startswith(_SWATCH) else (text, "")
    return f'<span style="color:{color}">{marked}</span>{rest}' if color else text


def _wrapped(key: Sequence[tuple[str, int]]) -> list[str]:
    lines, used = [""], 0
    for text, letters in key:
        if used and used + letters > _KEY_LETTERS:
            lines, used = [*lines, ""], 0
        lines[-1] += f"{text}  "
        used += letters + 2
    return lines


def _evenly(times: Array, limit: int) -> slice:
    return slice(None, None, max(-(-len(times) // limit), 1))
