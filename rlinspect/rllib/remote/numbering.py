"""Numbers the steps that go into a train batch.

Each step is numbered in its episode's model outputs, so the number travels through the learner
connectors like any column. The loss itself never sees it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain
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


def rows_keep_their_order(learner: Any) -> bool:
    """True if RLlib's own connectors just lay one module's steps end to end."""
    pieces = getattr(learner._learner_connector, "connectors", [learner])
    return (
        not learner.config.is_multi_agent
        and not any(module.is_stateful() for module in learner.module.values())
        and all(type(piece).__module__.startswith("ray.rllib.connectors.") for piece in pieces)
    )


def chunks_in_order(samples: Sequence[Any]) -> list[Chunk]:
    """Replay samples as `rows_keep_their_order` lays them: those with one id stand together.

    A column would cost DQN several percent, since the connectors pay for it at each sample.
    """
    by_id: dict[str, list[Chunk]] = defaultdict(list)
    for sample in samples:
        episode_id, t = sample.custom_data[ORIGIN]
        by_id[sample.id_].append(Chunk(episode_id, None, t, len(sample)))
    return list(chain.from_iterable(by_id.values()))
