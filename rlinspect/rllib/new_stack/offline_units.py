"""Episodes in the units that a new-stack offline algorithm trains on."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import gymnasium as gym
from ray.rllib.env import INPUT_ENV_SINGLE_SPACES, INPUT_ENV_SPACES

from ...episodes import Episode
from ...errors import ArgumentError
from ...model.trajectory import Trajectory
from ..connection import Connection
from ..datasets.units import OfflineUnits
from ..remote.internals import env_to_module_of, has_own_learner_connector
from .units import ConnectorUnits


class OfflineConnectorUnits(OfflineUnits, ConnectorUnits):
    def __init__(self, connection: Connection, example: Episode) -> None:
        """`example` is one of the episodes that the algorithm trains on already."""
        super().__init__(connection)
        # False at first, since finding the module's space goes through `_observed` too.
        self._stay_raw = False
        try:
            self._fitted(example, self.module_spaces(None)[0])
        except ArgumentError:
            # The data is raw, and learner connectors do the rest.
            self._stay_raw = has_own_learner_connector(self._config)

    @property
    def _trained_on(self) -> gym.Space[Any]:
        return (self.env_spaces if self._stay_raw else self.module_spaces)(None)[0]

    def _as_read(self, actions: Any) -> Any:
        return actions

    @cached_property
    def _pipeline(self) -> Any:
        # On the new stack, an offline algorithm's only runners are those that evaluate.
        runner = getattr(self._algo.eval_env_runner_group, "local_env_runner", None)
        if runner is not None:
            return env_to_module_of(runner)
        spaces = self._algo.offline_data.spaces
        single = spaces.get(INPUT_ENV_SINGLE_SPACES, spaces[INPUT_ENV_SPACES])
        return self._config.build_env_to_module_connector(spaces={INPUT_ENV_SINGLE_SPACES: single})

    def _observed(self, trajectories: Sequence[Trajectory], connectors: list[Any]) -> list[Any]:
        return super()._observed(trajectories, [] if self._stay_raw else connectors)
