"""The Episodes tab: the overview plot, the table, the open episode and the export bar."""

from __future__ import annotations

from collections.abc import Hashable
from typing import TypedDict

import numpy as np
import pandas as pd

from ..episodes import Episodes
from ..errors import RLInspectError
from ..figures.overview import endings_of, in_traces, overview_figure, series_of, time_axis
from ..figures.style import Figure, floats
from ..model.columns import Array
from ..store.index import has_trials
from ..tables.aggregates import AGGREGATE, aggregate_names, figures_in
from ..tables.episode_set import EpisodeSet
from ..tables.summary import BASE_COLUMNS, require_names, summary_column, summary_names, trial_names
from ..workspace import Workspace
from .component import Part
from .episode_panel import EpisodePanel
from .export_bar import ExportBar, Exporter
from .payload import MAX_CHOICES, TypedArray, cell_text, figure_payload, shorten
from .table import PAGE_ROWS, PickMode, Table, TablePage
from .view import Host, View

_FIRST_COLUMNS = ("episode_id", "episode_return", "length", "iteration", "phase", "status")
_MAX_MARKS = 600
_MAX_FIGURES = 6


class Overview(TypedDict):
    figure: Figure
    metric: str
    metrics: list[str]
    # What to show in the place of everything, while there is no episode.
    empty: str | None


class SelectionMarks(TypedDict):
    x: TypedArray
    y: TypedArray


class Trial(TypedDict):
    id: str
    name: str
    hyperparameters: str


class Trials(TypedDict):
    trials: list[Trial]
    # The id of the one that the filter names, or nothing.
    chosen: str


class EpisodesView(View):
    name = "episodes"
    title = "Episodes"
    overview = Part[Overview]()
    marks = Part[SelectionMarks]()
    table = Part[TablePage]()
    # How many new episodes a sorted table has yet to take in.
    waiting = Part[int]()
    export = Part[ExportBar]()
    trials = Part[Trials]()
    panel: EpisodePanel

    def __init__(self, dashboard: Host, workspace: Workspace) -> None:
        super().__init__(dashboard, workspace)
        self._table = Table()
        self._metric = "episode_return"
        # The figures that the user has named, such as `sum.info.cost`, which the table shows too.
        self._figures: list[str] = []
        self.panel = EpisodePanel(self, workspace)
        self._exporter = Exporter(dashboard, workspace)
        self._anchor: int | None = None
        self._selecting = False
        # Those that pass the filter, and the table's list of them, which may lag behind.
        self._matching = self._listed = EpisodeSet(self.store)
        self._top: int | None = None
        workspace.on_select.append(self._follow_selection)
        self._follow_selection()

    def refresh(self) -> None:
        with self.store.lock:
            self._matching = self._filtered()
            if self._table.sort is None or self._table.error or len(self._listed) < PAGE_ROWS:
                self._relist()
            self._keep_top_row()
        self._publish_overview()
        self._publish_selection()
        self.panel.follow()

    def go_to(self, episode_id: str, t: int, agent_id: Hashable) -> None:
        found = self.workspace.with_id(episode_id)
        self._select(found.serials)
        self._reveal(int(found.serials[0]))
        self.panel.open(Episodes(found)[0], t, agent_id)

    def marks_of(self, episodes: EpisodeSet, metric: str) -> SelectionMarks:
        with self.store.lock:
            return figure_payload({"x": self._times(episodes), "y": _values(episodes, metric)})

    def rows_of(self, shown: EpisodeSet, total: int | None = None) -> TablePage:
        with self.store.lock:
            # All episodes with a column may have been evicted.
            known = aggregate_names(self.store) if self._figures else []
            keys, page = shown.serials, shown.summary([n for n in self._figures if n in known])
            selected = keys[np.isin(keys, self.workspace.selected.serials)].tolist()
            if "trial" in page:
                page["trial"] = page["trial"].replace(trial_names(self.store))
        extra = [name for name in page if name not in BASE_COLUMNS]
        order = [*_FIRST_COLUMNS, *filter(AGGREGATE.match, extra), *extra, *BASE_COLUMNS]
        page = page[list(dict.fromkeys(order))]
        total = len(keys) if total is None else total
        return self._table.payload(page, keys.tolist(), total, selected=selected, gaps=extra)

    def on_metric(self, name: str) -> None:
        self._note_figures([name := name.strip() or "episode_return"])
        self._metric = name
        self._publish_overview()
        self._publish_selection()

    def on_filter(self, query: str) -> None:
        self._table.query, self._table.start = query.strip(), 0
        self._matching = self._filtered()
        if not self._table.error:
            with self.store.lock:
                self._note_figures(figures_in(self.store, query))
        self._relist()
        self._publish_overview()
        self._publish_table()

    def on_sort(self, column: str) -> None:
        self._note_figures([column])
        self._table.cycle_sort(column)
        self.on_relist()

    def on_relist(self) -> None:
        self._relist()
        self._publish_table()

    def on_page(self, page: int) -> None:
        self._table.turn_to(page)
        self._publish_table()

    def on_pick(self, key: int, mode: PickMode = "only", reveal: bool = False) -> None:
        picked, current = np.array([key]), self.workspace.selected.serials
        if reveal:
            self._reveal(key)
        if mode == "range" and self._anchor is not None:
            listed = self._listed.serials
            ends = np.flatnonzero((listed == key) | (listed == self._anchor))
            picked = listed[ends[0] : ends[-1] + 1] if len(ends) else picked
        elif mode == "toggle":
            picked = current[current != key] if key in current else np.append(current, key)
        if mode != "range":
            self._anchor = key
        self._select(picked)
        if key in picked:
            self._open(key)

    def on_box(self, x: list[float], y: list[float], traces: list[str]) -> None:
        """Select the episodes in the box, thinned ones too, of the `traces` that the legend shows."""
        with self.store.lock:
            serials, values = self._matching.serials, _values(self._matching, self._metric)
            times = self._times(self._matching)
            inside = in_traces(*self._kinds(self._matching), traces)
        inside &= (times >= min(x)) & (times <= max(x)) & (values >= min(y)) & (values <= max(y))
        self.workspace.select(EpisodeSet(self.store, serials[inside]))

    def on_select_all(self) -> None:
        self._relist()
        self._select(self._listed.serials)

    def on_clear(self) -> None:
        self.workspace.select(self.workspace.selected.narrowed(slice(0)))

    def on_pin(self, pinned: bool) -> None:
        selection = self.workspace.selection
        (selection.pin if pinned else selection.unpin)()
        self._publish_table()

    def on_trial(self, trial: str) -> None:
        self.on_filter(_only(trial) if trial else "")

    def on_export_kind(self, kind: str) -> None:
        self._exporter.kind = kind
        self.export = self._exporter.payload()

    def on_export(self, name: str, typed: bool = False) -> None:
        try:
            self._exporter.export(name.strip(), typed=typed)
        finally:
            # A name that was suggested may have been taken since. A refusal then comes with another.
            self.export = self._exporter.payload()

    def _note_figures(self, names: list[str]) -> None:
        with self.store.lock:
            require_names(self.store, names)
        figures = filter(AGGREGATE.match, [*self._figures, *names])
        self._figures = list(dict.fromkeys(figures))[-_MAX_FIGURES:]

    def _filtered(self) -> EpisodeSet:
        episodes, table = EpisodeSet(self.store), self._table
        table.error = ""
        try:
            return episodes.matching(table.query) if table.query else episodes
        except RLInspectError as error:
            table.error = str(error)
            return episodes.narrowed(slice(0))

    def _relist(self) -> None:
        with self.store.lock:
            listed, sort = self._matching, self._table.sort
            self._listed = (
                listed if sort is None else listed.narrowed(self._table.order(listed.column(sort)))
            )

    def _keep_top_row(self) -> None:
        """Evictions shorten the list, so the page is found again by its first row."""
        listed = self._listed.serials
        if self._top is not None and self._table.start:
            if self._table.sort is None:
                self._table.start = int(np.searchsorted(listed, self._top))
            elif len(found := np.flatnonzero(listed == self._top)):
                self._table.start = int(found[0])

    def _reveal(self, serial: int) -> None:
        self._matching = self._filtered()
        if serial not in self._listed.serials:
            self._relist()
        if len(found := np.flatnonzero(self._listed.serials == serial)):
            self._table.turn_to(int(found[0]) // PAGE_ROWS)
            self._top = None

    def _select(self, serials: Array) -> None:
        self._selecting = True
        try:
            self.workspace.select(EpisodeSet(self.store, serials))
        finally:
            self._selecting = False

    def _follow_selection(self) -> None:
        with self.dashboard.acting():
            serials = self.workspace.selected.serials
            if not self._selecting and len(serials):
                self._anchor = int(serials[0])
                self._reveal(self._anchor)
                self._open(self._anchor)
                focus, self.workspace.focus = self.workspace.focus, None
                if focus is not None and focus.episode_id in self.workspace.selection:
                    self.go_to(*focus)
            elif not len(serials):
                self.panel.close()
            self._exporter.code = ""
            self._publish_selection()

    def _open(self, serial: int) -> None:
        for episode in Episodes(EpisodeSet(self.store, np.array([serial]))):
            self.panel.open(episode)

    def _times(self, episodes: EpisodeSet) -> Array:
        return time_axis(self.store.episodes["last_iteration"][episodes.places], episodes.serials)

    def _kinds(self, episodes: EpisodeSet) -> tuple[pd.Categorical, Array]:
        """Each episode's series and ending, which decide its trace in the plot."""
        index, places = self.store.episodes, episodes.places
        trials = index["trial"][places] if has_trials(index) else None
        return series_of(episodes.column("phase"), trials), endings_of(index)[places]

    def _publish_overview(self) -> None:
        with self.store.lock:
            episodes = self._matching
            figure = overview_figure(
                self._metric,
                _values(episodes, self._metric),
                self.store.episodes["last_iteration"][episodes.places],
                *self._kinds(episodes),
                episodes.serials,
                self.store.curve.by_series(),
                trial_names(self.store),
            )
            names = (n for n in summary_names(self.store) if not n.startswith("module."))
            others = [n for n in names if n not in (*BASE_COLUMNS, "trial")]
            numeric = [n for n in others if summary_column(self.store, slice(0), n).dtype != object]
            empty = not len(self.store.episodes)
        metrics = [
            "episode_return",
            "length",
            *self._figures,
            *numeric[:200],
            "runner",
            "env_index",
        ]
        self.overview = {
            "figure": figure_payload(figure),
            "metric": self._metric,
            "metrics": metrics,
            "empty": f"No episodes yet. {self.how_to_get_episodes()}" if empty else None,
        }
        self._publish_trials()

    def _publish_selection(self) -> None:
        with self.store.lock:
            selected = self.workspace.selected
            marked = selected.narrowed(slice(0, None, max(-(-len(selected) // _MAX_MARKS), 1)))
            self.marks = self.marks_of(marked, self._metric)
        self._publish_table()
        self.export = self._exporter.payload()

    def _publish_table(self) -> None:
        with self.store.lock:
            total = len(self._listed)
            shown = self._listed.narrowed(self._table.window(total))
            self._top = int(shown.serials[0]) if len(shown) else None
            waiting = len(self._matching) - total
        self.table = self.rows_of(shown, total)
        self.waiting = max(waiting, 0)

    def _publish_trials(self) -> None:
        trials: list[Trial] = []
        with self.store.lock:
            known = self.store.facts.get("trials", {})
            for trial in sorted({*known, *self.store.iterations} - {""})[:MAX_CHOICES]:
                own = known.get(trial, {})
                values = (
                    f"{n} = {cell_text(v)}" for n, v in own.get("hyperparameters", {}).items()
                )
                name = shorten(str(own.get("name", trial)), 60)
                trials.append(
                    {"id": trial, "name": name, "hyperparameters": shorten(", ".join(values), 300)}
                )
        chosen = next((t["id"] for t in trials if _only(t["id"]) == self._table.query), "")
        self.trials = {"trials": trials, "chosen": chosen}


def _values(episodes: EpisodeSet, metric: str) -> Array:
    values = episodes.column(metric)
    return floats(pd.to_numeric(values, errors="coerce") if values.dtype == object else values)


def _only(trial: str) -> str:
    return f"trial == {trial!r}"
