"""One episode's steps in the order they happened, still in their stored form."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from ..model.columns import Array, Column, Dense
from ..store.snapshot import Snapshot
from .steps import GROUPS, key_columns, named_columns


@dataclass
class Timeline:
    # For each row: the env's step, the agent's own step, and an index into `agents`.
    time: Array
    t: Array
    agent: Array
    # A single-agent episode has the one agent None.
    agents: list[Hashable]
    columns: dict[str, Column]
    # Each agent's code in the store, which is the same in all of its episodes.
    codes: list[int]

    @staticmethod
    def of(
        snapshot: Snapshot,
        columns: Iterable[str] | None = None,
        extra: Mapping[str, Column] | None = None,
    ) -> Timeline:
        """`extra` columns have a row for each of the snapshot's decisions."""
        steps = snapshot.decisions()
        keys = key_columns(steps)
        time = keys.get("env_t", keys["t"])
        order = np.argsort(time, kind="stable")
        codes, agent = np.unique(steps.each(steps.segments["agent"]), return_inverse=True)
        named = named_columns(steps, GROUPS if columns is None else columns) | dict(extra or {})
        return Timeline(
            time[order],
            keys["t"][order],
            agent[order],
            [snapshot.agents[code] for code in codes],
            {name: column.take(order) for name, column in named.items()},
            codes.tolist(),
        )

    def numbers(self) -> dict[str, Dense]:
        """The columns that hold one real number a step."""
        return {
            name: column
            for name, column in self.columns.items()
            if isinstance(column, Dense) and not column.shape and column.values.dtype.kind != "c"
        }
