"""Draws train batches from episodes.

This file is pickled by value for Ray's workers, so it imports nothing from rlinspect.
"""

from __future__ import annotations

import gc
import math
import pickle
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import ray
from ray.rllib.offline.input_reader import InputReader
from ray.rllib.offline.offline_prelearner import OfflinePreLearner
from ray.rllib.policy.sample_batch import concat_samples
from ray.rllib.utils.numpy import convert_to_numpy
from ray.rllib.utils.replay_buffers.episode_replay_buffer import EpisodeReplayBuffer

Rows = dict[str, Any]


class Drawer:
    """RLlib's own sampling and learner connectors, over all the episodes that it is given."""

    def __init__(self, config: Any, **prelearner_options: Any) -> None:
        self._prelearner = OfflinePreLearner(config=config, **prelearner_options)
        self._batch_size = config.train_batch_size_per_learner
        self._rng = np.random.default_rng(config.seed)

    @property
    def takes_episodes(self) -> bool:
        """Whether this version of RLlib draws from the buffer that `hold` replaces."""
        return hasattr(self._prelearner, "episode_buffer")

    def hold(self, episodes: Sequence[Any]) -> None:
        buffer = EpisodeReplayBuffer(capacity=sum(map(len, episodes)) + 1)
        buffer.rng = self._rng
        buffer.add(list(episodes))
        self._prelearner.episode_buffer = buffer

    def draw(self) -> Rows:
        """One train batch, in which every step held is as likely as any other."""
        rows = self._prelearner({"item": []})
        return {name: convert_to_numpy(values, reduce_type=False) for name, values in rows.items()}

    def __call__(self, groups: Rows) -> Iterator[Rows]:
        """As a Ray Data step: from each pickled group of episodes, about as many steps as it has."""
        for group in groups["episodes"]:
            episodes = [pickle.loads(pickled) for pickled in pickle.loads(group)]
            for number, episode in enumerate(episodes):
                # A small dataset is in a group several times, and a buffer would join those.
                episode.id_ = f"{episode.id_}.{number}"
            self.hold(episodes)
            batches = sum(map(len, episodes)) / self._batch_size
            for _ in range(int(batches + self._rng.random())):
                yield self.draw()


def keeps_iterator(learner: Any) -> bool:
    return hasattr(learner, "iterator")


def stop_reading(learner: Any) -> None:
    """A learner keeps the first iterator that it is given, and ignores all later ones."""
    reading, learner.iterator = learner.iterator, None
    stop_pipeline(getattr(getattr(reading, "_iterator", None), "_base_dataset", None))
    del reading
    gc.collect()


def stop_pipeline(dataset: Any) -> None:
    """Free the CPUs that a dataset's actors hold."""
    if (executor := getattr(dataset, "_current_executor", None)) is not None:
        executor.shutdown(force=True)


class EpisodeReader(InputReader):
    """For the old stack: goes through the episodes in a new random order each time."""

    def __init__(self, episodes: Sequence[Any], worker: Any, version: str) -> None:
        config = worker.config
        self.version = version
        self._episodes = episodes
        self._policy = next(iter(worker.policy_map.values())) if config.postprocess_inputs else None
        self._batch_size = math.ceil(config.train_batch_size / max(config.num_env_runners, 1))
        seed = None if config.seed is None else (config.seed, worker.worker_index)
        self._rng = np.random.default_rng(seed)
        self._order: list[int] = []
        self._rest: Any = None

    def next(self) -> Any:
        pieces, wanted = [], self._batch_size
        while wanted:
            episode = self._next_episode() if self._rest is None else self._rest
            self._rest = episode[wanted:] if len(episode) > wanted else None
            pieces.append(episode[: min(wanted, len(episode))])
            wanted -= len(pieces[-1])
        return concat_samples(pieces).copy()

    def _next_episode(self) -> Any:
        self._order = self._order or self._rng.permutation(len(self._episodes)).tolist()
        episode = self._episodes[self._order.pop()].copy()
        return self._policy.postprocess_trajectory(episode) if self._policy else episode


def catch_up(worker: Any, shared: Any, version: str) -> None:
    """Fetch the episodes from Ray's object store, unless the worker has them."""
    if getattr(worker.input_reader.child, "version", None) != version:
        read_from(worker, ray.get(shared), version)


def read_from(worker: Any, episodes: Sequence[Any], version: str) -> None:
    worker.input_reader.child = EpisodeReader(episodes, worker, version)
    worker.input_reader.buffer.clear()
