"""One episode's channels, in panels that share a time axis."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Sequence

import numpy as np

from ..model.columns import Array, Dense
from ..tables.cells import rounded_text
from ..tables.steps import within
from ..tables.timeline import Timeline
from .panels import Panel, key_of, stacked, strip_panel, suits_strip, turns_panel
from .style import COLORS, Figure, Trace, agent_color, floats, label, thin

# The groups of channels in the order of their panels, and how many of each are shown at first.
_PANELS = {
    "obs": 6,
    "action": 4,
    "probability": 8,
    "reward": 1,
    "info": 4,
    "state": 4,
    "value": 4,
    "error": 2,
    "model": 0,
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
MAX_AGENTS_SHOWN = len(COLORS)
# With more agents than this, they share the panels' allowance of channels no further.
_SHARING_AGENTS = 3
_MAX_LANES = 24
_MAX_TRACES = 96
# The times and the values of one channel, for each agent.
_Courses = dict[Hashable, tuple[Array, Array]]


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
        with np.errstate(invalid="ignore", under="ignore"):
            odds = np.exp(scores - scores.max(axis=1, keepdims=True))
            chances = (odds / odds.sum(axis=1, keepdims=True)).astype(np.float32)
        for i, column in enumerate(logits):
            found[f"probability[{i}]"] = Dense(chances[:, i], column.mask() & action.mask())
    elif logp is not None:
        discrete = all(
            c.values.dtype.kind in "iub" for n, c in numbers.items() if within(n, "action")
        )
        with np.errstate(under="ignore"):
            chance = Dense(np.exp(logp.values), logp.present)
        found["probability.chosen" if discrete else "probability.density"] = chance
    # Today's policy is drawn last, over what was recorded.
    return dict(sorted(found.items(), key=lambda item: within(item[0], "now")))


def default_channels(timeline: Timeline) -> list[str]:
    by_group: dict[str | None, list[str]] = defaultdict(list)
    for name in channels(timeline):
        by_group[group_of(name)].append(name)
    agents = min(len(timeline.agents), _SHARING_AGENTS) or 1
    return [n for group, count in _PANELS.items() for n in by_group[group][: -(-count // agents)]]


def episode_figure(
    timeline: Timeline,
    names: Sequence[str],
    agents: Sequence[Hashable] | None = None,
    max_points: int = 200_000,
    span: tuple[float, float] = (-np.inf, np.inf),
    *,
    compact: bool = False,
) -> Figure:
    """Draw the named channels of the named agents between the two times of `span`.

    With `compact`, a discrete action is a strip, and the channels that never change are only listed,
    in the layout's `meta`.
    """
    available = channels(timeline)
    inside = (timeline.time >= span[0] - 1) & (timeline.time <= span[1] + 1)
    places = {agent: place for place, agent in enumerate(timeline.agents)}
    shown = timeline.agents[:MAX_AGENTS_SHOWN] if agents is None else agents
    lanes = list(shown[:_MAX_LANES]) if _take_turns(timeline) else []
    rows_of = {agent: np.flatnonzero(inside & (timeline.agent == places[agent])) for agent in shown}
    ordered = [n for group in _PANELS for n in names if n in available and group_of(n) == group]
    theirs = np.isin(timeline.agent, [places[agent] for agent in shown])
    constants = {n: v for n in ordered if compact and (v := _constant(available[n], theirs))}
    series = [
        (name, agent)
        for name in ordered
        for agent in shown
        if name not in constants and available[name].mask()[rows_of[agent]].any()
    ]
    limit = max_points // max(min(len(series), _MAX_TRACES) + len(lanes), 1)
    colors = {agent: agent_color(timeline.codes[places[agent]]) for agent in shown}

    panels: list[Panel] = []
    if lanes:
        times = [timeline.time[rows_of[agent]] for agent in lanes]
        panels.append(turns_panel(lanes, times, [colors[agent] for agent in lanes], limit))
    drawn: dict[str, _Courses] = defaultdict(dict)
    for name, agent in series[:_MAX_TRACES]:
        rows, column = rows_of[agent], available[name]
        values = np.where(column.mask()[rows], floats(column.values[rows]), np.nan)
        drawn[name][agent] = timeline.time[rows], values
    strips = {
        name: strip_panel(name, by_agent, limit)
        for name, by_agent in drawn.items()
        if compact and group_of(name) == "action" and suits_strip(available[name])
    }
    for group in _PANELS:
        panels += [strip for name, strip in strips.items() if group_of(name) == group]
        own = {
            n: courses for n, courses in drawn.items() if group_of(n) == group and n not in strips
        }
        panels += _line_panels(group, own, colors, limit)
    if not compact and timeline.agents != [None] and panels:
        panels[0].key.extend((label(agent), colors[agent]) for agent in shown)
    figure = stacked(panels, "step" if timeline.agents == [None] else "env step")
    figure["layout"]["meta"] |= {
        "constants": constants,
        "undrawn": max(len(series) - _MAX_TRACES, 0),
    }
    return figure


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
            trace = _line(name, timeline.time[rows][kept], values[kept], COLORS[number])
            trace["line"]["shape"] = "hv" if group_of(panel) in _STEPPED else "linear"
            # Until they part, the two would hide each other.
            trace["line"]["width"] = 1.5 if number else 3
            panels[panel].append(trace)
    keyed = [Panel([(label(title), ""), *key_of(own)], own) for title, own in panels.items()]
    return stacked(keyed, "step" if agent is None else "env step")


def _line_panels(
    group: str, drawn: dict[str, _Courses], colors: dict[Hashable, str], limit: int
) -> list[Panel]:
    lines: dict[str, list[Trace]] = defaultdict(list)
    numbers: dict[str, int] = {}
    for name, by_agent in drawn.items():
        # A probability has one colour, then and now.
        number = numbers.setdefault(name.replace("now.prob", "probability"), len(numbers))
        for agent, (x, y) in by_agent.items():
            kept = thin(y, limit)
            title, color = name, COLORS[number % len(COLORS)]
            if agent is not None:
                title, color = f"{agent}: {name}", colors[agent]
            trace = _line(title, x[kept], y[kept], color)
            trace["line"]["shape"] = "hv" if group in _STEPPED else "linear"
            trace["line"]["dash"] = "dot" if within(name, "now") else "solid"
            lines[name].append(trace)
    if list(colors) == [None]:
        parts = _parts(group, [trace for (trace,) in lines.values()])
        return [Panel(key_of(part), part) for part in parts if part]
    # Where colours stand for agents, each channel needs a panel.
    return [Panel([(label(name), "")], own) for name, own in lines.items()]


def _take_turns(timeline: Timeline) -> bool:
    """Whether there are steps at which some of the agents do not decide."""
    return len(timeline.time) < len(timeline.agents) * len(np.unique(timeline.time))


def _constant(column: Dense, rows: Array) -> tuple[str, str] | None:
    """The one value that a column has in all of these rows, rounded and exactly."""
    values = column.values[rows]
    if len(values) < 2 or not column.mask()[rows].all() or (values != values[0]).any():
        return None
    return rounded_text(values[0]), str(values[0])


def _parts(group: str, traces: list[Trace]) -> list[list[Trace]]:
    if group not in _MIXED:
        return [traces]
    sizes = [np.nanmax(np.abs(trace["y"]), initial=0) for trace in traces]
    dwarfed = [0 < size < max(sizes) / _DWARFED for size in sizes]
    return [
        [trace for trace, small in zip(traces, dwarfed) if small == side]
        for side in dict.fromkeys(dwarfed)
    ]


def _line(title: str, x: Array, y: Array, color: str) -> Trace:
    # A value between two gaps would be invisible as a line.
    dotted = len(x) <= 40 or bool(np.isnan(y).any())
    return {
        "type": "scatter",
        "mode": "lines+markers" if dotted else "lines",
        "name": label(title),
        "x": x,
        "y": y,
        "line": {"color": color, "width": 1.5},
        "marker": {"size": 4},
        "hovertemplate": "%{y:.6~g}",
    }
