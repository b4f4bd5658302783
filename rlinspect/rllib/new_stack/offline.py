"""Gives a new-stack algorithm's `OfflineData` other data to read."""

from __future__ import annotations

import atexit
import math
import pickle
import weakref
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import ray
from ray.rllib.core import COMPONENT_RL_MODULE
from ray.rllib.env import INPUT_ENV_SPACES
from ray.rllib.utils.torch_utils import convert_to_torch_tensor

from ...errors import ArgumentError, UnsupportedError
from ...model.trajectory import EpisodeData
from ..datasets import drawing
from ..datasets.drawing import Drawer, Rows
from . import read_options
from .episodes import as_rllib

# From this many steps on, and for remote learners, batches are made in Ray Data's actors.
LARGE_STEPS = 200_000
# A group of episodes is as large as the buffer from which RLlib's own pipeline draws.
_BATCHES_PER_GROUP = 10
# Ray Data starts its actors afresh for each pass over the data, so small data is repeated.
_MIN_BATCHES_PER_PASS = 100
_OFFLINE_DATA_NEEDS = (
    "data_is_mapped",
    "batch_iterators",
    "spaces",
    "module_spec",
    "map_batches_kwargs",
)
_STOPPED_AT_EXIT: weakref.WeakSet[Any] = weakref.WeakSet()


class NewStack:
    def __init__(self, algo: Any) -> None:
        self._algo = algo

    def needs(self) -> list[str]:
        """What `feed` and the units rely on, by its path from the algorithm."""
        algo = self._algo
        learners = "_learner" if algo.learner_group.is_local else "_workers"
        needed = ["_start_time", "config._learner_connector", f"learner_group.{learners}"]
        if getattr(algo.eval_env_runner_group, "local_env_runner", None) is not None:
            needed.append("eval_env_runner_group.local_env_runner._env_to_module")
        return needed + [f"offline_data.{name}" for name in _OFFLINE_DATA_NEEDS]

    def unsupported(self) -> str | None:
        config = self._algo.config
        if config.offline_data_class or config.prelearner_class or config.prelearner_buffer_class:
            return "it reads its data through an offline_data_class or a prelearner of its own"
        if reason := read_options.unsupported(config):
            return reason
        if not hasattr(getattr(self._algo, "offline_data", None), "data"):
            # Ray 2.50 logs the error and builds the algorithm anyway.
            return "RLlib could not read its input, and logged why when it was built"
        return None

    def in_use(self, path: Any) -> list[Path]:
        """Unless it materialized the data, Ray Data lists a folder at each pass."""
        config = self._algo.config
        files = read_options.files_read(config, path)
        listed_at = self._algo._start_time if config.materialize_data else math.inf
        return [file for file in files if file.stat().st_mtime <= listed_at] or files

    def prepare(self, episodes: Sequence[EpisodeData]) -> list[Any]:
        # A copy of the spaces in each episode would take more than most episodes do.
        return [
            as_rllib(EpisodeData(e.id, [replace(t, spaces=(None, None)) for t in e.trajectories]))
            for e in episodes
        ]

    def feed(self, datasets: Sequence[Sequence[Any]]) -> None:
        algo, offline = self._algo, self._algo.offline_data
        config = algo.config.copy(copy_frozen=False)
        config.input_read_episodes, config.input_read_sample_batches = True, False
        state = algo.learner_group.get_state(components=f"learner/{COMPONENT_RL_MODULE}")
        options = {
            "config": config,
            "spaces": offline.spaces[INPUT_ENV_SPACES],
            "module_spec": offline.module_spec,
            "module_state": state["learner"][COMPONENT_RL_MODULE],
        }
        drawer = Drawer(**options)
        if not drawer.takes_episodes:
            raise _lacking("OfflinePreLearner.episode_buffer")
        if not all(_on_learners(algo, drawing.keeps_iterator)):
            raise _lacking("Learner.iterator")
        _try_out(drawer, [dataset[0] for dataset in datasets])
        episodes = [episode for dataset in datasets for episode in dataset]
        if config.num_learners or sum(map(len, episodes)) >= LARGE_STEPS:
            data = _pipeline(episodes, options, offline.map_batches_kwargs)
        else:
            drawer.hold(episodes)
            data = _InProcess(drawer)

        _stop(algo)
        offline.data, offline.data_is_mapped = data, True
        if algo not in _STOPPED_AT_EXIT:
            _STOPPED_AT_EXIT.add(algo)
            # Registered after Ray's own exit handler, so it runs before it.
            atexit.register(_stop_at_exit, weakref.ref(algo))

    def keep_feeding(self) -> None:
        """A restarted learner is handed the current data with its next update."""

    def rest(self) -> None:
        """End the pass under way and its actors. The next update starts another."""
        if ray.is_initialized() and not isinstance(self._algo.offline_data.data, _InProcess):
            _stop(self._algo)


def _stop(algo: Any) -> None:
    drawing.stop_pipeline(algo.offline_data.data)
    algo.offline_data.batch_iterators = None
    _on_learners(algo, drawing.stop_reading)


def _on_learners(algo: Any, function: Callable[[Any], Any]) -> list[Any]:
    group = algo.learner_group
    if group.is_local:
        return [function(group._learner)]
    return ray.get([worker.__ray_call__.remote(function) for worker in group._workers])


def _lacking(name: str) -> UnsupportedError:
    return UnsupportedError(
        f"The datasets cannot be changed: this version of RLlib lacks {name}. Nothing was changed. "
        "Build a new algorithm with all the data, and give it this one's weights."
    )


def _stop_at_exit(reference: weakref.ref[Any]) -> None:
    """A pass that is closed after Ray has shut down starts Ray again, and Python never exits."""
    algo = reference()
    if algo is not None and ray.is_initialized() and algo.learner_group.is_local:
        _stop(algo)


def _try_out(drawer: Drawer, episodes: list[Any]) -> None:
    drawer.hold(episodes)
    try:
        drawer.draw()
    except Exception as error:
        raise ArgumentError(
            "The algorithm's learner connectors cannot make a train batch of this data "
            f"({type(error).__name__}: {error}). Nothing was changed."
        ) from error


def _pipeline(episodes: list[Any], options: dict[str, Any], map_options: dict[str, Any]) -> Any:
    """A Ray dataset of train batches. Its input is groups of episodes mixed from all datasets."""
    config = options["config"]
    batch_size = config.train_batch_size_per_learner
    least = _MIN_BATCHES_PER_PASS * batch_size * max(config.num_learners, 1)
    rng = np.random.default_rng(config.seed)
    passes = math.ceil(least / sum(map(len, episodes)))
    pickled = [pickle.dumps(episode) for episode in episodes]
    blocks, group, steps = [], [], 0
    for index in np.concatenate([rng.permutation(len(episodes)) for _ in range(passes)]).tolist():
        group.append(pickled[index])
        steps += len(episodes[index])
        if steps >= _BATCHES_PER_GROUP * batch_size:
            blocks.append({"episodes": pickle.dumps(group)})
            group, steps = [], 0
    if group:
        blocks.append({"episodes": pickle.dumps(group)})
    # The actors reserve no CPU, or they would wait forever on a machine that has none to spare.
    return ray.data.from_items(blocks, override_num_blocks=len(blocks)).map_batches(
        Drawer,
        fn_constructor_kwargs=options,
        batch_size=1,
        **map_options | {"num_cpus": 0, **_fitting(map_options.get("concurrency"))},
    )


def _fitting(concurrency: Any) -> dict[str, int]:
    cores = max(int(ray.cluster_resources().get("CPU", 1)) - 1, 1)
    return {"concurrency": min(concurrency, cores)} if isinstance(concurrency, int) else {}


class _InProcess:
    """Stands in for a Ray dataset and its iterator, with no actors to start and no end."""

    def __init__(self, drawer: Drawer) -> None:
        self._drawer = drawer

    def iterator(self) -> _InProcess:
        return self

    def iter_batches(
        self, *, batch_size: int, _collate_fn: Callable[[Rows], Any], **_: Any
    ) -> _Batches:
        return _Batches(self._drawer, batch_size, _collate_fn)

    def iter_torch_batches(self, *, batch_size: int, device: Any, **_: Any) -> _Batches:
        return _Batches(self._drawer, batch_size, lambda b: convert_to_torch_tensor(b, device))


class _Batches(Iterator[Any]):
    """Not a generator, which one KeyboardInterrupt would end for good."""

    def __init__(self, drawer: Drawer, size: int, finish: Callable[[Rows], Any]) -> None:
        self._drawer, self._size, self._finish = drawer, size, finish
        self._rows: Rows = {}

    def __next__(self) -> Any:
        # Connectors may add rows, and Ray Data cuts what they return to size in the same way.
        while not self._rows or len(next(iter(self._rows.values()))) < self._size:
            drawn = self._drawer.draw()
            self._rows = {
                k: np.concatenate([self._rows.get(k, v[:0]), v]) for k, v in drawn.items()
            }
        batch = {name: values[: self._size] for name, values in self._rows.items()}
        self._rows = {name: values[self._size :] for name, values in self._rows.items()}
        return self._finish(batch)
