"""Learning for APPO and IMPALA, whose learners update on a thread."""

from __future__ import annotations

from collections.abc import Callable
from itertools import cycle, islice
from typing import Any

import ray
from ray.rllib.core.learner.training_data import TrainingData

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
        data = self._training_data(episodes)
        try:
            self._on_each(learner_thread.watch)
            early = self._algo.learner_group.update(training_data=data, **options)
            late = self._on_each(learner_thread.finish)
        finally:
            self._on_each(learner_thread.release)
        return [result for results in (early, *late) for result in results if result]

    def _training_data(self, episodes: list[Any]) -> TrainingData:
        """As in `train()`, each learner gets whole episodes."""
        config = self._algo.config
        count = config.num_learners or 1
        if config.num_aggregator_actors_per_learner:
            # These learners have no connectors, and take only batches.
            shaped = self._shaping.shaped(episodes) if self._shaping.active else episodes
            batches = map(self._learners.aggregators.make_batch, _dealt(shaped, count))
            return TrainingData(batch_refs=[ray.put(batch) for batch in batches])
        if count == 1:
            return TrainingData(episodes=episodes)
        # RLlib shares references out whole, but would cut plain episodes.
        return TrainingData(episodes_refs=[ray.put(own) for own in _dealt(episodes, count)])

    def _on_each(self, function: Callable[[Any], Any]) -> list[Any]:
        answers = self._learners.call_each(function)
        for answer in answers:
            if isinstance(answer, Failure):
                raise user_error(answer, "The learner's update")
        return answers


def _dealt(episodes: list[Any], count: int) -> list[list[Any]]:
    """The episodes in `count` lists, in their order, with steps about evenly shared.

    Too few are repeated, since RLlib's cut through a turn-based game loses a move, or raises.
    """
    shards: list[list[Any]] = [[] for _ in range(count)]
    steps = [0] * count
    for episode in islice(cycle(episodes), max(len(episodes), count)):
        fewest = steps.index(min(steps))
        shards[fewest].append(episode)
        steps[fewest] += episode.agent_steps()
    return shards
