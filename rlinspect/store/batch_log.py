"""Recent train batches, and statistics that outlive them."""

from __future__ import annotations

from collections import deque
from collections.abc import Hashable

from ..model.batch import LINEAGE, StoredBatch, merged, moments
from ..model.columns import Array, Dense
from ..model.values import path_name

MAX_BATCHES = 256
_MAX_SHARE = 0.25
_MAX_STATISTICS_SHARE = 0.03
_POINT_BYTES = 300


class BatchLog:
    """Guarded by the store's lock."""

    def __init__(self) -> None:
        self.held: deque[StoredBatch] = deque()
        # How many were ever added, so `held[i]` is number `added - len(held) + i`.
        self.added = 0
        # By (iteration, module id, column name), as `moments` gives them, over rows of kind step.
        self.statistics: dict[tuple[int, Hashable, str], Array] = {}
        self._held_bytes = 0
        self._span = 1

    @property
    def nbytes(self) -> int:
        return self._held_bytes + len(self.statistics) * _POINT_BYTES

    def add(self, batch: StoredBatch) -> list[tuple[tuple[int, Hashable, str], Array]]:
        """Returns the batch's own statistics."""
        self.hold(batch)
        own = []
        for module in batch.modules:
            real, found = module.is_step, dict(module.left_out)
            for path, column in module.block.columns.items():
                if path not in LINEAGE and isinstance(column, Dense):
                    found[path_name(path)] = moments(column.values, real & column.mask())
            own += [((batch.iteration, module.module_id, n), f) for n, f in found.items()]
        for key, figures in own:
            self.count(key, figures)
        return own

    def hold(self, batch: StoredBatch) -> None:
        """Keep a batch without counting it in the statistics."""
        self.held.append(batch)
        self.added += 1
        self._held_bytes += batch.nbytes

    def is_over(self, budget: int) -> bool:
        return len(self.held) > MAX_BATCHES or self._held_bytes > budget * _MAX_SHARE

    def forget_oldest(self) -> None:
        self._held_bytes -= self.held.popleft().nbytes

    def fit(self, budget: int) -> None:
        """Forget the oldest batches, and merge the statistics of neighbouring iterations."""
        while self.is_over(budget):
            self.forget_oldest()
        limit = min(budget * _MAX_STATISTICS_SHARE, 2 * 10**7) // _POINT_BYTES
        while len(self.statistics) > limit and len({key[0] for key in self.statistics}) > 2:
            self._span *= 2
            finer, self.statistics = self.statistics, {}
            for key, figures in finer.items():
                self.count(key, figures)

    def count(self, key: tuple[int, Hashable, str], figures: Array) -> None:
        key = (-(-key[0] // self._span) * self._span, *key[1:])
        earlier = self.statistics.get(key)
        self.statistics[key] = figures if earlier is None else merged(earlier, figures)
