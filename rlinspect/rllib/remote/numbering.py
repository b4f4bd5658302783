"""Numbers the steps that go into a train batch.

The numbers become a column when RLlib's connectors read the episodes, and so travel through padding
and regrouping. The loss itself never sees them.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

import numpy as np

from ...model.columns import Array
from .internals import learner_connectors
from .lineage import UNTRACED, Chunk

# A key of a replay sample's `custom_data`: (episode id, t) of the stored step that it came from.
ORIGIN = "rlinspect_origin"
# A key of an episode's `custom_data`: how many of the env's first steps RLlib took for a reset.
MISSED_STEPS = "rlinspect_missed_steps"
ROW = "rlinspect_row"


def agent_episodes(episodes: Sequence[Any]) -> Iterator[tuple[Any, Any]]:
    """Each SingleAgentEpisode in a list of RLlib's episodes, after the episode that holds it."""
    for episode in episodes:
        agents = getattr(episode, "agent_episodes", None)
        for own in [episode] if agents is None else agents.values():
            yield episode, own


def first_t(episode: Any) -> int:
    """The recording's `t` for the first step of a SingleAgentEpisode, or of a chunk of one."""
    return episode.t_started + episode.custom_data.get(MISSED_STEPS, 0)


class Numbering:
    """Make it before the connectors run, since they rename and lengthen the episodes."""

    def __init__(self, episodes: Sequence[Any]) -> None:
        self.chunks: list[Chunk] = []
        # By id(): the episode, so that the id stays its own, and its steps' numbers.
        self._numbers: dict[int, tuple[Any, Array]] = {}
        first = 1
        for whole, episode in agent_episodes(episodes):
            if length := len(episode):
                own = episode.multi_agent_episode_id or whole.id_, first_t(episode)
                episode_id, t = episode.custom_data.get(ORIGIN, own)
                self.chunks.append((episode_id, episode.agent_id, t, length))
                self._numbers[id(episode)] = episode, np.arange(first, first + length)
                first += length

    def of(self, episode: Any) -> Array:
        """A number for each step that the episode has now. A bootstrap step repeats the last."""
        _, numbers = self._numbers.get(id(episode), (None, np.zeros(0)))
        if len(numbers) and len(episode) - len(numbers) in (0, 1):
            return np.append(numbers, numbers[-1])[: len(episode)]
        return np.full(len(episode), UNTRACED)


def is_rllibs(piece: Any) -> bool:
    """Whether a connector piece is one that RLlib builds its own pipelines from."""
    return type(piece).__module__.startswith("ray.rllib.connectors.") and not hasattr(
        piece, "connectors"
    )


def rows_keep_their_order(learner: Any, batch: Any) -> bool:
    """True if RLlib's own connectors just laid one module's steps end to end to make `batch`."""
    return (
        not learner.config.is_multi_agent
        # The module's `is_stateful` would make an initial state, which may draw random numbers.
        and not any("seq_lens" in part for part in batch.policy_batches.values())
        and all(map(is_rllibs, learner_connectors(learner) or [learner]))
    )


class SamplesInOrder:
    """Replay samples as `rows_keep_their_order` lays them: those with one id stand together.

    Make it after the connectors, which may rename samples. A column would cost DQN several percent,
    since the connectors pay for it at each sample. Few batches are kept, so the sorting waits.
    """

    __slots__ = ("_ids", "_lengths", "_origins")

    def __init__(self, samples: Sequence[Any], origins: list[tuple[str, int]]) -> None:
        self._origins, self._ids = origins, [sample.id_ for sample in samples]
        self._lengths = [sample.t - sample.t_started for sample in samples]

    @property
    def rows(self) -> int:
        return sum(self._lengths)

    def numbers(self) -> Array:
        return np.arange(1, 1 + self.rows)

    def __iter__(self) -> Iterator[Chunk]:
        by_id: dict[str, list[Chunk]] = defaultdict(list)
        for own_id, (episode_id, t), length in zip(self._ids, self._origins, self._lengths):
            by_id[own_id].append((episode_id, None, t, length))
        return chain.from_iterable(by_id.values())
