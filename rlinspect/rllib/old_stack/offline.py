"""Gives an old-stack algorithm's workers other data to read."""

from __future__ import annotations

import functools
import uuid
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import ray
from ray.rllib.offline.json_reader import JsonReader
from ray.rllib.policy.sample_batch import SampleBatch

from ...formats.files import data_files
from ...model.trajectory import EpisodeData, transition_columns
from ..datasets import drawing


class OldStack:
    def __init__(self, algo: Any) -> None:
        self._algo = algo
        self._version = ""
        # The episodes in Ray's object store, for remote workers.
        self._shared: Any = None

    def needs(self) -> list[str]:
        """What `feed` and the units rely on, by its path from the algorithm."""
        return ["env_runner.input_reader.child", "env_runner.input_reader.buffer"]

    def unsupported(self) -> str | None:
        policy = self._algo.get_policy(next(iter(self._algo.config.policies)))
        if not isinstance(self._algo.config.input_, (str, list, tuple)) or not isinstance(
            self._reader(), (JsonReader, drawing.EpisodeReader)
        ):
            return "on the old API stack, only input_ of JSON paths can be changed"
        if policy.is_recurrent():
            return "its model is recurrent, and old-stack files hold the states that it needs"
        if isinstance(policy.action_space, (gym.spaces.Dict, gym.spaces.Tuple)):
            return "the old API stack flattens its Dict or Tuple actions"
        return None

    def in_use(self, path: Any) -> list[Path]:
        files = data_files(path)
        listed = {Path(file).resolve() for file in getattr(self._reader(), "files", ())}
        return [file for file in files if file.resolve() in listed] or files

    def prepare(self, episodes: Sequence[EpisodeData]) -> list[Any]:
        return [_sample_batch(episode) for episode in episodes]

    def feed(self, datasets: Sequence[Sequence[Any]]) -> None:
        episodes = [episode for dataset in datasets for episode in dataset]
        self._shared = ray.put(episodes) if self._algo.config.num_env_runners else None
        self._version = uuid.uuid4().hex
        drawing.read_from(self._algo.env_runner, episodes, self._version)
        self.keep_feeding()

    def keep_feeding(self) -> None:
        """Bring every remote worker up to date. A restarted one is back at the config's files."""
        if self._shared is None:
            return
        update = functools.partial(drawing.catch_up, shared=self._shared, version=self._version)
        self._algo.env_runner_group.foreach_env_runner(update, local_env_runner=False)

    def rest(self) -> None:
        """Nothing runs between train steps."""

    def _reader(self) -> Any:
        return getattr(self._algo.env_runner.input_reader, "child", None)


def _sample_batch(episode: EpisodeData) -> Any:
    (trajectory,) = episode.trajectories
    steps = len(trajectory)
    number = int(episode.id) if episode.id.isdecimal() and len(episode.id) < 19 else None
    return SampleBatch(
        transition_columns(trajectory)
        | {
            "rewards": trajectory.rewards.astype(np.float32),
            "infos": np.fromiter(trajectory.infos[:steps], object, steps),
            "eps_id": np.full(steps, zlib.crc32(episode.id.encode()) if number is None else number),
            "agent_index": np.zeros(steps, np.int64),
        }
    )
