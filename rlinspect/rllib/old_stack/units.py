"""Users' data, from the env's units to those that an old-stack worker leaves in its batches."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import tree
from ray.rllib.connectors.agent.clip_reward import ClipRewardAgentConnector
from ray.rllib.connectors.agent.obs_preproc import ObsPreprocessorConnector
from ray.rllib.connectors.agent.state_buffer import StateBufferConnector
from ray.rllib.connectors.agent.synced_filter import SyncedFilterAgentConnector
from ray.rllib.connectors.agent.view_requirement import ViewRequirementAgentConnector
from ray.rllib.evaluation.episode_v2 import EpisodeV2
from ray.rllib.utils.spaces.space_utils import get_original_space
from ray.rllib.utils.typing import AgentConnectorDataType

from ...errors import ArgumentError
from ...model.trajectory import EpisodeData, Trajectory, take
from ..stacking import stacked
from ..units import Spaces, Units, require_own_agent, warn_of_unfitted_filter
from .remote.policies import ONLY_AGENT

if TYPE_CHECKING:
    from ..connection import Connection


class PolicyUnits(Units):
    def __init__(
        self, connection: Connection, policy_ids: Mapping[Hashable, str], *, multi_agent: bool
    ) -> None:
        """`policy_ids` has the agents that are known. The user's mapping may draw random numbers."""
        super().__init__(connection)
        self._worker, self._multi_agent = self._algo.env_runner, multi_agent
        self._policy_ids = dict(policy_ids)
        self._declared = list(connection.store.facts.get("spaces", ()))

    @property
    def changes_observations(self) -> bool:
        return any(
            not isinstance(connector, ClipRewardAgentConnector)
            for policy_id in self._worker.policy_map
            for connector in self._connectors_of(policy_id)
        )

    def env_spaces(self, agent: Hashable) -> Spaces:
        observation_space, action_space = self.module_spaces(agent)
        return get_original_space(observation_space), action_space

    def module_spaces(self, agent: Hashable) -> Spaces:
        policy = self._worker.policy_map[self._policy_ids.get(agent) or self.module_of(agent)]
        return policy.observation_space, policy.action_space

    def module_of(self, agent: Hashable, named: Hashable = None, episode_id: str = "") -> str:
        if (agent is not None) != self._multi_agent:
            require_own_agent(agent, self._declared if self._multi_agent else None)
        if not (isinstance(named, str) and named in self._worker.policy_map):
            named = self._mapped(agent, episode_id)
        self._policy_ids.setdefault(agent, named)
        return named

    def convert(self, episodes: Sequence[EpisodeData]) -> list[EpisodeData]:
        converted, raw = [], dict[str, list[Trajectory]]()
        for episode in episodes:
            trajectories = [dataclasses.replace(trajectory) for trajectory in episode.trajectories]
            for trajectory in trajectories:
                trajectory.module = self.module_of(trajectory.agent, trajectory.module, episode.id)
                # Those of the new stack mean nothing here.
                trajectory.model_outputs = {}
                if not episode.processed:
                    raw.setdefault(trajectory.module, []).append(trajectory)
            converted.append(EpisodeData(episode.id, trajectories, processed=True))
        for policy_id, trajectories in raw.items():
            for connector in self._connectors_of(policy_id):
                self._pass_through(connector, trajectories)
            for trajectory in trajectories:
                trajectory.actions = self.module_actions(trajectory.actions, trajectory.agent)
        return converted

    def _mapped(self, agent: Hashable, episode_id: str) -> str:
        worker = self._worker
        if agent is not None and self._declared and agent not in self._policy_ids:
            require_own_agent(str(agent), self._declared)
        if len(worker.policy_map) == 1:
            return next(iter(worker.policy_map))
        episode = EpisodeV2(0, worker.policy_map, worker.policy_mapping_fn, worker=worker)
        if episode_id.isdecimal():
            episode.episode_id = int(episode_id)
        return episode.policy_for(ONLY_AGENT if agent is None else agent)

    def _connectors_of(self, policy_id: str) -> list[Any]:
        """Those that change values."""
        return [
            connector
            for connector in self._worker.policy_map[policy_id].agent_connectors.connectors
            if not isinstance(connector, (StateBufferConnector, ViewRequirementAgentConnector))
            and not (isinstance(connector, ObsPreprocessorConnector) and connector.is_identity())
        ]

    def _pass_through(self, connector: Any, trajectories: Sequence[Trajectory]) -> None:
        """The worker's connector is left as it is."""
        if isinstance(connector, SyncedFilterAgentConnector):
            connector = copy.copy(connector)
            connector.filter = connector.filter.as_serializable()
            if not any(stats.n > 1 for stats in tree.flatten(connector.filter.running_stats)):
                warn_of_unfitted_filter(self._report)
                connector.in_training()
                for trajectory in trajectories:
                    _transformed(connector, trajectory)
        else:
            connector = copy.deepcopy(connector)
        connector.in_eval()
        for trajectory in trajectories:
            trajectory.observations, trajectory.rewards = _transformed(connector, trajectory)


def _transformed(connector: Any, trajectory: Trajectory) -> tuple[Any, Any]:
    steps = [
        {
            # Connectors may write into what they are shown.
            "new_obs": copy.deepcopy(take(trajectory.observations, t)),
            "rewards": reward,
            "infos": trajectory.infos[t],
        }
        for t, reward in enumerate([0.0, *trajectory.rewards])
    ]
    try:
        done = [
            connector([AgentConnectorDataType(0, trajectory.agent, step)])[0].data for step in steps
        ]
    except ValueError as error:
        raise ArgumentError(
            f"{type(connector).__name__} refuses the data: {error}. Give observations within the "
            "env's space. Nothing was changed."
        ) from error
    rewards = np.array([step["rewards"] for step in done[1:]], float)
    return stacked([step["new_obs"] for step in done]), rewards
