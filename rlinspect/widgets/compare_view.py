"""The Compare tab: two sets of episodes, and the columns that tell them apart."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ..episodes import Episodes
from ..episodes.comparison import DEFAULT_LINES, Comparison, actions_and_infos
from ..errors import RLInspectError
from ..figures.style import COLORS
from ..store.index import is_ranked
from ..tables.differences import LAST
from ..tables.state_map import numeric
from ..tables.step_columns import step_count
from ..workspace import Workspace
from .payload import MAX_CHOICES, agent_choices, cell_text, figure_payload, shorten
from .table import FrameTable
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


class _Sides(NamedTuple):
    one: Episodes
    other: Episodes
    names: tuple[str, str]
    # The Python for each side, with {ins} for the inspector.
    code: tuple[str, str]


class CompareView(View):
    """The two sides stay as they were chosen until the user updates them."""

    name = "compare"
    title = "Compare"
    parts = ("controls", "summary", "table", "plots")

    def __init__(self, dashboard: Host, workspace: Workspace) -> None:
        super().__init__(dashboard, workspace)
        self._preset, self._queries, self._agent_code = "extremes", ["", ""], 0
        self._table = FrameTable()
        self._sides: _Sides | None = None
        self._error = self._column = ""
        self._across = "t"
        # The store's count of steps and the selection, when the sides were chosen.
        self._steps_then, self._selection_then = -1, workspace.selection

    def refresh(self) -> None:
        moved = self._preset == "selection" and self.workspace.selection is not self._selection_then
        if moved or (self._sides is None and self._steps_then != self.store.recorded_steps):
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
        self._sides, self._error = None, ""
        try:
            sides = self._choose()
            if len(sides.one) and len(sides.other):
                comparison = self._compare(sides)
                self._sides = sides
                self._show(comparison)
        except RLInspectError as error:
            self._error = shorten(str(error), 2000)
        self._publish_controls()

    def on_table(self, request: str, **arguments: Any) -> None:
        if request == "pick":
            self._column = self._table.frame["column"].iloc[arguments["key"]]
            self._redraw()
        else:
            self._table.handle(request, arguments)
        self._publish_table()

    def on_across(self, name: str) -> None:
        self._across = name
        self._redraw()

    def on_open(self, episode_id: str, agent: int, t: int) -> None:
        self.dashboard.show_step(episode_id, t, self.store.agents.values.get(agent))

    def _choose(self) -> _Sides:
        episodes = Episodes(self.store)
        if self._preset == "selection":
            chosen = self.workspace.selection
            rest = Episodes(self.store, np.setdiff1d(episodes._held(), chosen._held()))
            others = "{ins}.episodes.filter(lambda e: e not in {ins}.selection)"
            return _Sides(chosen, rest, ("selected", "rest"), ("{ins}.selection", others))
        if self._preset == "extremes":
            with self.store.lock:
                n = _side_size(int(is_ranked(self.store.episodes).sum()))
            code = f"{{ins}}.episodes.best({n})", f"{{ins}}.episodes.worst({n})"
            return _Sides(episodes.best(n), episodes.worst(n), ("best", "worst"), code)
        if self._preset == "time":
            finished, source = _filtered(episodes, _FINISHED)
            n = _side_size(len(finished))
            code = f"{source}[:{n}]", f"{source}[-{n}:]"
            return _Sides(finished[:n], finished[-n:], ("early", "late"), code)
        queries, names = self._queries, ("A", "B")
        if self._preset == "phases":
            queries, names = ["phase == 'train'", "phase == 'eval'"], ("train", "eval")
        (one, first), (other, second) = (_filtered(episodes, query) for query in queries)
        return _Sides(one if any(queries) else one[:0], other, names, (first, second))

    def _compare(self, sides: _Sides) -> Comparison:
        # Made anew each time: a kept one would hold evicted steps in memory.
        agent = self.store.agents.values.get(self._agent_code)
        one, other = sides.one._snapshot(), sides.other._snapshot()
        return Comparison(one, other, sides.names, agent=agent, max_steps=_MAX_STEPS)

    def _show(self, comparison: Comparison) -> None:
        assert self._sides is not None
        self._table.show(comparison.differences.iloc[:, :4].round({"difference": 4}))
        ranked = self._table.frame["column"].tolist()
        if self._column not in ranked:
            self._column, self._table.start = ranked[0] if ranked else "t", 0
        name, agent = (
            self.dashboard.inspector_name(),
            self.store.agents.values.get(self._agent_code),
        )
        one, other = (code.replace("{ins}", name) for code in self._sides.code)
        code = f"{one}.compare({other}, {comparison.names!r})"
        rows = [
            [
                f"{row.episodes:,}",
                f"{row.steps:,}",
                f"{len(whole):,}",
                *(_means(row) if len(whole) else []),
            ]
            for row, whole in zip(comparison.summary().itertuples(), comparison._ranked)
        ]
        sampled = any(step_count(side) > _MAX_STEPS for side in comparison._sides)
        self.publish(
            "summary",
            {
                "sides": list(zip(comparison.names, COLORS, rows)),
                "sample": _MAX_STEPS if sampled else None,
                "code": code if agent is None else f"{code}.for_agent({agent!r})",
            },
        )
        self._publish_table()
        self._publish_plots(comparison)

    def _redraw(self) -> None:
        """Draw the chosen column, or choose the sides again if eviction has emptied one."""
        sides = self._sides
        if sides is not None and len(sides.one) and len(sides.other):
            self._publish_plots(self._compare(sides))
        else:
            self.on_update()

    def _publish_plots(self, comparison: Comparison) -> None:
        drawable, column = numeric(comparison._kinds), self._column.removeprefix(LAST)
        across = self._across if self._across in drawable else "t"
        shown = dict.fromkeys([self._column, *actions_and_infos(self._table.frame, 1)])
        held = [name for name in shown if name.removeprefix(LAST) in comparison._kinds]
        lines = (
            comparison._trajectories(column, across, DEFAULT_LINES) if column in drawable else None
        )
        self.publish(
            "plots",
            {
                "trajectories": figure_payload(lines),
                "distributions": figure_payload(comparison._distributions(held or ["t"])),
                "across": across,
                "axes": list(dict.fromkeys(["t", *drawable]))[:MAX_CHOICES],
            },
        )

    def _publish_table(self) -> None:
        frame = self._table.frame
        selected = np.flatnonzero(frame["column"] == self._column).tolist()
        self.publish("table", self._table.page(selected=selected, gaps=list(frame.columns[1:])))

    def _publish_controls(self) -> None:
        ready = self._sides is not None
        self.publish(
            "controls",
            {
                "presets": [[name, title] for name, (title, _) in _PRESETS.items()],
                "preset": self._preset,
                "queries": self._queries,
                "agents": agent_choices(self.store.agents.values),
                "agent": self._agent_code,
                "ready": ready,
                "new_steps": self.store.recorded_steps - self._steps_then if ready else 0,
                "hint": _PRESETS[self._preset][1].format(advice=self.how_to_get_episodes()),
                "error": self._error,
            },
        )


def _means(row: Any) -> list[str]:
    return [cell_text(row.return_mean), f"{row.length_mean:,.1f}", f"{row.terminated:.0%}"]


def _side_size(episodes: int) -> int:
    """A tenth of the episodes, but at least ten, as long as the two sides do not overlap."""
    return min(max(episodes // 10, 10), episodes // 2)


def _filtered(episodes: Episodes, query: str) -> tuple[Episodes, str]:
    if not query:
        return episodes, "{ins}.episodes"
    return episodes._query(query), f"{{ins}}.episodes.filter({query!r})"
