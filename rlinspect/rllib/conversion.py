"""Users' data, from the env's units to those that a runner leaves in its episodes."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Hashable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import gymnasium as gym
import numpy as np
import tree
from ray.rllib.connectors import env_to_module
from ray.rllib.env.multi_agent_episode import MultiAgentEpisode
from ray.rllib.env.single_agent_episode import SingleAgentEpisode
from ray.rllib.utils.spaces.space_utils import (
    clip_action,
    get_base_struct_from_space,
    unsquash_action,
)

from ..episodes.fitting import take
from ..episodes.given import plain_episodes
from ..episodes.plain import PlainEpisode, PlainTrack
from ..errors import ArgumentError, UnsupportedError
from ..model.columns import Array
from ..model.report import Report
from .plain_episodes import arrival_times, stacked
from .remote.batch_space import space_of

if TYPE_CHECKING:
    from .connection import Connection

# These build the module's batch, and leave the episodes as they are.
_BATCHING = (
    env_to_module.AddObservationsFromEpisodesToBatch,
    env_to_module.AddStatesFromEpisodesToBatch,
    env_to_module.AddTimeDimToBatchAndZeroPad,
    env_to_module.AgentToModuleMapping,
    env_to_module.BatchIndividualItems,
    env_to_module.NumpyToTensor,
)


class Units:
    """The env's spaces, and the ways between its values and the module's."""

    def __init__(self, connection: Connection) -> None:
        self._algo, self._config = connection.algo, connection.algo.config
        self._report = connection.store.report
        self._module_spaces: dict[Hashable, tuple[gym.Space[Any], gym.Space[Any]]] = {}

    @property
    def changes_observations(self) -> bool:
        return bool(self._connectors)

    def env_spaces(self, agent: Hashable) -> tuple[gym.Space[Any], gym.Space[Any]]:
        spaces = self._pipeline.input_observation_space, self._pipeline.input_action_space
        several = self._config.is_multi_agent
        require_own_agent(agent, list(spaces[0].spaces) if several else None)
        return (spaces[0][agent], spaces[1][agent]) if several else spaces

    def module_spaces(self, agent: Hashable) -> tuple[gym.Space[Any], gym.Space[Any]]:
        """The spaces of what a runner's episodes hold."""
        spaces = self.env_spaces(agent)
        if not self._connectors:
            return spaces
        if agent not in self._module_spaces:
            # A pipeline's own output space also counts what it adds to the batch alone.
            # One agent's observation may be made from the others'.
            agents = (
                [None] if agent is None else list(self._pipeline.input_observation_space.spaces)
            )
            tracks = [self._made_up_track(each) for each in agents]
            for each, seen in zip(agents, self._observed(tracks, copy.deepcopy(self._connectors))):
                self._module_spaces[each] = space_of(seen), self.env_spaces(each)[1]
        return self._module_spaces[agent]

    def read(self, data: Any) -> list[PlainEpisode]:
        return plain_episodes(data, self.env_spaces, self.module_spaces)

    def convert(self, episodes: Sequence[PlainEpisode]) -> list[PlainEpisode]:
        """The episodes in the module's units. The runners' connectors are left as they are."""
        raw = [episode for episode in episodes if not episode.processed]
        connectors = self._frozen_connectors(raw) if raw else []
        converted = []
        for episode in episodes:
            tracks = [dataclasses.replace(track) for track in episode.tracks]
            if not episode.processed:
                for track, observations in zip(tracks, self._observed(tracks, connectors)):
                    track.observations = observations
                    track.actions = self.module_actions(track.actions, track.agent)
            for track in tracks:
                track.module = self.module_of(track.agent, track.module, episode.id)
                seen, acted = self.env_spaces(track.agent)
                track.spaces = space_of(track.observations) if self._connectors else seen, acted
            converted.append(PlainEpisode(episode.id, tracks, processed=True))
        return converted

    def module_of(self, agent: Hashable, named: Hashable, episode_id: str) -> Hashable:
        """The module that the data names if the algorithm has it, or else the one it would use."""
        if agent is None or named in self._config.policies:
            return None if agent is None else named
        return self._config.policy_mapping_fn(agent, MultiAgentEpisode(episode_id))

    def module_actions(self, actions: Any, agent: Hashable) -> Any:
        if not self._config.normalize_actions:
            return actions
        return tree.map_structure(_normalized, actions, self._action_struct(agent))

    def env_actions(self, actions: Any, agent: Hashable) -> Any:
        if self._config.normalize_actions:
            return unsquash_action(actions, self._action_struct(agent))
        if self._config.clip_actions:
            return clip_action(actions, self._action_struct(agent))
        return actions

    def _action_struct(self, agent: Hashable) -> Any:
        return get_base_struct_from_space(self.env_spaces(agent)[1])

    @cached_property
    def _pipeline(self) -> Any:
        if (runner := self._algo.env_runner) is not None:
            return runner._env_to_module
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
        return [c for c in self._pipeline.connectors if type(c) not in _BATCHING]

    def _frozen_connectors(self, episodes: Sequence[PlainEpisode]) -> list[Any]:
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
                self._observed(episode.tracks, connectors)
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
                c.get_state() for c in runner._env_to_module.connectors if isinstance(c, kind)
            ],
            local_env_runner=False,
            remote_worker_ids=healthy[:1],
        )
        return answers[0] if answers else []

    def _observed(self, tracks: Sequence[PlainTrack], connectors: list[Any]) -> list[Any]:
        """Play the tracks through the connectors, one env step at a time as a runner does."""
        if not connectors:
            return [track.observations for track in tracks]
        parts = [self._empty(track) for track in tracks]
        times = [
            {env_t: t for t, env_t in enumerate(own.tolist())} for own in arrival_times(tracks)
        ]
        whole = parts[0] if tracks[0].agent is None else MultiAgentEpisode()
        module, shared = getattr(self._algo.env_runner, "module", None), dict[str, Any]()
        for env_t in range(max(map(max, times)) + 1):
            for track, part, own in zip(tracks, parts, times):
                if env_t in own:
                    _play(track, own[env_t], part)
                if whole is not part:
                    whole.env_t, part.multi_agent_episode_id = env_t, whole.id_
                    whole.env_t_to_agent_t[track.agent].append(
                        own.get(env_t, whole.SKIP_ENV_TS_TAG)
                    )
                    if part.is_reset:
                        whole.agent_episodes[track.agent] = part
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

    def _made_up_track(self, agent: Hashable) -> PlainTrack:
        spaces = copy.deepcopy(self.env_spaces(agent))
        seen, acted = (stacked([space.sample(), space.sample()]) for space in spaces)
        return PlainTrack(seen, take(acted, slice(1)), np.zeros(1), [{}, {}], agent=agent)

    def _empty(self, track: PlainTrack) -> Any:
        observation_space, action_space = self.env_spaces(track.agent)
        return SingleAgentEpisode(
            observation_space=observation_space,
            action_space=action_space,
            agent_id=track.agent,
            module_id=track.module,
        )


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


def _play(track: PlainTrack, t: int, episode: Any) -> None:
    # Connectors may write into what they are shown.
    observation = copy.deepcopy(take(track.observations, t))
    if not t:
        episode.add_env_reset(observation, track.infos[0])
        return
    episode.add_env_step(
        observation,
        take(track.actions, t - 1),
        track.rewards[t - 1],
        track.infos[t],
        terminated=track.terminated and t == len(track),
        truncated=track.truncated and t == len(track),
    )


def _has_statistics(connector: Any) -> bool:
    filters = (connector._filters or {}).values()
    return any(stats.n > 1 for one in filters for stats in tree.flatten(one.running_stats))


def _normalized(actions: Array, space: gym.Space[Any]) -> Array:
    """The inverse of RLlib's `unsquash_action`. Its `normalize_action` ignores infinite bounds."""
    if not isinstance(space, gym.spaces.Box) or not space.is_bounded():
        return actions
    if actions.dtype.kind != "f":
        return actions - space.low
    width = np.where(space.high > space.low, space.high - space.low, 1)
    return np.clip((actions - space.low) * 2 / width - 1, -1, 1).astype(actions.dtype)
