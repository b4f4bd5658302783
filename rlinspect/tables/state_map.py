"""Steps counted on a grid over two columns. The grid's size does not depend on their number."""

from __future__ import annotations

import math
import numbers
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..errors import ArgumentError
from ..model.columns import Array
from ..store.snapshot import Snapshot
from ..store.store import Store
from .batch_values import batch_values
from .step_columns import (
    Kind,
    as_floats,
    column_kinds,
    decisions_of,
    final_states,
    read_columns,
    require_column,
    step_count,
)
from .steps import within

# The colours that come from the train batches, with their columns there.
BATCH_COLORS = {
    "value": "batch.value",
    "value_target": "batch.value_target",
    "advantage": "batch.advantage",
    "td_error": "batch.td_error",
}
_CELLS = 48
_MAX_WHOLE_CELLS = 100
_MAX_ACTIONS = 64
_FARTHEST = 1e300


@dataclass(frozen=True)
class Bins:
    """Equal cells along one axis. If `whole`, each is centred on a whole number."""

    low: float
    high: float
    count: int
    whole: bool

    @staticmethod
    def around(values: Array) -> Bins:
        values = values[~np.isnan(values)]
        low, high = (float(values.min()), float(values.max())) if len(values) else (0.0, 0.0)
        return Bins.between(low, high, whole=bool((values == np.rint(values)).all()))

    @staticmethod
    def between(low: float, high: float, *, whole: bool) -> Bins:
        if whole and high - low < _MAX_WHOLE_CELLS and abs(low) < 2**50:
            first, last = round(low), round(high)
            return Bins(first - 0.5, last + 0.5, last - first + 1, whole=True)
        # A diverging env reaches the ends of the floats, where a cell's width would overflow.
        low, high = (min(max(end, -_FARTHEST), _FARTHEST) for end in (low, high))
        if (high - low) / _CELLS == 0:
            margin = max(abs(low) / 2, 0.5)
            low, high = low - margin, high + margin
        return Bins(low, high, _CELLS, whole=False)

    @property
    def width(self) -> float:
        return (self.high - self.low) / self.count

    def centres(self) -> Array:
        return self.low + (np.arange(self.count) + 0.5) * self.width

    def holds(self, values: Array) -> Array:
        return (values >= self.low) & (values <= self.high)

    def cell_of(self, values: Array) -> Array:
        cells = (np.clip(values, self.low, self.high) - self.low) / self.width
        return np.minimum(cells.astype(np.intp), self.count - 1)


def numeric(kinds: Mapping[str, Kind]) -> list[str]:
    return [name for name, kind in kinds.items() if kind.holds != "text"]


def color_names(kinds: Mapping[str, Kind]) -> list[str]:
    columns = numeric(kinds)
    actions = [name for name in columns if within(name, "action")]
    return list(dict.fromkeys(["visits", "reward", "value", *actions, *BATCH_COLORS, *columns]))


class StateMap:
    """Grows by `add`. A cell's colour is its visits, its commonest action, or a column's mean."""

    def __init__(self, x: str, y: str, color: str, bins: tuple[Bins, Bins]) -> None:
        self.x, self.y, self.color, self.bins = x, y, color, bins
        self._size = size = bins[0].count * bins[1].count
        self._visits, self._valued = np.zeros(size, np.int64), np.zeros(size, np.int64)
        self._sums = np.zeros(size)
        # The visits by action, for as long as the colour is a discrete action with few values.
        self._votes: dict[int, Array] | None = None
        if within(color, "action"):
            self._votes = defaultdict(lambda: np.zeros(size, np.int64))
        # Steps that have both columns but lie off the grid, and steps that lack a finite one.
        self.outside = self.lacking = 0
        # The states that episodes ended in are visits too, but no steps, and have no other colour.
        self.finals = 0

    @staticmethod
    def fitted(
        decided: Snapshot, kinds: Mapping[str, Kind], x: str, y: str, color: str
    ) -> tuple[Bins, Bins]:
        shown = [decided, final_states(decided, [x, y])] if color == "visits" else [decided]
        parts = [read_columns(part, [x, y], kinds) for part in shown]
        across, up = (Bins.around(np.concatenate([part[n] for part in parts])) for n in (x, y))
        return across, up

    def add(self, decided: Snapshot, kinds: Mapping[str, Kind], store: Store | None) -> None:
        if not step_count(decided):
            return
        columns = read_columns(decided, {self.x, self.y, self.color} & kinds.keys(), kinds)
        inside, cells = self._visit(columns)
        lacking = int((np.isnan(columns[self.x]) | np.isnan(columns[self.y])).sum())
        self.lacking += lacking
        self.outside += int((~inside).sum()) - lacking
        if self.color == "visits":
            axes = self.x, self.y
            self.finals += len(
                self._visit(read_columns(final_states(decided, axes), axes, kinds))[1]
            )
        values = columns.get(self.color)
        if store is not None and self.color in BATCH_COLORS:
            column = batch_values(store, decided).get(BATCH_COLORS[self.color])
            values = None if column is None else as_floats(column)
        if values is not None:
            if self.color not in kinds or kinds[self.color].holds != "whole":
                self._votes = None
            known = ~np.isnan(values[inside])
            self._add_values(cells[known], values[inside][known])

    @property
    def steps(self) -> int:
        return int(self._visits.sum()) - self.finals

    @property
    def valued_steps(self) -> int:
        """How many of the steps on the grid have a value for the colour."""
        return self.steps if self.color == "visits" else int(self._valued.sum())

    @property
    def actions(self) -> list[int]:
        """The discrete actions seen, if the colour is the commonest of them."""
        return sorted(self._votes or ())

    def visits(self) -> Array:
        return self._visits.reshape(self.bins[1].count, -1)

    def colors(self) -> Array:
        """A row for each cell of y, with NaN where there is nothing to show."""
        counts = self._visits if self.color == "visits" else self._valued
        if self._votes:
            winners = np.argmax([self._votes[action] for action in self.actions], axis=0)
            values = np.array(self.actions)[winners]
        else:
            values = counts if self.color == "visits" else self._sums / np.maximum(counts, 1)
        return np.where(counts > 0, values, np.nan).reshape(self.bins[1].count, -1)

    def _visit(self, columns: Mapping[str, Array]) -> tuple[Array, Array]:
        """Count the rows that lie on the grid. Returns which do, and their cells."""
        x, y, (across, up) = columns[self.x], columns[self.y], self.bins
        inside = across.holds(x) & up.holds(y)
        cells = up.cell_of(y[inside]) * across.count + across.cell_of(x[inside])
        self._visits += np.bincount(cells, minlength=self._size)
        return inside, cells

    def _add_values(self, cells: Array, values: Array) -> None:
        self._valued += np.bincount(cells, minlength=self._size)
        self._sums += np.bincount(cells, values, self._size)
        if self._votes is None:
            return
        actions = np.unique(values).astype(np.int64).tolist()
        if len({*self._votes, *actions}) > _MAX_ACTIONS:
            self._votes = None
            return
        for action in actions:
            self._votes[action] += np.bincount(cells[values == action], minlength=self._size)


def passing_through(
    parts: Iterable[Snapshot], box: Any, *, iteration: Any = None, agent: Hashable = None
) -> Array:
    """The serials of the episodes with a step or their final state in the box, its edges included."""
    if not (isinstance(box, Mapping) and box and all(map(_is_range, box.values()))):
        raise ArgumentError(
            f"{box!r} is not a box. Give each column's lowest and highest value, such as "
            "{'obs[0]': (-1, 0), 'obs[1]': (2, 3)}."
        )
    found, known = [np.zeros(0, np.int64)], dict[str, None]()
    for snapshot in parts:
        everything = decisions_of(snapshot)
        decided = decisions_of(everything, iteration=iteration, agent=agent)
        kinds = column_kinds(everything) if step_count(everything) else {}
        known |= dict.fromkeys(numeric(kinds))
        passed = np.zeros(len(snapshot), bool)
        for part in (
            (decided, final_states(decided, box)) if box.keys() <= set(numeric(kinds)) else ()
        ):
            inside = np.ones(step_count(part), bool)
            for name, values in read_columns(part, box, kinds).items():
                low, high = box[name]
                inside &= (values >= low) & (values <= high)
            owners = np.repeat(part.segments["owner"], part.segments["length"])[inside]
            passed[owners] = True
        found.append(snapshot.episodes["serial"][passed])
    for name in box if known else ():
        require_column(name, list(known), "one number")
    return np.concatenate(found)


def _is_range(ends: Any) -> bool:
    if not (isinstance(ends, (tuple, list)) and len(ends) == 2):
        return False
    real = all(isinstance(end, numbers.Real) and not math.isnan(end) for end in ends)
    return real and ends[0] <= ends[1]
