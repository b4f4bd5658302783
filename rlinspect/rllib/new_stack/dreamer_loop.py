"""Learning for DreamerV3, whose learner takes batches of sequences and not episodes."""

from __future__ import annotations

from typing import Any

import gymnasium as gym
from ray.rllib.env import INPUT_ENV_SINGLE_SPACES
from ray.rllib.policy.sample_batch import MultiAgentBatch, SampleBatch
from ray.rllib.utils.numpy import one_hot
from ray.rllib.utils.replay_buffers import EpisodeReplayBuffer

from ..loop.inputs import learner_copies
from .loop import EpisodeHalves


class DreamerHalves(EpisodeHalves):
    ADD = "algo.replay_buffer.add"

    @property
    def _buffer(self) -> Any:
        return self._algo.replay_buffer

    def checked(self, given: Any) -> MultiAgentBatch:
        """Sequences that are drawn from the given episodes alone."""
        episodes = _joined(learner_copies(given, self._algo, off_policy=False))
        buffer = EpisodeReplayBuffer(capacity=sum(map(len, episodes)))
        buffer.rng = self._buffer.rng
        buffer.add(episodes)
        return self._sequences(buffer)

    def steps_until_learning_starts(self) -> int:
        config, held = self._algo.config, self._buffer.get_num_timesteps()
        # An empty buffer is an error, which says how to fill it.
        return max(config.batch_size_B * config.batch_length_T - held, 0) if held else 0

    def _draw(self) -> MultiAgentBatch:
        return self._sequences(self._buffer)

    def _update_learners(self, batch: Any, /, **options: Any) -> list[Any]:
        return self._algo.learner_group.update(batch=batch, **options)

    def _sequences(self, buffer: Any) -> MultiAgentBatch:
        config = self._algo.config
        columns = buffer.sample(
            batch_size_B=config.batch_size_B, batch_length_T=config.batch_length_T
        )
        _, space = self._algo.spaces[INPUT_ENV_SINGLE_SPACES]
        if isinstance(space, gym.spaces.Discrete):
            columns["actions_ints"] = columns["actions"]
            columns["actions"] = one_hot(columns["actions"], depth=int(space.n))
        return SampleBatch(columns).as_multi_agent()


def _joined(chunks: list[Any]) -> list[Any]:
    """Chunks that follow on become one episode. Each has its own id, or the buffer would join it."""
    episodes: list[Any] = []
    latest: dict[str, Any] = {}
    for chunk in chunks:
        head = latest.get(chunk.id_)
        if head is not None and not head.is_done and head.t == chunk.t_started:
            head.concat_episode(chunk)
        else:
            episodes.append(chunk)
            latest[chunk.id_] = chunk
    for number, episode in enumerate(episodes):
        episode.id_ = str(number)
    return episodes
