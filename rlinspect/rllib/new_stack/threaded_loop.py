"""Learning for APPO and IMPALA, whose learners update on a thread."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import ray
from ray.rllib.utils.minibatch_utils import ShardEpisodesIterator

from ...tracebacks import Failure
from ..learners import Learners
from ..remote import learner_thread
from ..shipping import user_error
from .loop import EpisodeHalves
from .shaping import EpisodeShaping


class ThreadedHalves(EpisodeHalves):
    def __init__(self, algo: Any, learners: Learners, shaping: EpisodeShaping) -> None:
        super().__init__(algo)
        self._learners, self._shaping = learners, shaping

    def obstacle(self) -> str | None:
        return super().obstacle() or self._on_each(learner_thread.obstacle)[0]

    def _update_learners(self, episodes: Any, /, **options: Any) -> list[Any]:
        # Learners behind aggregator actors have no connectors, and take only batches.
        if self._algo.config.num_aggregator_actors_per_learner:
            options["batch_refs"] = [ray.put(batch) for batch in self._aggregated(episodes)]
        else:
            options["episodes"] = episodes
        try:
            self._on_each(learner_thread.watch)
            early = self._algo.learner_group.update(**options)
            late = self._on_each(learner_thread.finish)
        finally:
            self._on_each(learner_thread.release)
        return [result for results in (early, *late) for result in results if result]

    def _aggregated(self, episodes: list[Any]) -> list[Any]:
        """One batch for each learner."""
        config = self._algo.config
        if self._shaping.active:
            episodes = self._shaping.shaped(episodes)
        shards = ShardEpisodesIterator(
            episodes, config.num_learners or 1, config.episode_lookback_horizon
        )
        return [self._learners.aggregators.make_batch(shard) for shard in shards]

    def _on_each(self, function: Callable[[Any], Any]) -> list[Any]:
        answers = self._learners.call_each(function)
        for answer in answers:
            if isinstance(answer, Failure):
                raise user_error(answer, "The learner's update")
        return answers
