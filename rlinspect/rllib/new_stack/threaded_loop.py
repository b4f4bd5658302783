"""Learning for APPO and IMPALA, whose learners update on a thread."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ...tracebacks import Failure
from ..learners import Learners
from ..remote import learner_thread
from ..shipping import user_error
from .loop import EpisodeHalves


class ThreadedHalves(EpisodeHalves):
    def __init__(self, algo: Any, learners: Learners) -> None:
        super().__init__(algo)
        self._learners = learners

    def obstacle(self) -> str | None:
        config = self._algo.config
        if config.num_aggregator_actors_per_learner:
            return (
                "leaves its connectors to aggregator actors. Set "
                "config.learners(num_aggregator_actors_per_learner=0)"
            )
        if config.num_gpus_per_learner:
            return "loads its batches to the GPU on threads that cannot be waited for"
        return super().obstacle() or self._on_each(learner_thread.obstacle)[0]

    def _update_learners(self, **arguments: Any) -> list[Any]:
        try:
            self._on_each(learner_thread.watch)
            early = super()._update_learners(**arguments)
            late = self._on_each(learner_thread.finish)
        finally:
            self._on_each(learner_thread.release)
        return [result for results in (early, *late) for result in results if result]

    def _on_each(self, function: Callable[[Any], Any]) -> list[Any]:
        answers = self._learners.call_each(function)
        for answer in answers:
            if isinstance(answer, Failure):
                raise user_error(answer, "The learner's update")
        return answers
