"""The Batches tab: one module's batch, column by column and row by row."""

from __future__ import annotations

from collections.abc import Hashable
from typing import TypedDict

import pandas as pd

from ..figures.batch_figures import distribution_or_note, history_figure, values_figure
from ..figures.style import Figure
from ..model.batch import KINDS, ModuleBatch, StoredBatch
from ..model.columns import Dense
from ..tables.batch_table import batch_table, describe, statistics_table, value_columns
from ..workspace import Workspace
from .component import Part
from .frame_table import FrameTable
from .payload import figure_payload, shorten
from .row_panel import RowPanel
from .view import Host, View

_ORIGIN = ["episode_id", "t"]


class BatchChoices(TypedDict):
    # Each batch's number and label, the newest first.
    batches: list[tuple[int, str]]
    batch: int
    modules: list[str]
    module: int
    rows: str
    traced: bool


class BatchesView(View):
    name = "batches"
    title = "Batches"
    choices = Part[BatchChoices]()
    distribution = Part[Figure]()
    history = Part[Figure]()
    values = Part[Figure]()
    columns: FrameTable
    rows: FrameTable
    panel: RowPanel

    def __init__(self, dashboard: Host, workspace: Workspace) -> None:
        super().__init__(dashboard, workspace)
        # The batch that is shown stays, with its number, even after the store lets it go.
        self._number = -1
        self._batch: StoredBatch | None = None
        self._module: ModuleBatch
        self._column = "advantages"
        self.columns = FrameTable(self, "columns", self._pick_column)
        self.rows = FrameTable(self, "rows", self._open_row)
        self.panel = RowPanel(self, workspace)

    def available(self) -> bool:
        return self.workspace.attachment is not None or bool(self.store.batches.held)

    def refresh(self) -> None:
        if self._batch is None and (held := self._held()):
            self.on_batch(max(held))
        elif self._batch is not None:
            self._publish_choices()
            self._publish_history()
        self.panel.follow()

    def go_to(self, batch: StoredBatch, module_id: Hashable, row: int) -> None:
        self._number = next((n for n, held in self._held().items() if held is batch), -1)
        self._batch = batch
        self.rows.clear()
        self._show(module_id)
        self.rows.select([row])
        self.rows.reveal(row)

    def on_batch(self, number: int) -> None:
        shown = self._module.module_id if self._batch else None
        if (batch := self._held().get(number)) is not None:
            self._number, self._batch = number, batch
        self._show(shown)

    def on_module(self, index: int) -> None:
        assert self._batch is not None
        self._show(self._batch.modules[index].module_id)

    def _pick_column(self, key: int) -> None:
        self._column = self.columns.frame["column"].iloc[key]
        self._publish_column()

    def _open_row(self, key: int) -> None:
        self.panel.open_row(self.rows.frame.iloc[key])

    def _held(self) -> dict[int, StoredBatch]:
        with self.store.lock:
            log = self.store.batches
            return dict(enumerate(log.held, log.added - len(log.held)))

    def _show(self, module_id: Hashable) -> None:
        assert self._batch is not None
        self.panel.close()
        modules = self._batch.modules
        self._module = module = next((m for m in modules if m.module_id == module_id), modules[0])
        columns = describe(module).drop(columns="in_batch")
        columns["shape"] = [" × ".join(map(str, shape)) for shape in columns["shape"]]
        if self._column not in set(columns["column"]):
            self._column = (
                "td_error" if "td_error" in set(columns["column"]) else columns["column"][0]
            )
        self.columns.show(columns, gaps=list(columns))
        self.columns.select(columns.index[columns["column"] == self._column].tolist())
        rows = batch_table(module)
        rows = rows if rows["episode_id"].notna().any() else rows.drop(columns=_ORIGIN)
        self.rows.show(rows, gaps=["episode_id", "agent_id"], muted=~module.is_step)
        self._publish_choices()
        self._publish_column()
        self.values = figure_payload(values_figure(module))

    def _publish_choices(self) -> None:
        assert self._batch is not None
        batches = {self._number: self._batch, **self._held()}
        iterations = pd.Series(
            {number: batch.iteration for number, batch in sorted(batches.items())}
        )
        within = iterations.groupby(iterations)
        labels = [
            (
                number,
                f"iteration {iteration}" + (f", batch {place + 1} of {count}" if count > 1 else ""),
            )
            for (number, iteration), place, count in zip(
                iterations.items(), within.cumcount(), within.transform("size")
            )
        ]
        kinds = self.rows.frame["kind"].value_counts()
        others = " and ".join(f"{kinds[k]:,} {k}" for k in KINDS if k != "step" and kinds[k])
        self.choices = {
            "batches": labels[::-1],
            "batch": self._number,
            "modules": [shorten(str(module.module_id), 60) for module in self._batch.modules],
            "module": [module is self._module for module in self._batch.modules].index(True),
            "rows": f"{len(self.rows.frame):,} rows" + f", of which {others}" * bool(others),
            "traced": "episode_id" in self.rows.frame,
        }

    def _publish_column(self) -> None:
        self.distribution = figure_payload(distribution_or_note(self._module, self._column))
        self._publish_history()

    def _publish_history(self) -> None:
        with self.store.lock:
            table = statistics_table(self.store.batches, self._column)
        numeric = isinstance(value_columns(self._module).get(self._column), Dense)
        mine = table[table["module_id"] == self._module.module_id]
        # A column that was too large to keep has statistics all the same.
        known = numeric or len(mine)
        self.history = figure_payload(history_figure(mine, self._column)) if known else None
