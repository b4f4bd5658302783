"""Two episodes on one cursor: a pair on one seed, or a branch with its parent."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any, TypedDict

import numpy as np

from ..episodes import Episode
from ..episodes.pairs import diverges_at
from ..episodes.timelines import timeline_of
from ..figures.episode import pair_figure
from ..figures.style import COLORS, Figure
from ..tables.cells import rounded_text
from ..tables.pictures import picture_sources
from ..tables.steps import within
from ..tables.timeline import Timeline
from ..workspace import Workspace
from .component import Component, Part
from .payload import MAX_CHOICES, exact_text, figure_payload, shorten
from .pictures import as_url
from .view import Host

_MAX_POINTS = 1400
_DRAWN = ("obs", "action", "reward", "info", "state")


class OpenPair(TypedDict):
    first: int
    last: int
    cursor: int
    # The first step at which their actions differ.
    parts_at: int | None
    # Each side's name, colour and summary.
    sides: list[tuple[str, str, str]]


class PairPlot(TypedDict):
    figure: Figure
    columns: list[str]
    column: str
    agents: list[tuple[int, str]]
    agent: int


class Moment(TypedDict):
    time: int
    # Each side's picture, and what it did at that step, rounded and exactly.
    sides: list[tuple[str | None, str, str]]
    # The Python that draws the frames, while there are none and they can be drawn.
    render: str | None


class _Side:
    def __init__(self, name: str, code: str, episode: Episode, frames: Any) -> None:
        self.name, self.code, self.episode = name, code, episode
        self.timeline, self.end = timeline_of(episode), episode.t_started + len(episode)
        self.show(episode.frames if frames is None else frames)

    def show(self, frames: Any) -> None:
        sources = picture_sources(self.timeline, frames, self.episode.t_started)
        self.frames, self.picture = frames, next(iter(sources.values()), None)

    def did(self, time: int, text: Callable[[Any], str], limit: int) -> str:
        if time >= self.end:
            return "its turn" if self.episode.status == "running" else f"ended at step {self.end}"
        steps = self.episode[max(time - self.episode.t_started, 0)]
        by_agent = steps if self.episode.agents else {"action": steps}
        actions = ", ".join(f"{name} {text(step.action)}" for name, step in by_agent.items())
        paid = self.episode.rewards[max(time - self.episode.t_started, 0)]
        return shorten(f"{actions}; reward {text(paid)}", limit)


class PairPanel(Component):
    pair = Part[OpenPair]()
    plot = Part[PairPlot]()
    moment = Part[Moment]()

    def __init__(self, parent: Component, dashboard: Host, workspace: Workspace) -> None:
        super().__init__(parent.widget, f"{parent.path}_pair")
        self._dashboard, self._what_if = dashboard, workspace.what_if
        self._sides: list[_Side] = []
        self._column, self._agent = "", 0
        # Of a branch that is being played: the step that its env is at, and its picture there.
        self._latest: tuple[int, Any] | None = None

    def close(self) -> None:
        self._sides = []
        self.pair = self.plot = self.moment = None

    def open(
        self,
        sides: list[tuple[str, str, Episode]],
        cursor: int | None = None,
        *,
        frames: Any = None,
        latest: tuple[int, Any] | None = None,
    ) -> None:
        """Each side has a name and the Python that gives it. `frames` are the first one's.

        A branch from step 0 is left out until its first action, since it has no step before that.
        """
        kept = {side.episode.id: side.frames for side in self._sides[:1]}
        frames = kept.get(sides[0][2].id) if frames is None else frames
        self._sides = [_Side(*side, own) for side, own in zip(sides, (frames, None))]
        self._latest = latest
        one, other = sides[0][2], sides[-1][2]
        first, parts_at = one.t_started, diverges_at(one, other)
        self.pair = {
            "first": first,
            "last": max(side.end for side in self._sides),
            "cursor": first if cursor is None else cursor,
            "parts_at": parts_at,
            "sides": [
                (shorten(side.name, 40), color, _summary(side.episode))
                for side, color in zip(self._sides, COLORS)
            ],
        }
        self._parts_at = parts_at
        self._publish_plot()
        self.on_moment(first if cursor is None else cursor)

    def on_column(self, name: str) -> None:
        self._column = name
        self._publish_plot()

    def on_agent(self, index: int) -> None:
        self._agent = index
        self._publish_plot()

    def on_moment(self, time: int) -> None:
        if not self._sides:
            return
        pictures = [side.picture and side.picture(time) for side in self._sides]
        if self._latest is not None and time == self._latest[0]:
            pictures[-1] = self._latest[1]
        lacking = [side.code for side in self._sides if side.frames is None]
        name = self._dashboard.inspector_name()
        self.moment = {
            "time": time,
            "sides": [
                (
                    None if picture is None else as_url(picture)[0],
                    side.did(time, rounded_text, 120),
                    side.did(time, exact_text, 1500),
                )
                for side, picture in zip(self._sides, pictures)
            ],
            "render": "\n".join(f"{name}.render({code})" for code in lacking) or None
            if self._what_if.has_env
            else None,
        }

    def on_render(self, time: int) -> None:
        sides = self._sides

        def render() -> None:
            for side in sides:
                side.show(self._what_if.render(side.episode))
            self.on_moment(time)

        self._dashboard.in_gap("render two episodes", render)

    def _publish_plot(self) -> None:
        timelines = [side.timeline for side in self._sides]
        agents: list[Hashable] = timelines[0].agents[:MAX_CHOICES]
        columns = [n for n in timelines[0].numbers() if any(within(n, group) for group in _DRAWN)]
        self._agent = min(self._agent, len(agents) - 1)
        column = self._column if self._column in columns else _most_unlike(timelines, columns)
        names = [side.name for side in self._sides]
        figure = pair_figure(timelines, names, column, agents[self._agent], _MAX_POINTS)
        figure["layout"]["xaxis"]["fixedrange"] = True
        if self._parts_at is not None:
            at = {"x0": self._parts_at, "x1": self._parts_at, "y0": 0, "y1": 1, "yref": "paper"}
            line = {"color": "grey", "dash": "dot", "width": 1}
            figure["layout"]["shapes"] = [{"type": "line", "line": line, **at}]
        self.plot = {
            "figure": figure_payload(figure),
            "columns": columns[:MAX_CHOICES],
            "column": column,
            "agents": [(i, shorten(str(a), 40)) for i, a in enumerate(agents) if a is not None],
            "agent": self._agent,
        }


def _most_unlike(timelines: list[Timeline], columns: list[str]) -> str:
    """The observation whose two courses lie furthest apart for its size, or else the first column."""
    one, other = timelines[0].numbers(), timelines[-1].numbers()
    count = min(len(timeline.time) for timeline in timelines)

    def apart(name: str) -> float:
        if name not in other or not count:
            return 0.0
        a, b = (np.nan_to_num(own[name].values[:count].astype(float)) for own in (one, other))
        return float(np.abs(a - b).mean() / (np.ptp(np.append(a, b)) or 1))

    return max((n for n in columns if within(n, "obs")), key=apart, default=columns[0])


def _summary(episode: Episode) -> str:
    ending = "the env raised" if episode.crash else episode.status
    return f"return {episode.episode_return:.6g}, {len(episode):,} steps, {ending}"
