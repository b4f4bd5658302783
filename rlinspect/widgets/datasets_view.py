"""The Datasets tab: what an offline algorithm trains on, and the episodes of one dataset."""

from __future__ import annotations

from itertools import takewhile
from operator import eq
from typing import TypedDict

import pandas as pd

from ..errors import ArgumentError, RLInspectError
from ..offline import Dataset
from ..workspace import Workspace
from .component import Part
from .episode_panel import EpisodePanel
from .frame_table import FrameTable
from .payload import shorten
from .view import Host, View

_MAX_NAME = 26
_HIDDEN = ["iteration", "phase", "runner", "env_index", "pinned"]


class DatasetsState(TypedDict):
    problem: str
    chosen: str | None
    removable: bool
    # How many episodes are selected in the Episodes view.
    selected: int


class DatasetsView(View):
    name = "datasets"
    title = "Datasets"
    state = Part[DatasetsState]()
    sources: FrameTable
    episodes: FrameTable
    panel: EpisodePanel

    def __init__(self, dashboard: Host, workspace: Workspace) -> None:
        super().__init__(dashboard, workspace)
        self.sources = FrameTable(self, "sources", self._pick_dataset, self._drop_hidden_choice)
        self.episodes = FrameTable(self, "episodes", self._pick_episode)
        self.panel = EpisodePanel(self, workspace)
        self._listed: list[Dataset] = []
        self._chosen: Dataset | None = None
        self._problem = ""

    def available(self) -> bool:
        return self.trains_offline()

    def refresh(self) -> None:
        try:
            # Files that could not be read are tried again only when the user asks.
            datasets = None if self._problem else self.workspace.offline.datasets
        except RLInspectError as error:
            datasets, self._problem = None, shorten(str(error), 2000)
        if datasets is not None and list(datasets) != self._listed:
            self._listed = list(datasets)
            self.sources.show(_shown(datasets.to_dataframe()))
            name = self._chosen and self._chosen.name
            chosen = next((dataset for dataset in datasets if dataset.name == name), None)
            if chosen is not self._chosen:
                self._choose(chosen)
        self._publish()

    def on_retry(self) -> None:
        self._problem = ""
        self.refresh()

    def on_add(self, path: str) -> None:
        if not path.strip():
            raise ArgumentError("Type the path of a file or folder, or a glob, and then press Add.")
        self.dashboard.in_gap("add a dataset", lambda: self.workspace.offline.add(path.strip()))

    def on_add_selection(self) -> None:
        selection = self.workspace.selection
        self.dashboard.in_gap("add episodes", lambda: self.workspace.offline.add(selection))

    def on_remove(self) -> None:
        if (chosen := self._chosen) is not None:
            self.dashboard.in_gap("remove a dataset", lambda: self.workspace.offline.remove(chosen))

    def _pick_dataset(self, key: int) -> None:
        self._choose(self._listed[key])
        self._publish()

    def _drop_hidden_choice(self) -> None:
        if not any(self._listed[row] is self._chosen for row in self.sources.rows):
            self._choose(None)
            self._publish()

    def _pick_episode(self, key: int) -> None:
        if self._chosen is not None:
            self.panel.open(self._chosen.episodes[key])

    def _choose(self, dataset: Dataset | None) -> None:
        self._chosen = dataset
        self.episodes.clear()
        self.panel.close()
        if dataset is not None:
            self.episodes.show(dataset.episodes.summary().drop(columns=_HIDDEN))

    def _publish(self) -> None:
        chosen = self._chosen
        self.state = {
            "problem": self._problem,
            "chosen": None if chosen is None else shorten(chosen.name, 300),
            "removable": chosen is not None and len(self._listed) > 1,
            "selected": len(self.workspace.selection),
        }
        self.sources.select([key for key, dataset in enumerate(self._listed) if dataset is chosen])


def _shown(table: pd.DataFrame) -> pd.DataFrame:
    return table.assign(name=_told_apart(table["name"].tolist()))


def _told_apart(names: list[str]) -> list[str]:
    """Long names by their ends, and where those are alike, also by the part that differs."""

    def short(name: str) -> str:
        end = name[-_MAX_NAME:]
        alike = [other[::-1] for other in names if other != name and other.endswith(end)]
        if not alike:
            return name if len(name) <= _MAX_NAME else f"…{end}"
        shared = max(len(list(takewhile(bool, map(eq, name[::-1], other)))) for other in alike)
        stop = max(len(name) - shared, 1)
        start = max(stop - _MAX_NAME // 2, 0)
        return f"{'…' * bool(start)}{name[start:stop]}…{name[-_MAX_NAME // 2 :]}"

    shorts = list(map(short, names))
    return [own if shorts.count(own) == 1 else f"{n}: {own}" for n, own in enumerate(shorts, 1)]
