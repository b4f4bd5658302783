"""Users' data, between the env's units and those that a runner leaves in its samples."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

import gymnasium as gym

from ..episodes.checked_data import checked_data
from ..episodes.fitting import fitted
from ..errors import ArgumentError
from ..model.report import Report
from ..model.trajectory import EpisodeData
from .actions import module_action
from .connection import Connection
from .data_argument import listed
from .new_stack.episodes import from_rllib
from .recognise import is_rllib_episode
from .remote.rewards import env_action

# An observation space and an action space.
Spaces = tuple[gym.Space[Any], gym.Space[Any]]


class Units(ABC):
    """The env's spaces, and the ways between its values and the module's."""

    def __init__(self, connection: Connection) -> None:
        self._algo, self._config = connection.algo, connection.algo.config
        self._report = connection.store.report

    @property
    @abstractmethod
    def changes_observations(self) -> bool: ...

    @abstractmethod
    def env_spaces(self, agent: Hashable) -> Spaces: ...

    @abstractmethod
    def module_spaces(self, agent: Hashable) -> Spaces:
        """The spaces of what a runner's samples hold."""

    @abstractmethod
    def convert(self, episodes: Sequence[EpisodeData]) -> list[EpisodeData]:
        """The episodes in the module's units. The runners' connectors are left as they are."""

    @abstractmethod
    def module_of(self, agent: Hashable, named: Hashable, episode_id: str) -> Hashable:
        """The module that the data names if the algorithm has it, or else the one it would use."""

    def read(self, data: Any) -> list[EpisodeData]:
        """Check what the user gave, and leave out the episodes without steps.

        All is taken to be in the env's units, except RLlib episodes that a runner made.
        """
        episodes: list[EpisodeData] = []
        for item in listed(data):
            if is_rllib_episode(item):
                episodes.append(self._checked(from_rllib(item)))
            else:
                episodes += checked_data(item, self.env_spaces)
        return [episode for episode in episodes if episode.trajectories]

    def module_actions(self, actions: Any, agent: Hashable) -> Any:
        return module_action(actions, self.env_spaces(agent)[1], self._config)

    def env_actions(self, actions: Any, agent: Hashable) -> Any:
        return env_action(actions, self.env_spaces(agent)[1], self._config)

    def _checked(self, episode: EpisodeData) -> EpisodeData:
        spaces = self.module_spaces if episode.processed else self.env_spaces
        trajectories = [
            fitted(trajectory, spaces, episode.id, bounded=not episode.processed)
            for trajectory in episode.trajectories
        ]
        return replace(episode, trajectories=trajectories)


def require_own_agent(agent: Hashable, agents: Sequence[Hashable] | None) -> None:
    """`agents` is None for a single-agent env."""
    if agents is None and agent is not None:
        raise ArgumentError(
            "The data has several agents, and this algorithm has one. Give one agent's rows of "
            "the step table, without the column agent_id."
        )
    if agents is not None and agent not in agents:
        given = "names no agent" if agent is None else f"has the agent {agent!r}"
        raise ArgumentError(
            f"The data {given}, and this algorithm's agents are {agents}. Give multi-agent "
            "episodes of those, or a step table with the column agent_id."
        )


def warn_of_unfitted_filter(report: Report) -> None:
    report.notice(
        "unfitted-filter",
        "The MeanStdFilter has seen no observations yet, so the added data is normalised by its "
        "own mean and deviation. To use the runners', train once before adding.",
    )
