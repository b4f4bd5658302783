"""Infos that hold only numbers, under keys that several envs share. They need no row for each step."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import chain, groupby

import numpy as np

from ..model.columns import Array, Columns, concat
from ..model.packet import Block
from ..model.rows import Row, Run, columns_of_runs

# One call's: their paths, the envs that gave them, and those envs' values end to end.
FlatInfos = Run

# Each block has a fixed cost, and until it is made its numbers are Python's objects.
_VALUES_PER_BLOCK = 2000


def with_flat(extras: Sequence[Row | None], flat: FlatInfos | None) -> list[Row | None]:
    """A call's rows, with its flat infos in them."""
    rows = list(extras)
    if flat:
        paths, indexes, values = flat
        for index, own in zip(indexes, zip(*[iter(values)] * len(paths))):
            rows[index] = dict(zip(paths, own)) | (rows[index] or {})
    return rows


class FlatLog:
    """The flat infos of a vector env's calls, with a row for each env in each call."""

    def __init__(self, num_envs: int) -> None:
        self._num_envs = num_envs
        self._blocks: list[Block] = []
        self._calls: list[FlatInfos | None] = []
        self._values = 0

    def extend(self, calls: Sequence[FlatInfos | None]) -> None:
        self._calls += calls
        self._values += sum(len(flat[2]) for flat in filter(None, calls))
        if self._values >= _VALUES_PER_BLOCK:
            self._make_block()

    def over(self, columns: Columns, places: Array) -> Columns:
        """`columns` have a row for each of the places, which count from the call before the first."""
        if not (self._values or self._blocks):
            return columns
        self._make_block()
        merged = dict(columns)
        for path, own in Block.join([Block({}, self._num_envs), *self._blocks]).columns.items():
            if path in columns:
                either = np.where(own.mask()[places], places, len(own) + np.arange(len(places)))
                merged[path] = concat([own, columns[path]]).take(either)
            else:
                merged[path] = own.take(places)
        return merged

    def _make_block(self) -> None:
        rows = len(self._calls) * self._num_envs
        self._blocks.append(Block(columns_of_runs(self._runs(), rows), rows))
        self._calls, self._values = [], 0

    def _runs(self) -> Iterator[Run]:
        given = ((call, *flat) for call, flat in enumerate(self._calls) if flat)
        for paths, alike in groupby(given, lambda each: each[1]):
            calls, _, indexes, values = zip(*alike)
            places = np.repeat(calls, list(map(len, indexes))) * self._num_envs
            places += np.fromiter(chain.from_iterable(indexes), places.dtype, len(places))
            yield paths, places.tolist(), list(chain.from_iterable(values))
