"""What the envs of a vector env give beside observations: infos, states, frames and resets."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from itertools import chain

import numpy as np

from ..model.columns import Array, Columns, concat
from ..model.packet import Block
from ..model.rows import Row, sparse_columns
from .flat_infos import FlatInfos, Layout, with_flat

# One call's, with a row for each env that has any.
Extras = dict[int, Row]


class ExtrasLog:
    """The extras of a vector env's calls. A place counts call by call, and in one env by env."""

    def __init__(self, num_envs: int, first: Extras) -> None:
        self._num_envs = num_envs
        # How many rows each call had, and then all rows' envs and the rows.
        self._counts: list[int] = []
        self._indexes: list[int] = []
        self._rows: list[Row] = []
        # The flat infos, by their layout and then by their call.
        self._flat: dict[Layout, dict[int, bytes]] = defaultdict(dict)
        self.extend([first], [None])

    @property
    def last(self) -> Extras:
        return with_flat(*self._last)

    def extend(self, extras: Sequence[Extras], flat: Sequence[FlatInfos | None]) -> None:
        """Both have an entry for each of some calls."""
        for call, own in enumerate(flat, len(self._counts)):
            if own:
                self._flat[own[0]][call] = own[1]
        self._counts += map(len, extras)
        self._indexes += chain.from_iterable(extras)
        self._rows += chain.from_iterable(map(dict.values, extras))
        self._last = extras[-1], flat[-1]

    def columns(self, places: Array) -> Columns:
        """They have a row for each of the places."""
        columns = self._columns_of_rows(places)
        if not self._flat:
            return columns
        block, picks = self._flat_block(places)
        for path, flat in block.columns.items():
            if path in columns:
                either = np.where(flat.mask()[picks], picks, len(flat) + np.arange(len(picks)))
                columns[path] = concat([flat, columns[path]]).take(either)
            else:
                columns[path] = flat.take(picks)
        return columns

    def _flat_block(self, places: Array) -> tuple[Block, Array]:
        """All flat infos, and the row of each place. The last rows are for calls that had none."""
        blocks = [layout.block(list(own.values())) for layout, own in self._flat.items()]
        calls = list(chain.from_iterable(self._flat.values()))
        numbers = np.full(len(self._counts), len(calls))
        numbers[calls] = np.arange(len(calls))
        call, env = np.divmod(places, self._num_envs)
        picks = numbers[call] * self._num_envs + env
        return Block.join([*blocks, Block({}, self._num_envs)]), picks

    def _columns_of_rows(self, places: Array) -> Columns:
        if not self._rows:
            return {}
        numbers = np.full((len(self._counts), self._num_envs), -1)
        calls = np.arange(len(numbers)).repeat(self._counts)
        numbers[calls, self._indexes] = np.arange(len(self._rows))
        picks = numbers.take(places)
        filled = np.flatnonzero(picks >= 0)
        rows = [self._rows[number] for number in picks[filled].tolist()]
        return sparse_columns(filled.tolist(), rows, len(places))
