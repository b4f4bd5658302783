"""What the envs of a vector env give beside observations: infos, states, frames and resets."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import chain, groupby

import numpy as np

from ..model.columns import Array, Columns, concat
from ..model.packet import Block
from ..model.rows import Row, Run, columns_of_runs, runs_of

# One call's, with a row for each env that has any.
Extras = dict[int, Row]
# One call's infos that hold only numbers, under keys that the envs share. They need no rows: this
# has their paths, the envs that gave them, and those envs' values end to end.
FlatInfos = Run

# Each block has a fixed cost, and until it is made its numbers are Python's objects.
_VALUES_PER_BLOCK = 2000


def with_flat(extras: Extras, flat: FlatInfos | None) -> Extras:
    """A call's rows, with its flat infos in them."""
    rows = dict(extras)
    if flat:
        paths, indexes, values = flat
        for index, own in zip(indexes, zip(*[iter(values)] * len(paths))):
            rows[index] = dict(zip(paths, own)) | rows.get(index, {})
    return rows


class ExtrasLog:
    """The extras of a vector env's calls. A place counts call by call, and in one env by env."""

    def __init__(self, num_envs: int, first: Extras) -> None:
        self._num_envs = num_envs
        # How many rows each call had, and then all rows' envs and the rows.
        self._counts: list[int] = []
        self._indexes: list[int] = []
        self._rows: list[Row] = []
        self._blocks: list[Block] = []
        self._flat: list[FlatInfos | None] = []
        self._values = 0
        self.extend([first], [None])

    @property
    def last(self) -> Extras:
        return with_flat(*self._last)

    def extend(self, extras: Sequence[Extras], flat: Sequence[FlatInfos | None]) -> None:
        """Both have an entry for each of some calls."""
        self._counts += map(len, extras)
        self._indexes += chain.from_iterable(extras)
        self._rows += chain.from_iterable(map(dict.values, extras))
        self._flat += flat
        self._values += sum(len(own[2]) for own in filter(None, flat))
        self._last = extras[-1], flat[-1]
        if self._values >= _VALUES_PER_BLOCK:
            self._make_block()

    def columns(self, places: Array) -> Columns:
        """They have a row for each of the places."""
        columns = self._columns_of_rows(places)
        if not (self._values or self._blocks):
            return columns
        self._make_block()
        for path, flat in Block.join(self._blocks).columns.items():
            if path in columns:
                either = np.where(flat.mask()[places], places, len(flat) + np.arange(len(places)))
                columns[path] = concat([flat, columns[path]]).take(either)
            else:
                columns[path] = flat.take(places)
        return columns

    def _columns_of_rows(self, places: Array) -> Columns:
        if not self._rows:
            return {}
        numbers = np.full((len(self._counts), self._num_envs), -1)
        calls = np.arange(len(numbers)).repeat(self._counts)
        numbers[calls, self._indexes] = np.arange(len(self._rows))
        picks = numbers.take(places)
        filled = np.flatnonzero(picks >= 0)
        rows = [self._rows[number] for number in picks[filled].tolist()]
        return columns_of_runs(runs_of(filled.tolist(), rows), len(places))

    def _make_block(self) -> None:
        rows = len(self._flat) * self._num_envs
        self._blocks.append(Block(columns_of_runs(self._runs(), rows), rows))
        self._flat, self._values = [], 0

    def _runs(self) -> Iterator[Run]:
        given = ((call, *flat) for call, flat in enumerate(self._flat) if flat)
        for paths, alike in groupby(given, lambda each: each[1]):
            calls, _, indexes, values = zip(*alike)
            places = np.repeat(calls, list(map(len, indexes))) * self._num_envs
            places += np.fromiter(chain.from_iterable(indexes), places.dtype, len(places))
            yield paths, places.tolist(), list(chain.from_iterable(values))
