"""One episode's channels, in panels that share a time axis."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from ..model.columns import Array, Dense
from ..tables.steps import within
from ..tables.timeline import Timeline
from .style import COLORS, Figure, Trace, axis, floats, label, thin

# A channel's group, its panel's title, and how many of its channels are shown at first.
_PANELS = {
    "obs": ("observation", 6),
    "action": ("action", 4),
    "probability": ("probability", 8),
    "reward": ("reward", 1),
    "info": ("info", 4),
    "state": ("state", 4),
    "value": ("value", 4),
    "error": ("adv. / TD error", 2),
    "model": ("model", 0),
}
# Where the columns from train batches and from today's policy are drawn.
_JOINS = {
    "now.prob": "probability",
    "now.mean": "model",
    "now.std": "model",
    "now": "value",
    "batch.advantage": "error",
    "batch.td_error": "error",
    "batch": "value",
}
# Their channels have unrelated units, so those this many times smaller get a panel of their own.
_MIXED, _DWARFED = ("obs", "info", "state"), 50
_STEPPED = ("action", "reward")
MAX_AGENTS_SHOWN = 3
_MAX_LANES = 24
_MAX_TRACES = 60
_ROW_PIXELS = 19
_GAP_PIXELS = 16


def group_of(name: str) -> str | None:
    groups = {**{group: group for group in _PANELS}, **_JOINS}
    return next((group for start, group in groups.items() if within(name, start)), None)


def channels(timeline: Timeline) -> dict[str, Dense]:
    """What can be drawn: the numeric columns, and the action probabilities that follow from them."""
    numbers = timeline.numbers()
    found = {name: column for name, column in numbers.items() if group_of(name)}
    logits = [c for name, c in numbers.items() if within(name, "model.action_dist_inputs")]
    action, logp = numbers.get("action"), numbers.get("model.action_logp")
    if logits and action is not None and action.values.dtype.kind in "iu":
        scores = np.column_stack([np.where(c.mask(), c.values, -np.inf) for c in logits])
        with np.errstate(invalid="ignore"):
            odds = np.exp(scores - scores.max(axis=1, keepdims=True))
            chances = (odds / odds.sum(axis=1, keepdims=True)).astype(np.float32)
        for i, column in enumerate(logits):
            found[f"probability[{i}]"] = Dense(chances[:, i], column.mask() & action.mask())
    elif logp is not None:
        discrete = all(
            c.values.dtype.kind in "iub" for n, c in numbers.items() if within(n, "action")
        )
        found["probability.chosen" if discrete else "probability.density"] = Dense(
            np.exp(logp.values), logp.present
        )
    # Today's policy is drawn last, over what was recorded.
    return dict(sorted(found.items(), key=lambda item: within(item[0], "now")))


def default_channels(timeline: Timeline) -> list[str]:
    by_group: dict[str | None, list[str]] = defaultdict(list)
    for name in channels(timeline):
        by_group[group_of(name)].append(name)
    agents = min(len(timeline.agents), MAX_AGENTS_SHOWN) or 1
    return [
        n for group, (_, count) in _PANELS.items() for n in by_group[group][: -(-count // agents)]
    ]


def episode_figure(
    timeline: Timeline,
    names: Sequence[str],
    agents: Sequence[Hashable] | None = None,
    max_points: int = 200_000,
    span: tuple[float, float] = (-np.inf, np.inf),
) -> Figure:
    """Draw the named channels of the named agents between the two times of `span`."""
    available = channels(timeline)
    inside = (timeline.time >= span[0] - 1) & (timeline.time <= span[1] + 1)
    rows_of = {
        a: np.flatnonzero(inside & (timeline.agent == i)) for i, a in enumerate(timeline.agents)
    }
    shown = timeline.agents[:MAX_AGENTS_SHOWN] if agents is None else agents
    series = [
        (name, agent)
        for group in _PANELS
        for agent in shown
        for name in names
        if name in available
        and group_of(name) == group
        and available[name].mask()[rows_of[agent]].any()
    ][:_MAX_TRACES]
    multi_agent = timeline.agents != [None]
    lanes = timeline.agents[:_MAX_LANES] if multi_agent else []
    limit = max_points // max(len(series) + len(lanes), 1)

    panels: dict[str, list[Trace]] = defaultdict(list)
    colors: dict[str, dict[str, int]] = defaultdict(dict)
    for lane, agent in enumerate(lanes):
        times = timeline.time[rows_of[agent]]
        times = times[:: max(-(-len(times) // limit), 1)]
        panels["agents"].append(_lane(times, lane, agent))
    for name, agent in series:
        group, rows, column = str(group_of(name)), rows_of[agent], available[name]
        values = np.where(column.mask()[rows], floats(column.values[rows]), np.nan)
        kept = thin(values, limit)
        title = name if agent is None else f"{agent}: {name}"
        # A probability has one colour, then and now.
        color = colors[group].setdefault(
            title.replace("now.prob", "probability"), len(colors[group])
        )
        trace = _line(title, timeline.time[rows][kept], values[kept], color)
        trace["line"]["shape"] = "hv" if group in _STEPPED else "linear"
        trace["line"]["dash"] = "dot" if within(name, "now") else "solid"
        panels[group].append(trace)
    parted = [(group, part) for group, traces in panels.items() for part in _parts(group, traces)]
    return _stacked(parted, lanes, "env step" if multi_agent else "step")


def pair_figure(
    timelines: Sequence[Timeline], names: Sequence[str], column: str, agent: Hashable, limit: int
) -> Figure:
    """One column of two episodes, over what each has been paid so far. The second lies on top."""
    panels: dict[str, list[Trace]] = {column: [], "return so far": []}
    for number, (timeline, name) in enumerate(zip(timelines, names)):
        if agent not in timeline.agents:
            continue
        rows, numbers = timeline.agent == timeline.agents.index(agent), timeline.numbers()
        lines = {"return so far": np.cumsum(floats(numbers["reward"].values[rows]))}
        if (own := numbers.get(column)) is not None:
            lines[column] = np.where(own.mask()[rows], floats(own.values[rows]), np.nan)
        for panel, values in lines.items():
            kept = thin(values, limit)
            trace = _line(name, timeline.time[rows][kept], values[kept], number)
            trace["line"]["shape"] = "hv" if group_of(panel) in _STEPPED else "linear"
            # Until they part, the two would hide each other.
            trace["line"]["width"] = 1.5 if number else 3
            panels[panel].append(trace | {"showlegend": panel == column})
    return _stacked(list(panels.items()), [], "step" if agent is None else "env step")


def _parts(group: str, traces: list[Trace]) -> list[list[Trace]]:
    if group not in _MIXED:
        return [traces]
    sizes = [np.nanmax(np.abs(trace["y"]), initial=0) for trace in traces]
    dwarfed = [0 < size < max(sizes) / _DWARFED for size in sizes]
    return [
        [trace for trace, small in zip(traces, dwarfed) if small == side]
        for side in dict.fromkeys(dwarfed)
    ]


def _lane(times: Array, lane: int, agent: Hashable) -> Trace:
    return {
        "type": "scatter",
        "mode": "markers",
        "name": label(agent),
        "x": times,
        "y": np.full(len(times), lane, np.uint8),
        "marker": {"symbol": "square", "size": 8, "color": COLORS[lane % len(COLORS)]},
        "showlegend": False,
        "hovertemplate": "decides<extra>%{fullData.name}</extra>",
    }


def _line(title: str, x: Array, y: Array, number: int) -> Trace:
    # A value between two gaps would be invisible as a line.
    dotted = len(x) <= 40 or bool(np.isnan(y).any())
    return {
        "type": "scatter",
        "mode": "lines+markers" if dotted else "lines",
        "name": label(title),
        "x": x,
        "y": y,
        "line": {"color": COLORS[number % len(COLORS)], "width": 1.5},
        "marker": {"size": 4},
        "hovertemplate": "%{y:.5~g}",
    }


def _stacked(panels: list[tuple[str, list[Trace]]], lanes: list[Hashable], clock: str) -> Figure:
    heights = [max(84, _ROW_PIXELS * len(traces) + 12) for _, traces in panels]
    total = sum(heights) + _GAP_PIXELS * max(len(heights) - 1, 0) or 84
    layout: dict[str, Any] = {
        "height": total + 70,
        "margin": {"l": 60, "r": 10, "t": 26, "b": 44},
        "showlegend": True,
        "hovermode": "x",
        "xaxis": axis(clock, anchor=f"y{len(panels)}" if len(panels) > 1 else "y"),
    }
    data, top = [], total
    for number, ((group, traces), height) in enumerate(zip(panels, heights), 1):
        suffix = str(number) if number > 1 else ""
        y_axis = axis(_PANELS.get(group, (group,))[0], fixedrange=True, nticks=4)
        y_axis["domain"] = [(top - height) / total, top / total]
        if group == "agents":
            y_axis.update(
                tickvals=list(range(len(lanes))),
                ticktext=[label(agent) for agent in lanes],
                range=[len(lanes) - 0.5, -0.5],
            )
        layout[f"yaxis{suffix}"] = y_axis
        layout[f"legend{suffix}"] = {"x": 1.01, "y": top / total, "yanchor": "top"}
        data += [{**trace, "yaxis": f"y{suffix}", "legend": f"legend{suffix}"} for trace in traces]
        top -= height + _GAP_PIXELS
    return {"data": data, "layout": layout}
