"""The paged table of `static/table.js`. Only the page that is shown leaves the kernel."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ..errors import RLInspectError
from ..model.columns import Array
from ..tables.query import matches
from .payload import cell_text, exact_text, shorten

PAGE_ROWS = 10
_MAX_COLUMNS = 80


@dataclass
class Table:
    """Where the user is in a table. A query that has an `error` lists no row."""

    start: int = 0
    sort: str | None = None
    descending: bool = False
    query: str = ""
    error: str = ""

    def turn_to(self, page: int) -> None:
        self.start = max(page, 0) * PAGE_ROWS

    def cycle_sort(self, column: str) -> None:
        """Descending, then ascending, then the table's own order."""
        if self.sort != column:
            self.sort, self.descending = column, True
        elif self.descending:
            self.descending = False
        else:
            self.sort = None
        self.start = 0

    def order(self, values: Any) -> Array:
        """The positions that sort a column, missing values last."""
        column = pd.Series(values, copy=False).reset_index(drop=True)
        if column.dtype == object:
            column = column.map(str, na_action="ignore")
        return column.sort_values(ascending=not self.descending, kind="stable").index.to_numpy()

    def window(self, total: int) -> slice:
        """The rows of the current page, which is moved back if it lies past the end."""
        if self.start >= total:
            self.start = max(total - 1, 0) // PAGE_ROWS * PAGE_ROWS
        return slice(self.start, self.start + PAGE_ROWS)

    def payload(
        self,
        page: pd.DataFrame,
        keys: Sequence[Any],
        total: int,
        *,
        selected: Collection[Any] = (),
        muted: Collection[Any] = (),
        editable: Collection[str] = (),
        gaps: Collection[str] = (),
    ) -> dict[str, Any]:
        """`keys` name the page's rows in requests. In the `gaps` columns, NaN means no value."""
        names = list(page.columns[:_MAX_COLUMNS])
        cells = [[cell_text(value) for value in page[name].array] for name in names]
        for name, texts in zip(names, cells):
            if name in gaps:
                texts[:] = ["" if text == "NaN" else text for text in texts]
        exact = {name: page[name].array for name in names if name in editable}
        return {
            "columns": [
                {
                    "name": shorten(name, 200),
                    "numeric": page[name].dtype.kind in "iuf",
                    "editable": name in editable,
                }
                for name in names
            ],
            "hidden_columns": page.shape[1] - len(names),
            "rows": [
                {
                    "key": key,
                    "cells": list(row),
                    # What an editor opens with, since cells are rounded.
                    "exact": {name: exact_text(values[place]) for name, values in exact.items()},
                    "selected": key in selected,
                    "muted": key in muted,
                }
                for place, (key, row) in enumerate(zip(keys, zip(*cells)))
            ],
            "start": self.start,
            "page": -(-self.start // PAGE_ROWS),
            "pages": -(-total // PAGE_ROWS),
            "total": total,
            "sort": self.sort,
            "descending": self.descending,
            "query": self.query,
            "error": self.error,
        }


class FrameTable(Table):
    """A table over a whole DataFrame. A row's key is its position in the frame."""

    frame: pd.DataFrame = pd.DataFrame()
    # The positions that pass the filter, in the order shown.
    rows: Array = np.zeros(0, np.intp)

    def show(self, frame: pd.DataFrame) -> None:
        self.frame = frame
        if self.sort not in frame:
            self.sort = None
        self.filter(self.query, start=self.start)

    def filter(self, query: str, start: int = 0) -> None:
        frame, self.query, self.error, self.start = self.frame, query.strip(), "", start
        self.rows = np.arange(len(frame))
        try:
            if self.query:
                names = list(frame.columns)
                self.rows = self.rows[
                    matches(self.query, names, lambda n: frame[n].array, len(frame))
                ]
        except RLInspectError as error:
            self.rows, self.error = self.rows[:0], str(error)
        if self.sort is not None:
            self.rows = self.rows[self.order(frame[self.sort].array[self.rows])]

    def handle(self, request: str, arguments: Mapping[str, Any]) -> None:
        """Do what the browser's table asks: filter, sort or page."""
        if request == "filter":
            self.filter(arguments["query"])
        elif request == "sort":
            self.cycle_sort(arguments["column"])
            self.filter(self.query)
        else:
            self.turn_to(arguments["page"])

    def page(self, **marks: Any) -> dict[str, Any]:
        keys = self.rows[self.window(len(self.rows))]
        return self.payload(self.frame.take(keys), keys.tolist(), len(self.rows), **marks)
