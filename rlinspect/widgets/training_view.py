"""The Training tab: returns and metrics on one axis of iterations, and what one iteration holds."""

from __future__ import annotations

from typing import TypedDict

import numpy as np

from ..figures.style import Figure
from ..figures.training import Mark, training_figure
from ..model.batch import StoredBatch
from ..tables import panels
from ..tables.episode_set import EpisodeSet
from ..workspace import Workspace
from .component import Part
from .frame_table import FrameTable
from .payload import MAX_CHOICES, figure_payload, shorten
from .view import Host, View

_COLUMNS = ["episode_id", "phase", "status", "length", "episode_return"]
_MAX_LISTED = 2000


class Panels(TypedDict):
    figure: Figure | None
    shown: list[str]
    others: list[str]
    empty: str


class ShownIteration(TypedDict):
    number: int
    episodes: int
    listed: int
    batches: int
    # Each one's severity and title.
    findings: list[tuple[str, str]]


class TrainingView(View):
    name = "training"
    title = "Training"
    panels = Part[Panels]()
    iteration = Part[ShownIteration]()
    episodes: FrameTable

    def __init__(self, dashboard: Host, workspace: Workspace) -> None:
        super().__init__(dashboard, workspace)
        self._added: list[str] = []
        self._removed: set[str] = set()
        self._iteration: int | None = None
        self.episodes = FrameTable(self, "episodes", self._open_episode)

    def refresh(self) -> None:
        findings = self.workspace.checker.at_hand()
        marks = [Mark(f.iteration, f.code, f.severity) for f in findings if f.iteration is not None]
        with self.store.lock:
            wanted = dict.fromkeys([*panels.usual(self.store), *self._added])
            shown = [name for name in wanted if name not in self._removed]
            lines = {name: panels.lines_of(self.store, name) for name in shown}
            others = [name for name in panels.choices(self.store) if name not in shown]
        drawn = {name: own for name, own in lines.items() if own}
        waiting = f"No iteration has ended an episode yet. {self.how_to_get_episodes()}"
        self.panels = {
            "figure": figure_payload(training_figure(drawn, marks, self._iteration))
            if drawn
            else None,
            "shown": shown,
            "others": others[: 2 * MAX_CHOICES],
            "empty": "" if drawn else waiting if shown else "Add a number to draw.",
        }

    def go_to(self, iteration: int) -> None:
        self._iteration = iteration
        with self.store.lock:
            episodes = self._episodes()
            table = episodes.narrowed(slice(_MAX_LISTED)).summary()
        self.episodes.clear()
        self.episodes.show(table[_COLUMNS + ["trial"] * ("trial" in table)])
        findings = (f for f in self.workspace.checker.at_hand() if f.iteration == iteration)
        self.iteration = {
            "number": iteration,
            "episodes": len(episodes),
            "listed": len(table),
            "batches": len(self._batches()),
            "findings": [(f.severity, shorten(f.title, 200)) for f in findings][:5],
        }

    def on_add(self, name: str) -> None:
        if name := name.strip():
            with self.store.lock:
                # This raises for a name that means nothing.
                panels.lines_of(self.store, name)
            self._added.append(name)
            self._removed.discard(name)
            self.refresh()

    def on_remove(self, name: str) -> None:
        self._removed.add(name)
        self.refresh()

    def on_pick(self, iteration: float) -> None:
        self.dashboard.show_iteration(round(iteration))

    def on_select(self) -> None:
        self.workspace.select(self._episodes())
        self.dashboard.show("episodes")

    def on_batch(self) -> None:
        for batch in self._batches()[:1]:
            self.dashboard.show_batch_row(batch, batch.modules[0].module_id, 0)

    def _open_episode(self, key: int) -> None:
        self.dashboard.show_step(self.episodes.frame["episode_id"].iloc[key])

    def _episodes(self) -> EpisodeSet:
        """Those with a step in the iteration."""
        with self.store.lock:
            segments = self.store.segments
            serials = np.unique(segments["episode"][segments["iteration"] == self._iteration])
            return EpisodeSet(self.store, serials[serials >= 0].astype(np.int64))

    def _batches(self) -> list[StoredBatch]:
        with self.store.lock:
            return [
                batch for batch in self.store.batches.held if batch.iteration == self._iteration
            ]
