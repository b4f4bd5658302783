"""Episodes in the units that an old-stack offline algorithm trains on."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import gymnasium as gym
import numpy as np
import tree
from ray.rllib.models.preprocessors import get_preprocessor
from ray.rllib.utils.spaces.space_utils import clip_action, normalize_action

from ...model.trajectory import EpisodeData, Trajectory, unbatched
from ..datasets.units import OfflineUnits
from ..units import Spaces, require_own_agent


class OfflinePolicyUnits(OfflineUnits):
    @property
    def changes_observations(self) -> bool:
        space = self.env_spaces(None)[0]
        return not (space is self._policy.observation_space or isinstance(space, gym.spaces.Box))

    def env_spaces(self, agent: Hashable) -> Spaces:
        require_own_agent(agent, None)
        space = self._policy.observation_space
        return getattr(space, "original_space", space), self._policy.action_space

    def module_spaces(self, agent: Hashable) -> Spaces:
        return self._policy.observation_space, self.env_spaces(agent)[1]

    def module_of(self, *_: Hashable) -> None:
        """Its one policy needs no name."""

    def convert(self, episodes: Sequence[EpisodeData]) -> list[EpisodeData]:
        return [
            episode
            if episode.processed
            else EpisodeData(episode.id, list(map(self._converted, episode.trajectories)), True)
            for episode in episodes
        ]

    @property
    def _trained_on(self) -> gym.Space[Any]:
        return self._policy.observation_space

    @cached_property
    def _policy(self) -> Any:
        return self._algo.get_policy(next(iter(self._config.policies)))

    def _converted(self, trajectory: Trajectory) -> Trajectory:
        observations, space = trajectory.observations, self.env_spaces(None)[0]
        if self.changes_observations:
            flatten = get_preprocessor(space)(space, self._config.model).transform
            observations = np.array([flatten(one) for one in unbatched(observations)])
        actions = self.module_actions(trajectory.actions, None)
        return replace(trajectory, observations=observations, actions=actions)

    def _as_read(self, actions: Any) -> Any:
        config, space = self._config, self._policy.action_space_struct
        if config.clip_actions:
            actions = clip_action(actions, space)
        if config.normalize_actions and not config.actions_in_input_normalized:
            actions = normalize_action(actions, space)
        return tree.map_structure(np.asarray, actions)
