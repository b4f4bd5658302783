"""Recent train batches, and statistics that outlive them. Learners import this file too."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Hashable
from dataclasses import dataclass, field

import numpy as np

from .columns import Array, Dense, Path, row_slices
from .packet import Block
from .values import path_name

# The columns that say what a row is. All others have RLlib's names.
EPISODE_ID: Path = ("episode_id",)
AGENT_ID: Path = ("agent_id",)
T: Path = ("t",)
KIND: Path = ("kind",)
LINEAGE = (EPISODE_ID, T, AGENT_ID, KIND)
# The codes in the KIND column.
KINDS = ("step", "bootstrap", "padding")
STEP, BOOTSTRAP, PADDING = range(3)

_MAX_BATCHES = 256
_MAX_SHARE = 0.25
_MAX_STATISTICS_SHARE = 0.03
_POINT_BYTES = 300


@dataclass(frozen=True)
class ModuleBatch:
    """One module's rows. A recurrent module's sequences stand end to end."""

    module_id: Hashable
    block: Block
    # By column name: the tensor's shape and type as the loss got it.
    tensors: dict[str, tuple[tuple[int, ...], str]]
    # By name, the `moments` of columns that were too large to keep.
    left_out: dict[str, Array] = field(default_factory=dict)

    def numbers(self, name: str) -> Array | None:
        column = self.block.columns.get((name,))
        return column.values if isinstance(column, Dense) else None

    @property
    def is_step(self) -> Array:
        return np.equal(self.numbers("kind"), STEP)  # type: ignore[arg-type]


@dataclass(frozen=True)
class StoredBatch:
    """What one update of one learner trained on."""

    iteration: int
    modules: tuple[ModuleBatch, ...]

    @property
    def nbytes(self) -> int:
        return sum(module.block.nbytes + 200 * len(module.tensors) for module in self.modules)


def moments(values: Array, wanted: Array | None = None) -> Array:
    """Count, mean, sum of squared deviations, minimum and maximum of the wanted finite values."""
    total = np.array([0, 0, 0, math.inf, -math.inf])
    for rows in row_slices(values):
        piece = values[rows] if wanted is None else values[rows][wanted[rows]]
        if len(finite := piece[np.isfinite(piece)].astype(float)):
            mean = finite.mean()
            own = [len(finite), mean, np.square(finite - mean).sum(), finite.min(), finite.max()]
            total = merged(total, np.array(own)) if total[0] else np.array(own)
    return total


def merged(one: Array, other: Array) -> Array:
    count, apart = one[0] + other[0], other[1] - one[1]
    share = other[0] / max(count, 1)
    squares = one[2] + other[2] + apart**2 * one[0] * share
    return np.array(
        [count, one[1] + apart * share, squares, min(one[3], other[3]), max(one[4], other[4])]
    )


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

    def add(self, batch: StoredBatch) -> None:
        self.hold(batch)
        for module in batch.modules:
            real, found = module.is_step, dict(module.left_out)
            for path, column in module.block.columns.items():
                if path not in LINEAGE and isinstance(column, Dense):
                    found[path_name(path)] = moments(column.values, real & column.mask())
            for name, figures in found.items():
                self._count((batch.iteration, module.module_id, name), figures)

    def hold(self, batch: StoredBatch) -> None:
        """Keep a batch without counting it in the statistics."""
        self.held.append(batch)
        self.added += 1
        self._held_bytes += batch.nbytes

    def fit(self, budget: int) -> None:
        """Forget the oldest batches, and merge the statistics of neighbouring iterations."""
        while len(self.held) > _MAX_BATCHES or self._held_bytes > budget * _MAX_SHARE:
            self._held_bytes -= self.held.popleft().nbytes
        limit = min(budget * _MAX_STATISTICS_SHARE, 2 * 10**7) // _POINT_BYTES
        while len(self.statistics) > limit and len({key[0] for key in self.statistics}) > 2:
            self._span *= 2
            finer, self.statistics = self.statistics, {}
            for key, figures in finer.items():
                self._count(key, figures)

    def _count(self, key: tuple[int, Hashable, str], figures: Array) -> None:
        key = (-(-key[0] // self._span) * self._span, *key[1:])
        earlier = self.statistics.get(key)
        self.statistics[key] = figures if earlier is None else merged(earlier, figures)
