"""The Batches tab: one module's batch, column by column and row by row."""

from __future__ import annotations

from collections.abc import Hashable

import pandas as pd

from ..figures.batches import distribution_figure, history_figure, values_figure
from ..model.batch import KINDS, ModuleBatch, StoredBatch
from ..model.columns import Dense
from ..tables.batches import batch_table, describe, statistics_table, value_columns
from ..workspace import Workspace
from .payload import figure_payload, shorten
from .table import PAGE_ROWS, FrameTable
from .view import Host, View

_ORIGIN = ["episode_id", "t"]


class BatchesView(View):
    name = "batches"
    title = "Batches"
    parts = ("choices", "columns", "distribution", "history", "values", "rows")

    def __init__(self, dashboard: Host, workspace: Workspace) -> None:
        super().__init__(dashboard, workspace)
        # The batch that is shown stays, with its number, even after the store lets it go.
        self._number = -1
        self._batch: StoredBatch | None = None
        self._module: ModuleBatch
        self._column = "advantages"
        self._columns, self._rows = FrameTable(), FrameTable()
        self._picked: list[int] = []

    def available(self) -> bool:
        return self.workspace.attachment is not None or bool(self.store.batches.held)

    def refresh(self) -> None:
        if self._batch is None and (held := self._held()):
            self.on_batch(max(held))
        elif self._batch is not None:
            self._publish_choices()
            self._publish_history()

    def go_to(self, batch: StoredBatch, module_id: Hashable, row: int) -> None:
        self._number = next((n for n, held in self._held().items() if held is batch), -1)
        self._batch, self._rows = batch, FrameTable()
        self._show(module_id)
        self._picked = [row]
        self._rows.turn_to(row // PAGE_ROWS)
        self._publish_rows()

    def on_batch(self, number: int) -> None:
        shown = self._module.module_id if self._batch else None
        if (batch := self._held().get(number)) is not None:
            self._number, self._batch = number, batch
        self._show(shown)

    def on_module(self, index: int) -> None:
        assert self._batch is not None
        self._show(self._batch.modules[index].module_id)

    def on_columns(self, request: str, key: int = 0, **arguments: object) -> None:
        if request == "pick":
            self._column = self._columns.frame["column"].iloc[key]
        else:
            self._columns.handle(request, arguments)
        self._publish_column()

    def on_rows(self, request: str, key: int = 0, **arguments: object) -> None:
        if request == "pick":
            self.on_open(key)
        else:
            self._rows.handle(request, arguments)
            self._publish_rows()

    def on_open(self, row: int) -> None:
        self._picked = [row]
        self._publish_rows()
        self.dashboard.show_row(self._rows.frame.iloc[row])

    def _held(self) -> dict[int, StoredBatch]:
        with self.store.lock:
            log = self.store.batches
            return dict(enumerate(log.held, log.added - len(log.held)))

    def _show(self, module_id: Hashable) -> None:
        assert self._batch is not None
        modules = self._batch.modules
        self._module = module = next((m for m in modules if m.module_id == module_id), modules[0])
        columns = describe(module).drop(columns="in_batch")
        columns["shape"] = [" × ".join(map(str, shape)) for shape in columns["shape"]]
        if self._column not in set(columns["column"]):
            self._column = (
                "td_error" if "td_error" in set(columns["column"]) else columns["column"][0]
            )
        self._columns.show(columns)
        rows = batch_table(module)
        self._rows.show(rows if rows["episode_id"].notna().any() else rows.drop(columns=_ORIGIN))
        self._picked = []
        self._publish_choices()
        self._publish_column()
        self.publish("values", figure_payload(values_figure(module)))
        self._publish_rows()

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
        kinds = self._rows.frame["kind"].value_counts()
        others = " and ".join(f"{kinds[k]:,} {k}" for k in KINDS if k != "step" and kinds[k])
        self.publish(
            "choices",
            {
                "batches": labels[::-1],
                "batch": self._number,
                "modules": [shorten(str(module.module_id), 60) for module in self._batch.modules],
                "module": [module is self._module for module in self._batch.modules].index(True),
                "rows": f"{len(self._rows.frame):,} rows" + f", of which {others}" * bool(others),
                "traced": "episode_id" in self._rows.frame,
            },
        )

    def _publish_column(self) -> None:
        frame = self._columns.frame
        chosen = frame.index[frame["column"] == self._column].tolist()
        self.publish("columns", self._columns.page(selected=chosen, gaps=list(frame.columns)))
        self.publish(
            "distribution", figure_payload(distribution_figure(self._module, self._column))
        )
        self._publish_history()

    def _publish_history(self) -> None:
        with self.store.lock:
            table = statistics_table(self.store.batches, self._column)
        numeric = isinstance(value_columns(self._module).get(self._column), Dense)
        mine = table[table["module_id"] == self._module.module_id]
        self.publish(
            "history", figure_payload(history_figure(mine, self._column)) if numeric else None
        )

    def _publish_rows(self) -> None:
        page = self._rows.rows[self._rows.window(len(self._rows.rows))]
        artificial = page[~self._module.is_step[page]].tolist()
        self.publish(
            "rows",
            self._rows.page(
                selected=self._picked, muted=artificial, gaps=["episode_id", "agent_id"]
            ),
        )
