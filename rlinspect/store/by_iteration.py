"""Named numbers for each iteration, such as RLlib's metrics, within a bound on their bytes."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from ..model.columns import Array
from ..model.recording import ByIteration

MAX_NAMES = 4000
_NAME_BYTES = 200
_MIN_ROWS = 8


class _Series:
    """The arrays have room for more rows than the `count` that are used."""

    def __init__(self) -> None:
        self.columns: dict[str, int] = {}
        self.iterations: Array = np.zeros(0, np.int64)
        self.values: Array = np.zeros((0, 0))
        self.count = 0

    @property
    def nbytes(self) -> int:
        return self.values.nbytes + self.iterations.nbytes + len(self.columns) * _NAME_BYTES

    def rows_for(self, iterations: Array) -> Array:
        """Makes those that are new, and a column for each name that is."""
        known = self.iterations[: self.count]
        at = np.searchsorted(known, iterations)
        new = iterations[known[at % self.count] != iterations] if self.count else iterations
        count = self.count + len(new)
        if count > len(self.iterations) or len(self.columns) > self.values.shape[1]:
            self._move_to(count + count // 4, np.arange(self.count))
        self.iterations[self.count : count], self.count = new, count
        if len(new) and len(known) and new[0] < known[-1]:
            self._move_to(len(self.iterations), np.argsort(self.iterations[:count]))
        return np.searchsorted(self.iterations[:count], iterations)

    def halve_older_half(self, *, summed: bool) -> None:
        stop = self.count // 4 * 2
        first, second = self.values[0:stop:2], self.values[1:stop:2]
        if summed:
            second[:] = _plus(first, second)
        kept = np.append(np.arange(int(summed), stop, 2), np.arange(stop, self.count))
        self._move_to(len(kept), kept)

    def _move_to(self, capacity: int, rows: Array) -> None:
        values = np.full((capacity, len(self.columns)), np.nan)
        values[: len(rows), : self.values.shape[1]] = self.values[rows]
        iterations = np.zeros(capacity, np.int64)
        iterations[: len(rows)] = self.iterations[rows]
        self.values, self.iterations, self.count = values, iterations, len(rows)


class IterationLog:
    """Guarded by the store's lock. It has a table for each series, such as each trial.

    A later number replaces an earlier one of its iteration and name, unless they are `summed`.
    Past `max_bytes`, older rows are left out, or if summed are added to the row after them.
    """

    def __init__(self, max_bytes: int, *, summed: bool = False) -> None:
        self.added = self.nbytes = 0
        self._max_bytes, self._summed = max_bytes, summed
        self._series: dict[str, _Series] = {}

    def __iter__(self) -> Iterator[str]:
        return iter(list(self._series))

    def names(self, series: str) -> list[str]:
        return list(self._series.get(series, _Series()).columns)

    def get(self, series: str, names: list[str] | None = None) -> ByIteration:
        """A copy, of all columns or of those of `names` that the series has."""
        own = self._series.get(series, _Series())
        names = [n for n in (own.columns if names is None else names) if n in own.columns]
        values = own.values[: own.count].take([own.columns[name] for name in names], axis=1)
        return ByIteration(own.iterations[: own.count].copy(), names, values)

    def tables(self) -> dict[str, ByIteration]:
        return {series: self.get(series) for series in self}

    def add(self, series: str, given: ByIteration) -> bool:
        """Whether all of its names had room."""
        own = self._series.setdefault(series, _Series())
        self.nbytes -= own.nbytes
        for name in given.names:
            if len(own.columns) < MAX_NAMES:
                own.columns.setdefault(name, len(own.columns))
        columns = np.array([own.columns.get(name, -1) for name in given.names], np.intp)
        rows = own.rows_for(given.iterations)
        cells, new = np.ix_(rows, columns[columns >= 0]), given.values[:, columns >= 0]
        old = own.values[cells]
        own.values[cells] = _plus(old, new) if self._summed else np.where(np.isnan(new), old, new)
        self.nbytes += own.nbytes
        self.added += 1
        self._fit()
        return bool((columns >= 0).all())

    def _fit(self) -> None:
        while self.nbytes > self._max_bytes:
            longest = max(self._series.values(), key=lambda series: series.count)
            if longest.count <= _MIN_ROWS:
                return
            self.nbytes -= longest.nbytes
            longest.halve_older_half(summed=self._summed)
            self.nbytes += longest.nbytes


def _plus(one: Array, other: Array) -> Array:
    """NaN stands for no number."""
    with np.errstate(invalid="ignore"):
        return np.where(np.isnan(one), other, np.where(np.isnan(other), one, one + other))
