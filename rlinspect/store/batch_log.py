"""Recent train batches, and statistics that outlive them."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Hashable, Iterator, Sequence

import numpy as np

from ..model.batch import LINEAGE, StoredBatch, merged, moments
from ..model.columns import Array
from ..model.values import path_name

MAX_BATCHES = 256
_MAX_SHARE = 0.25
_MAX_STATISTICS_SHARE = 0.03
_POINT_BYTES = 300
_SMALL_COLUMN_BYTES = 10_000

# An iteration, a module's id and a column's name.
Key = tuple[int, Hashable, str]


class BatchLog:
    """Guarded by the store's lock."""

    def __init__(self) -> None:
        self.held: deque[StoredBatch] = deque()
        # How many were ever added, so `held[i]` is number `added - len(held) + i`.
        self.added = 0
        # Under the last iteration of their span, which a module may not have reached yet.
        self._by_span: dict[Key, Array] = {}
        self._last_iterations: dict[Hashable, int] = {}
        self._held_bytes = 0
        self._span = 1

    @property
    def nbytes(self) -> int:
        return self._held_bytes + len(self._by_span) * _POINT_BYTES

    @property
    def statistics(self) -> dict[Key, Array]:
        """As `moments` gives them, over rows of kind step."""
        return {
            (min(iteration, self._last_iterations[module]), module, name): figures
            for (iteration, module, name), figures in self._by_span.items()
        }

    def count_in(self, batches: Sequence[StoredBatch]) -> list[tuple[Key, Array]]:
        """Add batches to the statistics, and return their own."""
        own = list(_statistics(batches))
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
        while len(self._by_span) > limit and len({key[0] for key in self._by_span}) > 2:
            self._span *= 2
            finer, self._by_span = self.statistics, {}
            for key, figures in finer.items():
                self.count(key, figures)

    def count(self, key: Key, figures: Array) -> None:
        iteration, module, name = key
        self._last_iterations[module] = max(iteration, self._last_iterations.get(module, 0))
        key = -(-iteration // self._span) * self._span, module, name
        earlier = self._by_span.get(key)
        self._by_span[key] = figures if earlier is None else merged(earlier, figures)


def _statistics(batches: Sequence[StoredBatch]) -> Iterator[tuple[Key, Array]]:
    """A key may come more than once. Small columns are taken together, as DQN sends dozens."""
    small: dict[Key, list[Array]] = defaultdict(list)
    for batch in batches:
        for module in batch.modules:
            owner, real = (batch.iteration, module.module_id), module.is_step
            yield from (((*owner, name), figures) for name, figures in module.left_out.items())
            for path, column in module.numeric_columns():
                if path not in LINEAGE:
                    key = *owner, path_name(path)
                    wanted = real if column.present is None else real & column.present
                    if column.nbytes <= _SMALL_COLUMN_BYTES:
                        small[key].append(column.values[wanted])
                    else:
                        yield key, moments(column.values, wanted)
    for key, pieces in small.items():
        yield key, moments(np.concatenate(pieces, axis=None))
