"""Numbers the steps that go into a train batch.

Each step is numbered in its episode's model outputs, so the number travels through the learner
connectors like any column. The loss itself never sees it.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from ray.rllib.env.utils.infinite_lookback_buffer import InfiniteLookbackBuffer

from .capture import Chunk

# A key of a replay sample's `custom_data`: (episode id, t) of the stored step that it came from.
ORIGIN = "rlinspect_origin"
ROW = "rlinspect_row"


def agent_episodes(episodes: Sequence[Any]) -> Iterator[tuple[Any, Any]]:
    """Each SingleAgentEpisode in a list of RLlib's episodes, after the episode that holds it."""
    for episode in episodes:
        agents = getattr(episode, "agent_episodes", None)
        for own in [episode] if agents is None else agents.values():
            yield episode, own


def number_steps(episodes: Sequence[Any], numbered: list[Any]) -> list[Chunk]:
    """`numbered` gets each episode that is changed, also if this fails halfway."""
    chunks, first = [], 1
    for whole, episode in agent_episodes(episodes):
        if length := len(episode):
            own = episode.multi_agent_episode_id or whole.id_, episode.t_started
            episode_id, t = episode.custom_data.get(ORIGIN, own)
            chunks.append(Chunk(episode_id, episode.agent_id, t, length))
            numbered.append(episode)
            episode.extra_model_outputs[ROW] = InfiniteLookbackBuffer(
                np.arange(first, first + length)
            )
            first += length
    return chunks
