"""Episodes in the units that an offline algorithm trains on."""

from __future__ import annotations

import dataclasses
from abc import abstractmethod
from collections.abc import Hashable
from functools import cached_property
from typing import TYPE_CHECKING, Any

import gymnasium as gym
import numpy as np

from ...episodes import Episode, Episodes
from ...episodes.checked_data import checked_data
from ...episodes.fitting import fit
from ...errors import ArgumentError
from ...model.trajectory import EpisodeData, unbatched
from ...store.trajectories import model_outputs
from ..units import Spaces, Units

if TYPE_CHECKING:
    pass


class OfflineUnits(Units):
    """Recorded episodes are in the env's units. Files are taken as the config's own files are."""

    @property
    @abstractmethod
    def _trained_on(self) -> gym.Space[Any]:
        """The space of the observations that the algorithm reads."""

    @abstractmethod
    def _as_read(self, actions: Any) -> Any:
        """What RLlib makes of the actions in a file."""

    def converted(self, episodes: Episodes, units: str | None) -> list[EpisodeData]:
        """`units` is "env", "module", or None to go by where each episode comes from."""
        recorded, result = [], []
        for episode in episodes:
            if units == "env" or (units is None and episode.phase != "offline"):
                recorded.append(episode)
            else:
                result += self._from_file(episode, in_module_units=units == "module")
        return result + self.convert(self.read(recorded))

    def _from_file(self, episode: Episode, in_module_units: bool) -> list[EpisodeData]:
        try:
            found = self._fitted(episode, self._trained_on)
        except ArgumentError as misfit:
            try:
                found = self._fitted(episode, self.env_spaces(None)[0])
            except ArgumentError:
                raise misfit from None
            for raw, converted in zip(found, self.convert(found)):
                raw.trajectories[0].observations = converted.trajectories[0].observations
        for (trajectory,) in (one.trajectories for one in found):
            chosen = model_outputs(episode._steps, len(trajectory)).get("action")
            if chosen is None and not in_module_units:
                trajectory.actions = self._as_read(trajectory.actions)
            elif chosen is not None and self._config.normalize_actions:
                # The file has both the env's actions and the module's.
                space, where = self.env_spaces(None)[1], f"episode {episode.id}"
                trajectory.actions = fit(
                    unbatched(chosen), space, "model.action", where, bounded=False
                )
        return [dataclasses.replace(one, processed=True) for one in found]

    def _fitted(self, episode: Episode, observation_space: gym.Space[Any]) -> list[EpisodeData]:
        def spaces(agent: Hashable) -> Spaces:
            self.env_spaces(agent)
            return observation_space, self._unbounded_actions

        return [one for one in checked_data(episode, spaces) if one.trajectories]

    @cached_property
    def _unbounded_actions(self) -> gym.Space[Any]:
        return _unbounded(self.env_spaces(None)[1])


def _unbounded(space: gym.Space[Any]) -> gym.Space[Any]:
    """What a module chose may lie outside the env's bounds."""
    if isinstance(space, gym.spaces.Dict):
        return gym.spaces.Dict({key: _unbounded(part) for key, part in space.spaces.items()})
    if isinstance(space, gym.spaces.Tuple):
        return gym.spaces.Tuple([_unbounded(part) for part in space.spaces])
    if isinstance(space, gym.spaces.Box):
        return gym.spaces.Box(-np.inf, np.inf, space.shape, space.dtype.type)
    return space
