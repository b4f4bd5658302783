"""Whole episodes as a check is shown them when they end."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from ..model.columns import Array
from ..store.index import ENV_CLOCK, PHASES, Fields
from ..store.snapshot import Snapshot
from ..tables.aggregates import aggregate

TRAIN, EVAL = PHASES.index("train"), PHASES.index("eval")


class Finished:
    """Episodes that were recorded from their start and have just ended, in the order they began."""

    def __init__(self, snapshot: Snapshot, positions: Array, fields: Fields, keys: Array) -> None:
        self._snapshot, self._positions = snapshot, positions
        # The index's fields, with the iteration that each `ended_in`, and each one's last step.
        self.fields, self.keys = fields, keys

    def __getitem__(self, name: str) -> Array:
        return self.fields[name]

    def by_trial(self, phase: int = TRAIN) -> Iterator[tuple[str, Array]]:
        """Each trial, and the places of its episodes of that phase."""
        mine = self["phase"] == phase
        for trial in np.unique(self["trial"][mine]).tolist():
            yield trial.decode(), np.flatnonzero(mine & (self["trial"] == trial))

    def figure(self, name: str) -> Array:
        """By a name such as `max.info.success`."""
        return aggregate(self._snapshot, name)[0, self._positions]

    @cached_property
    def agent_returns(self) -> tuple[Array, Array, Array]:
        """For each agent of each episode: the episode's place, the agent's code and its return."""
        segments, places = self._snapshot.segments, np.full(len(self._snapshot), -1)
        places[self._positions] = np.arange(len(self._positions))
        rows = self._snapshot.are_decisions() & (places[segments["owner"]] >= 0)
        owners, agents = places[segments["owner"][rows]], segments["agent"][rows]
        starts = np.flatnonzero(np.diff(owners, prepend=-1) | np.diff(agents, prepend=ENV_CLOCK))
        return owners[starts], agents[starts], np.add.reduceat(segments["reward"][rows], starts)

    @cached_property
    def rewarded(self) -> Array:
        owners, _, returns = self.agent_returns
        return np.bincount(owners, returns != 0, len(self._positions)) > 0
