"""The paged table of `static/table.js`. Only the page that is shown leaves the kernel."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, Literal, TypedDict

import pandas as pd

from ..model.columns import Array
from .payload import cell_text, exact_text, shorten

PAGE_ROWS = 30
_MAX_COLUMNS = 80
# "range" takes all rows from the one picked before.
PickMode = Literal["only", "toggle", "range"]


class Heading(TypedDict):
    name: str
    numeric: bool
    editable: bool


class TableRow(TypedDict):
    key: Any
    cells: list[str]
    # The values that cells round, and those that an editor opens with.
    exact: dict[str, str]
    selected: bool
    muted: bool


class TablePage(TypedDict):
    columns: list[Heading]
    hidden_columns: int
    rows: list[TableRow]
    start: int
    page: int
    pages: int
    total: int
    sort: str | None
    descending: bool
    query: str
    error: str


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
    ) -> TablePage:
        """`keys` name the page's rows in requests. In the `gaps` columns, NaN means no value."""
        columns = {name: column.array for name, column in islice(page.items(), _MAX_COLUMNS)}
        names = list(columns)
        cells = [[cell_text(value) for value in values] for values in columns.values()]
        for name, texts in zip(names, cells):
            if name in gaps:
                texts[:] = ["" if text == "NaN" else text for text in texts]
        exact = {
            name: values
            for name, values in columns.items()
            if name in editable or values.dtype.kind == "f"
        }
        return {
            "columns": [
                {
                    "name": shorten(name, 200),
                    "numeric": columns[name].dtype.kind in "iuf",
                    "editable": name in editable,
                }
                for name in names
            ],
            "hidden_columns": page.shape[1] - len(names),
            "rows": [
                {
                    "key": key,
                    "cells": list(row),
                    "exact": {
                        name: exact_text(values[place])
                        for name, values in exact.items()
                        if name in editable or _is_rounded(values[place])
                    },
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


def _is_rounded(value: Any) -> bool:
    return not pd.isna(value) and float(cell_text(value)) != value
