"""Train batches as a check is shown them: module by module, beside the recorded steps."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..model.batch import EPISODE_ID, LINEAGE, ModuleBatch, StoredBatch
from ..model.columns import Array, Blobs, Dense
from ..model.packet import REWARD, TERMINATED, TRUNCATED, Block
from ..store.snapshot import Steps
from ..store.store import Store
from ..tables.batch_values import StepFinder
from .pieces import is_one_piece, row_pieces, step_keys, steps_at
from .run_settings import Facts

MAX_MARKS = 100_000


class BatchRow(NamedTuple):
    """It has the batch's number, since the batch itself would stay alive after its eviction."""

    batch_number: int
    module_id: Hashable
    row: int


class Outcomes(NamedTuple):
    """For each of some recorded steps: its key, its reward, its flags, and when it was sampled."""

    keys: Array
    paid: Array
    terminated: Array
    truncated: Array
    iteration: Array

    @staticmethod
    def of(steps: Steps) -> Outcomes:
        rewards = steps.after.column(REWARD)
        assert isinstance(rewards, Dense)
        iteration = steps.each(steps.segments["iteration"])
        flags = steps.ends_with(TERMINATED), steps.ends_with(TRUNCATED)
        return Outcomes(step_keys(steps), rewards.values, *flags, iteration)


class Recorded:
    """The held steps of the episodes that some batches name."""

    def __init__(self, store: Store, batches: Sequence[StoredBatch]) -> None:
        columns = (m.block.columns.get(EPISODE_ID) for batch in batches for m in batch.modules)
        named = pc.unique(
            pa.chunked_array([c.blobs for c in columns if isinstance(c, Blobs)], pa.large_binary())
        )
        with store.lock:
            self.steps = store.snapshot_by_id(named.drop_null().to_pylist()).decisions()
            self._held = list(store.batches.held)
        self._finder = StepFinder(self.steps)

    def modules_of(self, iteration: int) -> list[ModuleBatch]:
        return [m for batch in self._held if batch.iteration == iteration for m in batch.modules]

    def find(self, module: ModuleBatch) -> tuple[Array, Array]:
        """The rows whose steps are held, and those steps' places in `steps`."""
        if is_one_piece(module.block.rows):
            return self._finder.find(module)
        columns = {path: c for path, c in module.block.columns.items() if path in LINEAGE}
        lineage, every = Block(columns, module.block.rows), np.arange(module.block.rows)
        places = np.full(len(every), -1)
        for part in row_pieces(len(every)):
            rows, found = self._finder.find(replace(module, block=lineage.take(every[part])))
            places[part][rows] = found
        return every[places >= 0], places[places >= 0]

    def outcomes(self, places: Array) -> Outcomes:
        if self._all_outcomes is None:
            return Outcomes.of(steps_at(self.steps, places))
        return Outcomes(*(field[places] for field in self._all_outcomes))

    @cached_property
    def _all_outcomes(self) -> Outcomes | None:
        """If the steps are few. Reading them anew for each of DQN's small batches would show."""
        return Outcomes.of(self.steps) if is_one_piece(len(self.steps)) else None

    def keys(self, places: Array) -> Array:
        keys = np.zeros((len(places), 3), np.int64)
        for part in row_pieces(len(places)):
            keys[part] = step_keys(steps_at(self.steps, places[part]))
        return keys


class NewBatch:
    """One module's part of a batch that the check has not seen."""

    def __init__(
        self, number: int, iteration: int, module: ModuleBatch, recorded: Recorded, facts: Facts
    ) -> None:
        self.number, self.iteration = number, iteration
        self.module, self.recorded = module, recorded
        self.settings = facts.settings_of(module.module_id, number)

    def setting(self, name: str) -> Any:
        return (self.settings or {}).get(name)

    @cached_property
    def matched(self) -> tuple[Array, Array]:
        return self.recorded.find(self.module)

    def keys(self, flagged: Array) -> Array:
        rows, places = self.matched
        return self.recorded.keys(places[flagged[rows]][:MAX_MARKS])

    def row(self, row: int | np.integer[Any]) -> BatchRow:
        return BatchRow(self.number, self.module.module_id, int(row))


def new_batches(
    store: Store, first: int, batches: Sequence[StoredBatch], facts: Facts
) -> Iterator[NewBatch]:
    """The parts of consecutive batches, the first of which has the number `first`."""
    recorded = Recorded(store, batches)
    for number, batch in enumerate(batches, first):
        for module in batch.modules:
            yield NewBatch(number, batch.iteration, module, recorded, facts)
