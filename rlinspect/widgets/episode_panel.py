"""The open episode: its plot, the exact values at the cursor, and its pictures."""

from __future__ import annotations

import itertools
import reprlib
from collections.abc import Hashable
from typing import Any, Literal, TypedDict

import numpy as np

from ..episodes import Episode, Episodes
from ..episodes.predicting import predicted_columns
from ..episodes.timelines import annotated_timeline, has_steps
from ..errors import UnsupportedError
from ..figures.episode import MAX_AGENTS_SHOWN, channels, default_channels, episode_figure
from ..figures.style import Figure, agent_color
from ..model.columns import Column
from ..tables.cells import short_id
from ..tables.pictures import FRAME_SOURCE, picture_sources
from ..workspace import Workspace
from .component import Component, Part
from .payload import MAX_CHOICES, cell_text, figure_payload, shorten
from .pictures import as_url
from .step_values import StepValues, values_payload
from .view import View
from .what_if_panel import WhatIfPanel

_EVERYTHING = (-np.inf, np.inf)
_MAX_POINTS = 5600
_MAX_PREDICTED_STEPS = 5000


class ShownAgent(TypedDict):
    name: str
    color: str
    episode_return: str


class OpenEpisode(TypedDict):
    # Counts the episodes that were opened, so that the browser can tell whose a part is.
    opening: int
    # It is the one that was open, with more steps.
    grown: bool
    id: str
    short_id: str
    facts: list[str]
    first: int
    last: int
    cursor: int
    # Empty for a single agent. `agent_count` has those too that are not listed.
    agents: list[ShownAgent]
    agent_count: int


class EpisodePlot(TypedDict):
    opening: int
    figure: Figure
    # Each column that can be drawn, and whether it is.
    channels: list[tuple[str, bool]]
    agents: list[int]


class Picture(TypedDict):
    opening: int
    time: int
    source: str
    url: str | None
    note: str


class Remark(TypedDict):
    """A crash, or why an episode has no step to show."""

    kind: Literal["error", "notice"]
    headline: str
    detail: str
    # With no step below it, there is room for the detail.
    alone: bool


class EpisodePanel(Component):
    episode = Part[OpenEpisode]()
    remark = Part[Remark]()
    figure = Part[EpisodePlot]()
    values = Part[StepValues]()
    # The names of the images that the steps have.
    pictures = Part[list[str]]()
    picture = Part[Picture]()
    what_if: WhatIfPanel

    def __init__(self, parent: View, workspace: Workspace) -> None:
        super().__init__(parent.widget, f"{parent.path}_panel")
        self._workspace = workspace
        self.what_if = WhatIfPanel(self, parent.dashboard, workspace, self._show_frames)
        self._openings = itertools.count()
        self._episode: Episode | None = None
        # What the user ticked or unticked holds for the next episode too.
        self._ticks: dict[str, bool] = {}
        self._source = FRAME_SOURCE
        self.picture_format = "png"

    def close(self) -> None:
        self._episode = None
        self.what_if.open(None)
        self.episode = self.remark = self.figure = self.values = self.picture = None

    def open(self, episode: Episode, t: int | None = None, agent_id: Hashable = None) -> None:
        if not has_steps(episode):
            self.close()
            self.remark = _crash_remark(episode) or _stepless_remark(episode)
            return
        why_not = self._read(episode)
        timeline, self._span = self._timeline, _EVERYTHING
        self._agents = timeline.agents[:MAX_AGENTS_SHOWN]
        cursor = self._first if t is None else t
        if agent_id is not None and agent_id in timeline.agents:
            row = (timeline.agent == timeline.agents.index(agent_id)) & (timeline.t == t)
            cursor = int(timeline.time[row][0]) if row.any() else self._first
            if agent_id not in self._agents:
                self._agents[-1] = agent_id
        self._time = min(max(cursor, self._first), self._first + len(episode))
        self.what_if.open(episode)
        self._publish(episode, why_not, grown=False)

    def follow(self) -> None:
        """Show the steps that the open episode has gained, if it was running."""
        if self._episode is None or self._episode.status != "running":
            return
        with self._workspace.store.lock:
            held = Episodes(self._workspace.store)
            if self._episode.id not in held:
                return
            episode = held[self._episode.id]
        if (len(episode), episode.status) != (len(self._episode), "running") and has_steps(episode):
            known, why_not = self._timeline.agents, self._read(episode)
            agents = self._timeline.agents
            new = [agent for agent in agents if agent not in known]
            self._agents = [agent for agent in self._agents if agent in agents]
            self._agents += new[: max(MAX_AGENTS_SHOWN - len(self._agents), 0)]
            self.what_if.grow(episode)
            self._publish(episode, why_not, grown=True)

    def on_tick(self, name: str, shown: bool) -> None:
        self._ticks[name] = shown
        self.on_zoom(self._span)

    def on_agent(self, index: int, shown: bool) -> None:
        agent = self._timeline.agents[index]
        self._agents = [a for a in self._agents if a != agent] + [agent] * shown
        self.on_zoom(self._span)

    def on_zoom(self, span: tuple[float, float] = _EVERYTHING) -> None:
        """Draw the plot, spending its points on the times in `span`."""
        timeline, self._span = self._timeline, span
        usual = set(default_channels(timeline))
        ticked = {name: self._ticks.get(name, name in usual) for name in channels(timeline)}
        shown = [name for name, on in ticked.items() if on]
        figure = episode_figure(timeline, shown, self._agents, _MAX_POINTS, span, compact=True)
        whole = (self._first - 0.5, self._first + len(self._episode or ()) + 0.5)
        figure["layout"]["xaxis"]["range"] = span if np.isfinite(span).all() else whole
        offered = {*shown, *itertools.islice(ticked, MAX_CHOICES)}
        self.figure = {
            "opening": self._opening,
            "figure": figure_payload(figure),
            "channels": [(name, on) for name, on in ticked.items() if name in offered],
            "agents": [timeline.agents.index(agent) for agent in self._agents],
        }

    def on_values(self, time: int) -> None:
        self._time = time
        self.values = values_payload(self._timeline, time, self._opening)

    def on_picture(self, time: int, source: str) -> None:
        if not self._sources:
            self.picture = None
            return
        self._source = source if source in self._sources else next(iter(self._sources))
        self._time, pixels = time, self._sources[self._source](time)
        url, note = (
            (None, "none at this step") if pixels is None else as_url(pixels, self.picture_format)
        )
        self.picture = Picture(
            opening=self._opening, time=time, source=self._source, url=url, note=note
        )

    def _read(self, episode: Episode) -> list[str]:
        """Returns what `_predicted` has to say."""
        predicted, why_not = self._predicted(episode)
        self._timeline = annotated_timeline(episode, self._workspace.store, predicted)
        self._episode, self._first, self._opening = episode, episode.t_started, next(self._openings)
        self._sources = picture_sources(self._timeline, episode.frames, self._first)
        return why_not

    def _publish(self, episode: Episode, notes: list[str], *, grown: bool) -> None:
        timeline, records = self._timeline, episode.agents
        facts = [f"{episode.phase}, iteration {episode.iteration}", f"{len(episode):,} steps"]
        facts += [f"return {cell_text(episode.episode_return)}", episode.status]
        self.remark = _crash_remark(episode)
        self.episode = {
            "opening": self._opening,
            "grown": grown,
            "id": episode.id,
            "short_id": short_id(episode.id),
            "facts": facts + ["its start was not kept"] * (not episode.from_start) + notes,
            "first": self._first,
            "last": self._first + len(episode),
            "cursor": self._time,
            "agents": [
                {
                    "name": shorten(str(agent), 40),
                    "color": agent_color(code),
                    "episode_return": cell_text(records[agent].episode_return),
                }
                for agent, code in zip(timeline.agents[:MAX_CHOICES], timeline.codes)
                if agent is not None
            ],
            "agent_count": len(timeline.agents),
        }
        self.pictures = list(self._sources)
        self.on_zoom(self._span)
        self.on_values(self._time)
        self.on_picture(self._time, self._source)

    def _predicted(self, episode: Episode) -> tuple[dict[str, Column], list[str]]:
        """What today's policy says about the episode, or a note on why that is not shown."""
        if (attachment := self._workspace.attachment) is None:
            return {}, []
        connection, found = attachment.connection, dict[str, Column]()
        if len(episode) > _MAX_PREDICTED_STEPS:
            return {}, ["too long to show today's policy: use predict()"]
        try:
            free = connection.gap.run_if_free(
                lambda: found.update(predicted_columns(episode, connection.predict))
            )
        except UnsupportedError:
            return {}, ["today's policy cannot run on it: predict() says why"]
        notes = [] if free else ["pause training to see today's policy"]
        return found, notes

    def _show_frames(self, frames: Any, time: int) -> None:
        """They were drawn after the fact."""
        self._sources = picture_sources(self._timeline, frames, self._first)
        self.pictures = list(self._sources)
        self.on_picture(time, FRAME_SOURCE)


def _crash_remark(episode: Episode) -> Remark | None:
    if (crash := episode.crash) is None:
        return None
    when = f"in the reset of episode {episode.id}"
    if crash.action is not None:
        when = f"at step {episode.t_started + len(episode)}, on the action {reprlib.repr(crash.action)}"
    headline = f"The env raised {when}: {shorten(crash.error.splitlines()[0], 200)}"
    return Remark(
        kind="error",
        headline=headline,
        detail=crash.traceback[-8000:],
        alone=not has_steps(episode),
    )


def _stepless_remark(episode: Episode) -> Remark:
    if episode.missing_steps:
        headline = f"The folder has the summary of episode {episode.id}, but not its steps."
        return Remark(kind="notice", headline=headline, detail="", alone=True)
    shown = {agent: own.observations for agent, own in episode.agents.items()}
    return Remark(
        kind="notice",
        headline=f"Episode {episode.id} has no step. This is what its reset showed.",
        detail=shorten(repr(shown or episode.observations), 3000),
        alone=True,
    )
