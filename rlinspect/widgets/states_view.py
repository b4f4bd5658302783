"""The States tab: a map of the steps over two columns."""

from __future__ import annotations

import math
from collections.abc import Hashable
from typing import Any, Literal, TypedDict

import numpy as np

from ..errors import ArgumentError
from ..figures.states import map_figure
from ..figures.style import Figure
from ..tables.episode_set import EpisodeSet
from ..tables.live_map import LiveMap
from ..tables.state_map import BATCH_COLORS, Bins, StateMap, color_names, numeric, passing_through
from ..tables.step_columns import Kind, column_kinds, decisions_of, step_count
from ..tables.steps import within
from ..workspace import Workspace
from .component import Part
from .payload import MAX_CHOICES, agent_choices, figure_payload
from .view import Host, View

# The first two columns in this order make the first map.
_AXIS_GROUPS = ("state", "obs", "info", "action", "t", "reward", "next_obs")
# A new batch changes the values of old steps. Beyond this many, reading them all waits for a click.
_MAX_STEPS_REREAD = 200_000


class MapControls(TypedDict):
    x: str
    y: str
    color: str
    axes: list[str]
    colors: list[str]
    agents: list[tuple[int, str]]
    agent: int
    # The first and the last iteration that is held.
    limits: tuple[int, int]
    last: int
    span: int


class ShownMap(TypedDict):
    figure: Figure
    steps: int
    finals: int
    valued: int
    outside: int
    lacking: int
    behind: bool
    code: str


class Box(TypedDict):
    x: tuple[float, float]
    y: tuple[float, float]
    episodes: int
    code: str


class StatesView(View):
    """The grid stays put while training goes on. Steps that fall off it are counted."""

    name = "states"
    title = "States"
    controls = Part[MapControls]()
    map = Part[ShownMap]()
    box = Part[Box]()
    empty = Part[str]()

    def __init__(self, dashboard: Host, workspace: Workspace) -> None:
        super().__init__(dashboard, workspace)
        self._kinds: dict[str, Kind] = {}
        self._chosen = {"x": "", "y": "", "color": "visits"}
        self._agent_code = 0
        # The map shows `span` iterations up to `last`, or all if `span` is 0.
        self._span = self._last = 0
        self._map: LiveMap | None = None
        self._batches_read = 0
        self._box: Box | None = None
        self._boxed: EpisodeSet | None = None

    def refresh(self) -> None:
        if self._map is None:
            self._redraw(None)
        elif self._is_behind() and self.store.recorded_steps < _MAX_STEPS_REREAD:
            self._redraw(self._map.grid.bins)
        else:
            self._map.catch_up()
        self._publish()

    def on_choose(self, role: Literal["x", "y", "color"], name: str) -> None:
        self._chosen[role] = name
        if role == "color":
            self.on_update()
        else:
            self._box = None
            self.on_fit()

    def on_agent(self, code: int) -> None:
        self._agent_code, self._box = code, None
        self.on_fit()

    def on_iterations(self, last: int, span: int) -> None:
        self._last, self._span = last, span
        self.on_update()

    def on_update(self) -> None:
        self._redraw(self._map.grid.bins if self._map else None)
        self._publish()

    def on_fit(self) -> None:
        self._redraw(None)
        self._publish()

    def on_zoom(self, x: list[float], y: list[float]) -> None:
        """Lay a finer grid over the part in view."""
        assert self._map is not None
        grid = self._map.grid
        across, up = (
            Bins.between(
                min(ends), max(ends), whole=old.whole or self._kinds[name].holds == "whole"
            )
            for ends, old, name in zip((x, y), grid.bins, (grid.x, grid.y))
        )
        self._redraw((across, up))
        self._publish()

    def on_box(self, x: list[Any], y: list[Any], dragged: bool = False) -> None:
        assert self._map is not None
        grid, sides = self._map.grid, []
        for ends, bins in zip((x, y), grid.bins):
            if None in ends:
                raise ArgumentError("A box needs a number in each of its four fields.")
            low, high = sorted(ends)
            sides.append(_tidied(low, high, bins) if dragged else (low, high))
        # With one column on both axes, the box's width is what counts.
        box, scope = {grid.x: sides[0]}, self._scope()
        box.setdefault(grid.y, sides[1])
        serials = passing_through(EpisodeSet(self.store).parts(), box, **scope)
        self._boxed = EpisodeSet(self.store, serials)
        self.workspace.select(self._boxed)
        name = self.dashboard.inspector_name()
        code = f"{name}.selection = {name}.episodes.passing_through({box!r}{_keywords(scope)})"
        self._box = {"x": sides[0], "y": sides[1], "episodes": len(serials), "code": code}
        self._publish()

    def on_show(self, view: str) -> None:
        if view == "compare":
            self.dashboard.compare_selection()
        else:
            self.dashboard.show(view)

    def _scope(self) -> dict[str, Any]:
        first = max(self._last - self._span + 1, 0)
        iteration = self._last if first == self._last else (first, self._last)
        agent: Hashable = self.store.agents.values.get(self._agent_code)
        return {"iteration": iteration if self._span else None, "agent": agent}

    def _is_behind(self) -> bool:
        from_batches = self._chosen["color"] in BATCH_COLORS
        return from_batches and self._batches_read != self.store.batches.added

    def _redraw(self, bins: tuple[Bins, Bins] | None) -> None:
        """Count all steps again, on the given grid or on one that fits them."""
        chosen, scope = self._chosen, self._scope()
        if bins is None:
            decided = decisions_of(EpisodeSet(self.store).sample(), agent=scope["agent"])
            if self._map is None and not step_count(decided):
                return
            self._kinds.update(column_kinds(decided))
            axes = self._axes()
            chosen["x"], chosen["y"] = chosen["x"] or axes[0], chosen["y"] or axes[:2][-1]
            bins = StateMap.fitted(decided, self._kinds, chosen["x"], chosen["y"], chosen["color"])
        self._batches_read = self.store.batches.added
        columns = chosen["x"], chosen["y"], chosen["color"]
        self._map = LiveMap(self.store, columns, bins, self._kinds, **scope)

    def _axes(self) -> list[str]:
        names = numeric(self._kinds)
        ordered = [name for group in _AXIS_GROUPS for name in names if within(name, group)]
        return sorted(ordered, key=lambda name: "action_mask" in name)

    def _publish(self) -> None:
        if self._map is None:
            self.empty = f"No steps yet. {self.how_to_get_episodes()}"
            return
        grid = self._map.grid
        with self.store.lock:
            iterations = self.store.segments["iteration"]
            first, last = (iterations.min(), iterations.max()) if len(iterations) else (0, 0)
        self.controls = {
            "x": self._chosen["x"],
            "y": self._chosen["y"],
            "color": self._chosen["color"],
            "axes": self._axes()[:MAX_CHOICES],
            "colors": color_names(self._kinds)[:MAX_CHOICES],
            "agents": agent_choices(self.store.agents.values),
            "agent": self._agent_code,
            "limits": (int(first), int(last)),
            "last": self._last if self._span else int(last),
            "span": self._span,
        }
        options = _keywords({"color": grid.color, **self._scope()})
        call = f"episodes.plot_states({grid.x!r}, {grid.y!r}{options})"
        self.map = {
            "figure": figure_payload(map_figure(grid)),
            "steps": grid.steps,
            "finals": grid.finals,
            "valued": grid.valued_steps,
            "outside": grid.outside,
            "lacking": grid.lacking,
            "behind": self._is_behind(),
            "code": f"{self.dashboard.inspector_name()}.{call}",
        }
        self.box = self._box if self.workspace.selected is self._boxed else None


def _tidied(low: float, high: float, bins: Bins) -> tuple[float, float]:
    """The cells that a click or a drag touches, as a user would type their range."""
    first, last = bins.cell_of(np.array([low, high])).tolist()
    low, high = bins.low + first * bins.width, bins.low + (last + 1) * bins.width
    if bins.whole:
        return round(low + 0.5), round(high - 0.5)
    # Rounded outwards, so that the steps on the map's edge stay inside.
    digits = 2 - math.floor(math.log10(bins.width))
    return round(low - 10.0**-digits / 2, digits), round(high + 10.0**-digits / 2, digits)


def _keywords(options: dict[str, Any]) -> str:
    return "".join(f", {name}={value!r}" for name, value in options.items() if value is not None)
