"""A tap on an algorithm in the user's own process, with all that they can ask of it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from ..capture.options import Options
from ..errors import ArgumentError, RLInspectError, UnsupportedError
from ..model.columns import Array
from ..model.events import RunSettings
from ..model.trajectory import EpisodeData
from ..store.store import Store
from ..tracebacks import Failure
from . import shipping
from .algorithm_tap import AlgorithmTap
from .new_stack.shaping import EpisodeShaping
from .old_stack.shaping import BatchShaping
from .prediction import explores_at, predict
from .remote import runner_calls
from .shaping.base import Shaping


class Connection(AlgorithmTap):
    def __init__(self, algo: Any, store: Store, options: Options) -> None:
        self.store = store
        super().__init__(algo, store, options)

    @property
    def trains_offline(self) -> bool:
        # RLlib's own `is_offline` is false on the old stack.
        return self.algo.config.input_ not in ("sampler", None)

    @property
    def buffer(self) -> Any:
        """The replay buffer that the algorithm now draws from, or None."""
        return self.algo.local_replay_buffer

    def foreach_env(self, function: Callable[[Any], Any]) -> list[Any]:
        if not callable(function):
            raise ArgumentError(
                f"foreach_env takes a function of an env, not {function!r}. "
                "For example: ins.foreach_env(lambda env: env.state)."
            )
        if "train" in self._obstacles:
            raise UnsupportedError(self._obstacles["train"])
        if self.algo.config.num_env_runners:
            shipping.require_picklable(function, "The function given to foreach_env")
        with self.gap:
            training = self._runners.get("train")
            answers = training.call(runner_calls.call_on_envs, function) if training else []
        if any(answer is None for answer in answers):
            raise UnsupportedError(
                "foreach_env needs single envs, and a vector_entry_point env has none. "
                "Use gym_env_vectorize_mode='sync'."
            )
        results = [r for a in answers for r in (a if isinstance(a, list) else [a])]
        for result in results:
            if isinstance(result, Failure):
                raise shipping.user_error(result, "The function given to foreach_env")
        return results

    @contextmanager
    def reshaping(self) -> Iterator[Shaping]:
        """Change the batch columns or the reward function, between two train steps."""
        shaping = self.shaping
        with self.gap:
            earlier = shaping.reward
            try:
                yield shaping
                self.set_options(shaping.for_runners(self.options))
            except RLInspectError:
                shaping.reward = earlier
                raise
            if shaping.reward is not None:
                # A loop of one's own may update again within this iteration.
                self.store.take(RunSettings({"rewards_rewritten_from": self.iteration}))

    def predict(self, episode: EpisodeData, phase: str) -> list[dict[str, Array]]:
        with self.gap:
            at = explores_at(self.algo, phase) if self.new_stack else None
            return predict(self.learners.call, episode, new_stack=self.new_stack, explore_at=at)

    def _hook(self, options: Options) -> None:
        super()._hook(options)
        shaping = EpisodeShaping if self.new_stack else BatchShaping
        self.shaping: Shaping = shaping(self.algo, self.patches, self.report)

    def _adopt(self, options: Options) -> None:
        self.store.resize(options.memory)
        super()._adopt(options)

    def _on_remote_call(self) -> None:
        # An open dashboard then reads, and a read fetches.
        if not self.in_iteration:
            with self.guard:
                self.store.changed()

    def _end_iteration(self) -> None:
        if not (self.closed or self._behind):
            self.shaping.warn_of_unseen_keys()
        super()._end_iteration()
