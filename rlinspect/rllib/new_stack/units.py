"""Users' data, from the env's units to those that a runner leaves in its episodes."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Hashable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import tree
from ray.rllib.connectors import env_to_module
from ray.rllib.env.multi_agent_episode import MultiAgentEpisode
from ray.rllib.env.single_agent_episode import SingleAgentEpisode

from ...errors import UnsupportedError
from ...model.trajectory import EpisodeData, Trajectory, arrival_times, take
from ..remote.batch_space import space_of
from ..remote.internals import env_to_module_of
from ..stacking import stacked
from ..units import Spaces, Units, require_own_agent, warn_of_unfitted_filter
from .connectors import rewriting

if TYPE_CHECKING:
    from ..connection import Connection


class ConnectorUnits(Units):
    def __init__(self, connection: Connection) -> None:
        super().__init__(connection)
        self._module_spaces: dict[Hashable, Spaces] = {}

    @property
    def changes_observations(self) -> bool:
        return bool(self._connectors)

    def env_spaces(self, agent: Hashable) -> Spaces:
        spaces = self._pipeline.input_observation_space, self._pipeline.input_action_space
        several = self._config.is_multi_agent
        require_own_agent(agent, list(spaces[0].spaces) if several else None)
        return (spaces[0][agent], spaces[1][agent]) if several else spaces

    def module_spaces(self, agent: Hashable) -> Spaces:
        spaces = self.env_spaces(agent)
        if not self._connectors:
            return spaces
        if agent not in self._module_spaces:
            # A pipeline's own output space also counts what it adds to the batch alone.
            # One agent's observation may be made from the others'.
            agents = (
                [None] if agent is None else list(self._pipeline.input_observation_space.spaces)
            )
            trajectories = [self._made_up_trajectory(each) for each in agents]
            for each, seen in zip(
                agents, self._observed(trajectories, copy.deepcopy(self._connectors))
            ):
                self._module_spaces[each] = space_of(seen), self.env_spaces(each)[1]
        return self._module_spaces[agent]

    def convert(self, episodes: Sequence[EpisodeData]) -> list[EpisodeData]:
        raw = [episode for episode in episodes if not episode.processed]
        connectors = self._frozen_connectors(raw) if raw else []
        converted = []
        for episode in episodes:
            trajectories = [dataclasses.replace(trajectory) for trajectory in episode.trajectories]
            if not episode.processed:
                for trajectory, observations in zip(
                    trajectories, self._observed(trajectories, connectors)
                ):
                    trajectory.observations = observations
                    trajectory.actions = self.module_actions(trajectory.actions, trajectory.agent)
            for trajectory in trajectories:
                trajectory.module = self.module_of(trajectory.agent, trajectory.module, episode.id)
                seen, acted = self.env_spaces(trajectory.agent)
                trajectory.spaces = (
                    space_of(trajectory.observations) if self._connectors else seen,
                    acted,
                )
            converted.append(EpisodeData(episode.id, trajectories, processed=True))
        return converted

    def module_of(self, agent: Hashable, named: Hashable, episode_id: str) -> Hashable:
        if agent is None or named in self._config.policies:
            return None if agent is None else named
        return self._config.policy_mapping_fn(agent, MultiAgentEpisode(episode_id))

    @cached_property
    def _pipeline(self) -> Any:
        if (runner := self._algo.env_runner) is not None:
            return env_to_module_of(runner)
        if self._algo.env_to_module_connector is not None:
            return self._algo.env_to_module_connector
        if self._config.observation_space is None or self._config.action_space is None:
            raise UnsupportedError(
                "This algorithm has no env and no spaces to check data against. Build it with "
                "config.environment(observation_space=..., action_space=...)."
            )
        return self._config.build_env_to_module_connector()

    @cached_property
    def _connectors(self) -> list[Any]:
        return rewriting(self._pipeline)

    def _frozen_connectors(self, episodes: Sequence[EpisodeData]) -> list[Any]:
        connectors = copy.deepcopy(self._connectors)
        filters = [c for c in connectors if isinstance(c, env_to_module.MeanStdFilter)]
        for connector, state in zip(filters, self._remote_filter_states() if filters else ()):
            connector.set_state(state)
        unfitted = [connector for connector in filters if not _has_statistics(connector)]
        for connector in filters:
            connector._update_stats = connector in unfitted
        if unfitted:
            warn_of_unfitted_filter(self._report)
            for episode in episodes:
                self._observed(episode.trajectories, connectors)
            for connector in unfitted:
                connector._update_stats = False
        return connectors

    def _remote_filter_states(self) -> list[Any]:
        """Those of a remote runner, if there is one: the driver's filters lag behind."""
        group, kind = self._algo.env_runner_group, env_to_module.MeanStdFilter
        if group is None or not (healthy := group.healthy_env_runner_ids()):
            return []
        answers = group.foreach_env_runner(
            lambda runner: [
                c.get_state() for c in env_to_module_of(runner).connectors if isinstance(c, kind)
            ],
            local_env_runner=False,
            remote_worker_ids=healthy[:1],
        )
        return answers[0] if answers else []

    def _observed(self, trajectories: Sequence[Trajectory], connectors: list[Any]) -> list[Any]:
        """Play the trajectories through the connectors, one env step at a time as a runner does."""
        if not connectors:
            return [trajectory.observations for trajectory in trajectories]
        parts = [self._empty(trajectory) for trajectory in trajectories]
        times = [
            {env_t: t for t, env_t in enumerate(own.tolist())}
            for own in arrival_times(trajectories)
        ]
        whole = parts[0] if trajectories[0].agent is None else MultiAgentEpisode()
        module, shared = getattr(self._algo.env_runner, "module", None), dict[str, Any]()
        for env_t in range(max(map(max, times)) + 1):
            for trajectory, part, own in zip(trajectories, parts, times):
                if env_t in own:
                    _play(trajectory, own[env_t], part)
                if whole is not part:
                    whole.env_t, part.multi_agent_episode_id = env_t, whole.id_
                    whole.env_t_to_agent_t[trajectory.agent].append(
                        own.get(env_t, whole.SKIP_ENV_TS_TAG)
                    )
                    if part.is_reset:
                        whole.agent_episodes[trajectory.agent] = part
            batch: dict[str, Any] = {}
            for connector in connectors:
                batch = connector(
                    rl_module=module,
                    batch=batch,
                    episodes=[whole],
                    explore=False,
                    shared_data=shared,
                )
        return [stacked(part.get_observations()) for part in parts]

    def _made_up_trajectory(self, agent: Hashable) -> Trajectory:
        spaces = copy.deepcopy(self.env_spaces(agent))
        seen, acted = (stacked([space.sample(), space.sample()]) for space in spaces)
        return Trajectory(seen, take(acted, slice(1)), np.zeros(1), [{}, {}], agent=agent)

    def _empty(self, trajectory: Trajectory) -> Any:
        observation_space, action_space = self.env_spaces(trajectory.agent)
        return SingleAgentEpisode(
            observation_space=observation_space,
            action_space=action_space,
            agent_id=trajectory.agent,
            module_id=trajectory.module,
        )


def _play(trajectory: Trajectory, t: int, episode: Any) -> None:
    # Connectors may write into what they are shown.
    observation = copy.deepcopy(take(trajectory.observations, t))
    if not t:
        episode.add_env_reset(observation, trajectory.infos[0])
        return
    episode.add_env_step(
        observation,
        take(trajectory.actions, t - 1),
        trajectory.rewards[t - 1],
        trajectory.infos[t],
        terminated=trajectory.terminated and t == len(trajectory),
        truncated=trajectory.truncated and t == len(trajectory),
    )


def _has_statistics(connector: Any) -> bool:
    filters = (connector._filters or {}).values()
    return any(stats.n > 1 for one in filters for stats in tree.flatten(one.running_stats))
