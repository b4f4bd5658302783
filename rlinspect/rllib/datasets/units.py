"""Episodes in the units that an offline algorithm trains on."""

from __future__ import annotations

import dataclasses
from collections.abc import Hashable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import gymnasium as gym
import numpy as np
import tree
from ray.rllib.env import INPUT_ENV_SINGLE_SPACES, INPUT_ENV_SPACES
from ray.rllib.models.preprocessors import get_preprocessor
from ray.rllib.utils.spaces.space_utils import clip_action, normalize_action

from ...episodes import Episode, Episodes
from ...episodes.fitting import fit, take
from ...episodes.given import plain_episodes
from ...episodes.plain import PlainEpisode, PlainTrack
from ...errors import ArgumentError
from ...model.packet import MODEL_ACTION
from ..conversion import Units

if TYPE_CHECKING:
    from ..connection import Connection

Spaces = tuple[gym.Space[Any], gym.Space[Any]]


class OfflineUnits(Units):
    """Recorded episodes are in the env's units. Files are taken as the config's own files are."""

    def __init__(self, connection: Connection, example: Episode) -> None:
        """`example` is one of the episodes that the algorithm trains on already."""
        super().__init__(connection)
        # False at first, since finding the module's space goes through `_observed` too.
        self._stay_raw = False
        self._trained_on = self._space_like(example)
        self._stay_raw = self._trained_on is self.env_spaces(None)[0]

    def converted(self, episodes: Episodes, units: str | None) -> list[PlainEpisode]:
        """`units` is "env", "module", or None to go by where each episode comes from."""
        recorded, result = [], []
        for episode in episodes:
            if units == "env" or (units is None and episode.phase != "offline"):
                recorded.append(episode)
            else:
                result += self._from_file(episode, in_module_units=units == "module")
        return result + self.convert(self.read(recorded))

    def _from_file(self, episode: Episode, in_module_units: bool) -> list[PlainEpisode]:
        try:
            plain = self._fitted(episode, self._trained_on)
        except ArgumentError as misfit:
            try:
                plain = self._fitted(episode, self.env_spaces(None)[0])
            except ArgumentError:
                raise misfit from None
            for track in (track for one in plain for track in one.tracks):
                (track.observations,) = self._observed([track], self._frozen_connectors(plain))
        for track in (track for one in plain for track in one.tracks):
            chosen = episode._steps.after.columns(MODEL_ACTION).values()
            if not chosen or not all(column.mask().all() for column in chosen):
                track.actions = track.actions if in_module_units else self._as_read(track.actions)
            elif self._config.normalize_actions:
                # The file has both the env's actions and the module's.
                actions = episode._read(episode._steps.after, MODEL_ACTION)
                space, where = self.env_spaces(None)[1], f"episode {episode.id}"
                track.actions = fit(actions, space, "model.action", where, bounded=False)
        return [dataclasses.replace(one, processed=True) for one in plain]

    def _fitted(self, episode: Episode, observation_space: gym.Space[Any]) -> list[PlainEpisode]:
        def spaces(agent: Hashable) -> Spaces:
            self.env_spaces(agent)
            return observation_space, self._unbounded_actions

        return plain_episodes(episode, spaces, spaces)

    def _as_read(self, actions: Any) -> Any:
        """The new stack trains on a file's actions as they are."""
        return actions

    @cached_property
    def _pipeline(self) -> Any:
        # On the new stack, an offline algorithm's only runners are those that evaluate.
        runner = getattr(self._algo.eval_env_runner_group, "local_env_runner", None)
        if runner is not None:
            return runner._env_to_module
        spaces = self._algo.offline_data.spaces
        single = spaces.get(INPUT_ENV_SINGLE_SPACES, spaces[INPUT_ENV_SPACES])
        return self._config.build_env_to_module_connector(spaces={INPUT_ENV_SINGLE_SPACES: single})

    @cached_property
    def _unbounded_actions(self) -> gym.Space[Any]:
        return _unbounded(self.env_spaces(None)[1])

    def _space_like(self, example: Episode) -> gym.Space[Any]:
        """The module's observations, unless the data is raw and learner connectors do the rest."""
        processed = self.module_spaces(None)[0]
        try:
            self._fitted(example, processed)
        except ArgumentError:
            if self._config._learner_connector is not None:
                return self.env_spaces(None)[0]
        return processed

    def _observed(self, tracks: Sequence[PlainTrack], connectors: list[Any]) -> list[Any]:
        return super()._observed(tracks, [] if self._stay_raw else connectors)


class OldStackUnits(OfflineUnits):
    def env_spaces(self, agent: Hashable) -> Spaces:
        if agent is not None:
            raise ArgumentError(
                "The data has several agents, and this algorithm has one. Give one agent's rows of "
                "the step table, without the column agent_id."
            )
        space = self._policy.observation_space
        return getattr(space, "original_space", space), self._policy.action_space

    def module_spaces(self, agent: Hashable) -> Spaces:
        return self._policy.observation_space, self.env_spaces(agent)[1]

    @cached_property
    def _policy(self) -> Any:
        return self._algo.get_policy(next(iter(self._config.policies)))

    @cached_property
    def _connectors(self) -> list[Any]:
        return []

    def _observed(self, tracks: Sequence[PlainTrack], _: list[Any]) -> list[Any]:
        space = self.env_spaces(None)[0]
        if space is self._policy.observation_space or isinstance(space, gym.spaces.Box):
            return [track.observations for track in tracks]
        flatten = get_preprocessor(space)(space, self._config.model).transform
        return [
            np.array([flatten(take(track.observations, t)) for t in range(len(track) + 1)])
            for track in tracks
        ]

    def _as_read(self, actions: Any) -> Any:
        config, space = self._config, self._policy.action_space_struct
        if config.clip_actions:
            actions = clip_action(actions, space)
        if config.normalize_actions and not config.actions_in_input_normalized:
            actions = normalize_action(actions, space)
        return tree.map_structure(np.asarray, actions)


def _unbounded(space: gym.Space[Any]) -> gym.Space[Any]:
    """What a module chose may lie outside the env's bounds."""
    if isinstance(space, gym.spaces.Dict):
        return gym.spaces.Dict({key: _unbounded(part) for key, part in space.spaces.items()})
    if isinstance(space, gym.spaces.Tuple):
        return gym.spaces.Tuple([_unbounded(part) for part in space.spaces])
    if isinstance(space, gym.spaces.Box):
        return gym.spaces.Box(-np.inf, np.inf, space.shape, space.dtype.type)
    return space
