"""A table over a whole DataFrame, which answers the browser's requests by itself."""

from __future__ import annotations

from collections.abc import Callable, Collection

import numpy as np
import pandas as pd

from ..errors import RLInspectError
from ..model.columns import Array
from ..tables.query import matches
from .component import Component, Part
from .table import PAGE_ROWS, Table, TablePage


class FrameTable(Component):
    """A row's key is its position in the frame."""

    table = Part[TablePage]()

    def __init__(
        self,
        parent: Component,
        name: str,
        on_pick: Callable[[int], None],
        on_filter: Callable[[], None] = lambda: None,
    ) -> None:
        super().__init__(parent.widget, f"{parent.path}_{name}")
        self._picked, self._filtered = on_pick, on_filter
        self.clear()

    def clear(self) -> None:
        """Show nothing, and forget the user's filter, order and page."""
        self.frame, self._place = pd.DataFrame(), Table()
        # The keys of the rows that pass the filter, in the order shown.
        self.rows: Array = np.zeros(0, np.intp)
        self._selected: Collection[int] = ()
        self._muted: Array = np.zeros(0, bool)
        self._gaps: Collection[str] = ()
        self.table = None

    def show(
        self, frame: pd.DataFrame, *, gaps: Collection[str] = (), muted: Array | None = None
    ) -> None:
        """In the `gaps` columns, NaN means no value. `muted` has a flag for each row."""
        self.frame, self._gaps, self._selected = frame, gaps, ()
        self._muted = np.zeros(len(frame), bool) if muted is None else muted
        if self._place.sort not in frame:
            self._place.sort = None
        self._relist()

    def select(self, keys: Collection[int]) -> None:
        self._selected = keys
        self._publish()

    def reveal(self, key: int) -> None:
        """Turn to the page of a row, if it passes the filter."""
        for place in np.flatnonzero(self.rows == key).tolist():
            self.on_page(place // PAGE_ROWS)

    def on_filter(self, query: str) -> None:
        self._place.query, self._place.start = query.strip(), 0
        self._relist()
        self._filtered()

    def on_sort(self, column: str) -> None:
        self._place.cycle_sort(column)
        self._relist()

    def on_page(self, page: int) -> None:
        self._place.turn_to(page)
        self._publish()

    def on_pick(self, key: int) -> None:
        self.select([key])
        self._picked(key)

    def _relist(self) -> None:
        frame, place = self.frame, self._place
        self.rows, place.error = np.arange(len(frame)), ""
        try:
            if place.query:
                mask = matches(place.query, list(frame), lambda name: frame[name].array, len(frame))
                self.rows = self.rows[mask]
        except RLInspectError as error:
            self.rows, place.error = self.rows[:0], str(error)
        if place.sort is not None:
            self.rows = self.rows[place.order(frame[place.sort].array[self.rows])]
        self._publish()

    def _publish(self) -> None:
        keys = self.rows[self._place.window(len(self.rows))]
        self.table = self._place.payload(
            self.frame.take(keys),
            keys.tolist(),
            len(self.rows),
            selected=self._selected,
            muted=keys[self._muted[keys]].tolist(),
            gaps=self._gaps,
        )
