"""A state map that keeps up with a store by reading only the steps that are new."""

from __future__ import annotations

import copy
from collections.abc import Hashable
from typing import Any

import numpy as np

from ..model.packet import PROVISIONAL
from ..store.index import REPLACED
from ..store.store import Store
from .state_map import Bins, StateMap
from .step_columns import Kind, column_kinds, decisions_of, narrowed


class LiveMap:
    # The last packet that was counted, and the store's evictions up to then.
    _packet: int
    _losses: tuple[int, int]

    def __init__(
        self,
        store: Store,
        columns: tuple[str, str, str],
        bins: tuple[Bins, Bins],
        kinds: dict[str, Kind],
        *,
        iteration: Any,
        agent: Hashable,
    ) -> None:
        """`columns` are x, y and the colour. `kinds` gains the columns that new steps bring."""
        self._store, self._columns, self._bins, self._kinds = store, columns, bins, kinds
        self._iteration, self._agent = iteration, agent
        self._start_over()
        self.catch_up()

    def catch_up(self) -> None:
        store, segments = self._store, self._store.segments
        with store.lock:
            if self._losses != (store.evictions, store.evicted_steps):
                self._start_over()
            seen = self._packet
            self._packet = int(segments["packet"][-1]) if len(segments) else seen
            if self._packet == seen:
                return
            wanted = (segments["packet"] > seen) | (segments["ending"] & PROVISIONAL != 0)
            serials = np.unique(segments["episode"][wanted])
            snapshot = store.snapshot(store.sample(serials[serials != REPLACED]))
        decided = decisions_of(snapshot, iteration=self._iteration, agent=self._agent)
        # The episode's next packet replaces a provisional step, so those are counted afresh.
        is_open = decided.segments["ending"] & PROVISIONAL != 0
        new = narrowed(decided, ~is_open & (decided.segments["packet"] > seen))
        self._kinds.update(column_kinds(new) | self._kinds)
        self._settled.add(new, self._kinds, store)
        self.grid = copy.deepcopy(self._settled)
        self.grid.add(narrowed(decided, is_open), self._kinds, store)

    def _start_over(self) -> None:
        self.grid = self._settled = StateMap(*self._columns, self._bins)
        self._packet, self._losses = -1, (self._store.evictions, self._store.evicted_steps)
