"""The Compare tab: two sets of episodes, and the columns that tell them apart."""

from __future__ import annotations

from typing import Any, NamedTuple, TypedDict

import numpy as np

from ..episodes.sides import DEFAULT_LINES, Sides, actions_and_infos
from ..errors import RLInspectError
from ..figures.style import COLORS, Figure
from ..tables.differences import LAST
from ..tables.episode_set import EpisodeSet
from ..tables.state_map import numeric
from ..workspace import Workspace
from .component import Part
from .frame_table import FrameTable
from .payload import MAX_CHOICES, agent_choices, cell_text, figure_payload, shorten
from .view import Host, View

# Each preset's title, and what to do when one of its sides is empty.
_PRESETS = {
    "extremes": ("Best and worst", "This needs two finished episodes. {advice}"),
    "time": ("Early and late", "This needs two finished episodes. {advice}"),
    "phases": ("Training and evaluation", "This needs both. Run algo.train() and algo.evaluate()."),
    "selection": ("Selected and the rest", "Select some of the episodes in Episodes or States."),
    "filters": ("Two filters", "Give two filters that each match an episode, and press Enter."),
}
_FINISHED = "status in ['terminated', 'truncated']"
_MAX_STEPS = 50_000


class _Choice(NamedTuple):
    one: EpisodeSet
    other: EpisodeSet
    names: tuple[str, str]
    # The Python for each side, with {ins} for the inspector.
    code: tuple[str, str]


class CompareControls(TypedDict):
    presets: list[tuple[str, str]]
    preset: str
    queries: list[str]
    agents: list[tuple[int, str]]
    agent: int
    ready: bool
    new_steps: int
    hint: str
    error: str


class CompareSummary(TypedDict):
    # Each side's name, colour and figures.
    sides: list[tuple[str, str, list[str]]]
    # How many steps a side was cut down to, if one was.
    sample: int | None
    code: str


class ComparePlots(TypedDict):
    trajectories: Figure | None
    distributions: Figure
    across: str
    axes: list[str]


class CompareView(View):
    """The two sides stay as they were chosen until the user updates them."""

    name = "compare"
    title = "Compare"
    controls = Part[CompareControls]()
    summary = Part[CompareSummary]()
    plots = Part[ComparePlots]()
    differences: FrameTable

    def __init__(self, dashboard: Host, workspace: Workspace) -> None:
        super().__init__(dashboard, workspace)
        self._preset, self._queries, self._agent_code = "extremes", ["", ""], 0
        self.differences = FrameTable(self, "differences", self._pick)
        self._choice: _Choice | None = None
        self._error = self._column = ""
        self._across = "t"
        # The store's count of steps and the selection, when the sides were chosen.
        self._steps_then, self._selection_then = -1, workspace.selection

    def refresh(self) -> None:
        moved = self._preset == "selection" and self.workspace.selection is not self._selection_then
        if moved or (self._choice is None and self._steps_then != self.store.recorded_steps):
            self.on_update()
        self._publish_controls()

    def on_preset(self, name: str) -> None:
        self._preset, self._column = name, ""
        self.on_update()

    def on_filters(self, queries: list[str]) -> None:
        self._queries = [query.strip() for query in queries]
        self.on_preset("filters")

    def on_agent(self, code: int) -> None:
        self._agent_code = code
        self.on_update()

    def on_update(self) -> None:
        self._steps_then, self._selection_then = self.store.recorded_steps, self.workspace.selection
        self._choice, self._error = None, ""
        try:
            choice = self._choose()
            if len(choice.one) and len(choice.other):
                sides = self._compare(choice)
                self._choice = choice
                self._show(sides)
        except RLInspectError as error:
            self._error = shorten(str(error), 2000)
        self._publish_controls()

    def on_across(self, name: str) -> None:
        self._across = name
        self._redraw()

    def on_open(self, episode_id: str, agent: int, t: int) -> None:
        self.dashboard.show_step(episode_id, t, self.store.agents.values.get(agent))

    def _pick(self, key: int) -> None:
        self._column = self.differences.frame["column"].iloc[key]
        self._redraw()

    def _choose(self) -> _Choice:
        episodes = EpisodeSet(self.store)
        if self._preset == "selection":
            chosen = self.workspace.selected
            rest = EpisodeSet(self.store, np.setdiff1d(episodes.serials, chosen.serials))
            others = "{ins}.episodes.filter(lambda e: e not in {ins}.selection)"
            return _Choice(chosen, rest, ("selected", "rest"), ("{ins}.selection", others))
        if self._preset == "extremes":
            agent = self.store.agents.values.get(self._agent_code)
            by = "episode_return" if agent is None else f"return.{agent}"
            ranked, more = episodes.ranked(by), f", by={by!r}" * (agent is not None)
            n = _side_size(len(ranked))
            best, worst = ranked.narrowed(slice(n)), ranked.narrowed(slice(None, -n - 1, -1))
            code = f"{{ins}}.episodes.best({n}{more})", f"{{ins}}.episodes.worst({n}{more})"
            return _Choice(best, worst, ("best", "worst"), code)
        if self._preset == "time":
            finished, source = _filtered(episodes, _FINISHED)
            n = _side_size(len(finished))
            code = f"{source}[:{n}]", f"{source}[-{n}:]"
            early, late = finished.narrowed(slice(n)), finished.narrowed(slice(-n, None))
            return _Choice(early, late, ("early", "late"), code)
        queries, names = self._queries, ("A", "B")
        if self._preset == "phases":
            queries, names = ["phase == 'train'", "phase == 'eval'"], ("train", "eval")
        (one, first), (other, second) = (_filtered(episodes, query) for query in queries)
        one = one if any(queries) else one.narrowed(slice(0))
        return _Choice(one, other, names, (first, second))

    def _compare(self, choice: _Choice) -> Sides:
        # Made anew each time: a kept one would hold evicted steps in memory.
        agent = self.store.agents.values.get(self._agent_code)
        one, other = choice.one.sample(), choice.other.sample()
        return Sides(one, other, choice.names, agent=agent, max_steps=_MAX_STEPS)

    def _show(self, sides: Sides) -> None:
        assert self._choice is not None
        frame = sides.differences.iloc[:, :4]
        self.differences.show(frame, gaps=list(frame.columns[1:]))
        ranked = frame["column"].tolist()
        if self._column not in ranked:
            self._column = ranked[0] if ranked else "t"
            self.differences.on_page(0)
        self.differences.select(np.flatnonzero(frame["column"] == self._column).tolist())
        name, agent = (
            self.dashboard.inspector_name(),
            self.store.agents.values.get(self._agent_code),
        )
        one, other = (code.replace("{ins}", name) for code in self._choice.code)
        code = f"{one}.compare({other}, {sides.names!r})"
        rows = [
            [
                f"{row.episodes:,}",
                f"{row.steps:,}",
                f"{len(whole):,}",
                *(_means(row) if len(whole) else []),
            ]
            for row, whole in zip(sides.summary().itertuples(), sides.ranked)
        ]
        self.summary = {
            "sides": list(zip(sides.names, COLORS, rows)),
            "sample": _MAX_STEPS if sides.sampled else None,
            "code": code if agent is None else f"{code}.for_agent({agent!r})",
        }
        self._publish_plots(sides)

    def _redraw(self) -> None:
        """Draw the chosen column, or choose the sides again if eviction has emptied one."""
        choice = self._choice
        if choice is not None and len(choice.one) and len(choice.other):
            self._publish_plots(self._compare(choice))
        else:
            self.on_update()

    def _publish_plots(self, sides: Sides) -> None:
        drawable, column = numeric(sides.kinds), self._column.removeprefix(LAST)
        across = self._across if self._across in drawable else "t"
        shown = dict.fromkeys([self._column, *actions_and_infos(self.differences.frame, 1)])
        held = [name for name in shown if name.removeprefix(LAST) in sides.kinds]
        lines = sides.trajectories(column, across, DEFAULT_LINES) if column in drawable else None
        self.plots = {
            "trajectories": figure_payload(lines),
            "distributions": figure_payload(sides.distributions(held or ["t"])),
            "across": across,
            "axes": list(dict.fromkeys(["t", *drawable]))[:MAX_CHOICES],
        }

    def _publish_controls(self) -> None:
        ready = self._choice is not None
        self.controls = {
            "presets": [(name, title) for name, (title, _) in _PRESETS.items()],
            "preset": self._preset,
            "queries": self._queries,
            "agents": agent_choices(self.store.agents.values),
            "agent": self._agent_code,
            "ready": ready,
            "new_steps": self.store.recorded_steps - self._steps_then if ready else 0,
            "hint": _PRESETS[self._preset][1].format(advice=self.how_to_get_episodes()),
            "error": self._error,
        }


def _means(row: Any) -> list[str]:
    return [cell_text(row.return_mean), cell_text(row.length_mean), f"{row.terminated:.0%}"]


def _side_size(episodes: int) -> int:
    """A tenth of the episodes, but at least ten, as long as the two sides do not overlap."""
    return min(max(episodes // 10, 10), episodes // 2)


def _filtered(episodes: EpisodeSet, query: str) -> tuple[EpisodeSet, str]:
    if not query:
        return episodes, "{ins}.episodes"
    return episodes.matching(query), f"{{ins}}.episodes.filter({query!r})"
