"""Counts the iterations of a loop of one's own, and takes turns with RLlib's."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ray.rllib.algorithms.algorithm import TrainIterCtx
from ray.rllib.algorithms.dreamerv3.dreamerv3 import DreamerV3
from ray.rllib.algorithms.impala.impala_learner import IMPALALearner

from ...errors import DetachedError, UnsupportedError
from ...interrupts import interruptible, uninterrupted
from ..connection import Connection
from ..new_stack.dreamer_loop import DreamerHalves
from ..new_stack.loop import EpisodeHalves
from ..new_stack.shaping import EpisodeShaping
from ..new_stack.threaded_loop import ThreadedHalves
from ..old_stack.loop import BatchHalves
from ..recovery import recovering
from ..remote.internals import (
    ITERATION_NEEDS,
    begin_iteration,
    restore_runners,
    syncs_runners_itself,
)
from .halves import Halves


class Loop:
    """An iteration begins with each sample, and with each update that does not follow a sample."""

    def __init__(self, connection: Connection) -> None:
        self._connection, self._algo = connection, connection.algo
        algo = self._algo
        config = algo.config
        if algo.env_runner_group is None or config.is_offline or config.input_ != "sampler":
            raise UnsupportedError(
                f"sample() and learn() need runners that step an env, and this "
                f"{type(algo).__name__} reads its data instead. Use ins.train() or algo.train()."
            )
        halves = _halves_for(connection)
        needs = (*ITERATION_NEEDS, halves.OWN_ITERATION, *halves.NEEDS)
        if missing := [name for name in needs if not hasattr(algo, name)]:
            raise UnsupportedError(
                f"sample() and learn() need {missing}, which this version of RLlib lacks. Use "
                "ins.train() or algo.train()."
            )
        self._halves = halves
        self._iteration_without_update: int | None = None
        # What train() would count as one iteration. Runners' states are synced at its end.
        self._period: Any = None
        patches = connection.new_patches()
        patches.wrap(algo, halves.OWN_ITERATION, self._around_iteration)
        connection.on_close.append(patches.undo)
        connection.on_close_if_actors_live(halves.hand_back)

    def sample(self, steps: int | None, episodes: int | None) -> Any:
        if episodes is not None and not self._connection.new_stack:
            raise UnsupportedError(
                "The old API stack cannot sample a number of episodes. Give steps, and for whole "
                "episodes set config.env_runners(batch_mode='complete_episodes')."
            )
        if self._connection.is_inside_iteration and not _has_own_training_step(self._algo):
            raise UnsupportedError(
                "sample() was called in the middle of an iteration, which it would break. Call it "
                "from on_train_result, or use rlinspect.rollout(ins)."
            )
        with self._connection.gap:
            iteration = self._iteration_without_update = self._next_iteration()
            if self._period is None:
                self._period = TrainIterCtx(self._algo).__enter__()
            with uninterrupted(), self._iterating(iteration), interruptible():
                restore_runners(self._algo)
                return self._halves.sample(steps, episodes)

    def learn(self, data: Any) -> dict[str, Any]:
        algo, halves = self._algo, self._halves
        with self._connection.gap:
            self._require_attached()
            if obstacle := halves.obstacle():
                raise UnsupportedError(
                    f"learn() cannot update this {type(algo).__name__}, which {obstacle}. "
                    "ins.train() and algo.train() work."
                )
            waiting = 0
            if data is not None:
                data = halves.checked(data)
            elif not (waiting := halves.steps_until_learning_starts()):
                halves.require_samples()
            follows_sample = self._iteration_without_update == algo.iteration
            iteration = algo.iteration if follows_sample else self._next_iteration()
            self._iteration_without_update = None
            if not waiting:
                self._update(iteration, data)
            each_update = syncs_runners_itself(algo.config)
            if self._period is not None and (self._period.should_stop(True) or each_update):
                period, self._period = self._period, None
                period.__exit__()
                halves.end_period(period)
            result = halves.metrics() | {"training_iteration": iteration}
        return result | ({"steps_until_learning_starts": waiting} if waiting else {})

    @contextmanager
    def _iterating(self, iteration: int) -> Iterator[None]:
        with self._connection.iterating(iteration, brief=True), recovering(self._connection):
            yield

    def _update(self, iteration: int, data: Any) -> None:
        with uninterrupted(), self._iterating(iteration), interruptible():
            updated = self._halves.update(data)
        if not updated:
            raise UnsupportedError(
                "The replay buffer's rows are all removed, or too few stand in a row for n_step, "
                "so learn() has nothing to draw. Add data, or call ins.replay.undo()."
            )

    def _require_attached(self) -> None:
        if self._connection.closed:
            raise DetachedError(
                "The inspector was detached while this call waited for its turn. Call "
                "rlinspect.attach(algo) for a new one."
            )

    def _next_iteration(self) -> int:
        self._require_attached()
        self._connection.iteration = begin_iteration(self._algo)
        return self._algo.iteration

    def _around_iteration(self, iterate: Any) -> Any:
        self._period = None
        with self._connection.guarded():
            self._halves.hand_back()
        return iterate()


def _has_own_training_step(algo: Any) -> bool:
    """The user's may be made of `sample` and `learn`."""
    home = getattr(inspect.unwrap(algo.training_step), "__module__", "")
    return not home.startswith("ray.rllib.")


def _halves_for(connection: Connection) -> Halves:
    algo = connection.algo
    if not connection.new_stack:
        return BatchHalves(algo)
    if algo.learner_group is not None and issubclass(algo.config.learner_class, IMPALALearner):
        assert isinstance(connection.shaping, EpisodeShaping)
        return ThreadedHalves(algo, connection.learners, connection.shaping)
    return DreamerHalves(algo) if isinstance(algo, DreamerV3) else EpisodeHalves(algo)
