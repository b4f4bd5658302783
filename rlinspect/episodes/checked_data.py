"""Files, recorded episodes and step tables, as data that is checked against the spaces."""

from __future__ import annotations

import os
from typing import Any

import pandas as pd

from .. import formats
from ..errors import ArgumentError
from ..model.trajectory import EpisodeData
from ..store.trajectories import env_trajectory, steps_by_agent
from .collection import Episodes
from .episode import AgentEpisode, Episode
from .fitting import SpacesOf, fitted
from .from_table import table_episodes


def checked_data(item: Any, spaces_of: SpacesOf) -> list[EpisodeData]:
    """The episodes in one thing that `replay.add` or `offline.add` is given, in the env's units."""
    if isinstance(item, (str, os.PathLike)):
        item = Episodes(formats.read_store(item))
    if isinstance(item, Episodes):
        return [_recorded(episode, spaces_of) for episode in item]
    if isinstance(item, (Episode, AgentEpisode)):
        return [_recorded(item, spaces_of)]
    if isinstance(item, pd.DataFrame):
        return table_episodes(item, spaces_of)
    raise ArgumentError(
        f"A {type(item).__name__} is not data that can be added. Give Episodes such as "
        "ins.episodes.best(5), RLlib episodes, a step table as a DataFrame, or a path."
    )


def _recorded(episode: Episode | AgentEpisode, spaces_of: SpacesOf) -> EpisodeData:
    agents = steps_by_agent(episode._snapshot) if isinstance(episode, Episode) else [episode._steps]
    trajectories = [env_trajectory(steps) for steps in agents if len(steps)]
    return EpisodeData(
        episode.id, [fitted(each, spaces_of, episode.id) for each in trajectories if len(each)]
    )
