"""The Datasets tab: what an offline algorithm trains on, and the episodes of one dataset."""

from __future__ import annotations

from typing import Any

import pandas as pd

from ..errors import ArgumentError, RLInspectError
from ..offline import Dataset, Offline
from ..workspace import Workspace
from .episode_panel import EpisodePanel
from .payload import shorten
from .table import FrameTable
from .view import Host, View

_MAX_NAME = 26
_HIDDEN = ["iteration", "phase", "runner", "env_index", "pinned"]


class DatasetsView(View):
    name = "datasets"
    title = "Datasets"
    parts = ("state", "sources", "episodes", *EpisodePanel.parts)

    def __init__(self, dashboard: Host, workspace: Workspace) -> None:
        super().__init__(dashboard, workspace)
        self._sources, self._episodes = FrameTable(), FrameTable()
        self._panel = EpisodePanel(workspace, self.publish)
        self._listed: list[Dataset] = []
        self._chosen: Dataset | None = None
        self._row: int | None = None
        self._problem = ""

    def available(self) -> bool:
        return self.trains_offline()

    def refresh(self) -> None:
        try:
            # Files that could not be read are tried again only when the user asks.
            datasets = None if self._problem else self._offline.datasets
        except RLInspectError as error:
            datasets, self._problem = None, shorten(str(error), 2000)
        if datasets is not None and list(datasets) != self._listed:
            self._listed = list(datasets)
            self._sources.show(_shown(datasets.to_dataframe()))
            name = self._chosen and self._chosen.name
            chosen = next((dataset for dataset in datasets if dataset.name == name), None)
            if chosen is not self._chosen:
                self._choose(chosen)
        self._publish()

    def on_retry(self) -> None:
        self._problem = ""
        self.refresh()

    def on_sources(self, request: str, **arguments: Any) -> None:
        if request == "pick":
            self._choose(self._listed[arguments["key"]])
        else:
            self._sources.handle(request, arguments)
            if not any(self._listed[row] is self._chosen for row in self._sources.rows):
                self._choose(None)
        self._publish()

    def on_episodes(self, request: str, **arguments: Any) -> None:
        if request != "pick":
            self._episodes.handle(request, arguments)
        elif self._chosen is not None:
            self._row = arguments["key"]
            self._panel.open(self._chosen.episodes[int(arguments["key"])])
        self._publish()

    def on_panel(self, request: str, **arguments: Any) -> None:
        getattr(self._panel, f"on_{request}")(**arguments)

    def on_add(self, path: str) -> None:
        if not path.strip():
            raise ArgumentError("Type the path of a file or folder, or a glob, and then press Add.")
        self.dashboard.in_gap("add a dataset", lambda: self._offline.add(path.strip()))

    def on_add_selection(self) -> None:
        selection = self.workspace.selection
        self.dashboard.in_gap("add episodes", lambda: self._offline.add(selection))

    def on_remove(self) -> None:
        if (chosen := self._chosen) is not None:
            self.dashboard.in_gap("remove a dataset", lambda: self._offline.remove(chosen))

    @property
    def _offline(self) -> Offline:
        return self.workspace.attached("offline").offline._require()

    def _choose(self, dataset: Dataset | None) -> None:
        self._chosen, self._row, self._episodes = dataset, None, FrameTable()
        self._panel.close()
        if dataset is not None:
            self._episodes.show(dataset.episodes.summary().drop(columns=_HIDDEN))

    def _publish(self) -> None:
        chosen = self._chosen
        places = [place for place, dataset in enumerate(self._listed) if dataset is chosen]
        self.publish(
            "state",
            {
                "problem": self._problem,
                "chosen": chosen and shorten(chosen.name, 300),
                "removable": chosen is not None and len(self._listed) > 1,
                "selected": len(self.workspace.selection),
            },
        )
        self.publish("sources", self._sources.page(selected=places) if self._listed else None)
        self.publish("episodes", chosen and self._episodes.page(selected=[self._row]))


def _shown(table: pd.DataFrame) -> pd.DataFrame:
    # Paths differ at their ends.
    names = [name if len(name) <= _MAX_NAME else f"…{name[-_MAX_NAME:]}" for name in table["name"]]
    return table.assign(name=names).round(3)
