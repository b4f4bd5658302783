"""Shaping on the old API stack: the workers change rewards, and the driver adds the columns."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from ray.rllib.policy.sample_batch import MultiAgentBatch, SampleBatch

from ...capture.options import Options
from ...capture.patches import Patches
from ...errors import UnsupportedError
from ...model.report import Report
from .. import shipping
from ..remote import wire
from ..remote.batch_tap import MARKER
from ..remote.internals import learner_thread
from ..remote.rewards import OBSERVATIONS, RewardFunction, asked_for
from ..shaping.base import Shaping, require_reward
from ..shaping.info_column import name_taken
from .remote.postprocessing import RETURNED, REWARD_FAULT, steps_of


class BatchShaping(Shaping):
    def __init__(self, algo: Any, patches: Patches, report: Report) -> None:
        super().__init__(algo, report)
        if tap := getattr(algo.env_runner, MARKER, None):
            tap.prepare = self._prepare
        if algo.local_replay_buffer is not None:
            patches.wrap(algo.local_replay_buffer, "add", self._around_store)

    def for_runners(self, options: Options) -> Options:
        return replace(super().for_runners(options), reward=self.reward)

    def add_column(self, name: str, function: Callable[[Any], Any] | None, default: Any) -> None:
        policies = self._algo.env_runner.policy_map.cache.values()
        if isinstance(name, str) and any(name in policy.view_requirements for policy in policies):
            raise name_taken(name)
        super().add_column(name, function, default)

    def set_reward(self, function: RewardFunction | None) -> None:
        if self._algo.config.num_env_runners:
            shipping.require_picklable(function, "The function given to set_reward")
        filtered = self._algo.config.observation_filter != "NoFilter"
        if filtered and callable(function) and set(asked_for(function)).intersection(OBSERVATIONS):
            raise UnsupportedError(
                "With an observation_filter, the old API stack does not keep the env's observations "
                "for set_reward. Put what your function needs in the info, or use the new API stack."
            )
        super().set_reward(function)

    def _obstacle(self) -> str | None:
        if self._algo.config.input_ != "sampler":
            return "it reads ready-made batches. Change the data itself instead"
        if learner_thread(self._algo) is not None:
            return "it learns on a thread that an error would end for good. Use the new API stack"
        return None

    def _around_store(self, store: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """A buffer of the user's own may take its batch in any place, or take something else."""
        for batch in (*args, *kwargs.values()):
            if isinstance(batch, (SampleBatch, MultiAgentBatch)):
                for own in batch.as_multi_agent().policy_batches.values():
                    _require_rewards(_notes(own))
        return store(*args, **kwargs)

    def _prepare(self, batch: Any) -> None:
        if not self.active:
            return
        notes = _notes(batch)
        _require_rewards(notes)
        returned = dict(note[RETURNED] for note in notes if RETURNED in note)
        infos = [returned.get(step) for step in steps_of(batch)]
        if self._columns and any(info is None for info in infos):
            self._report.notice(
                "unnoted",
                "Some rows of a train batch were sampled before add_batch_column was called, or "
                "were added by hand, so they hold the column's default. The old API stack does "
                "not keep the info that a row's action returned.",
            )
        for name, column in self._columns.items():
            values = [None if info is None else column.read(info) for info in infos]
            batch[name] = column.filled(values)


def _notes(batch: Any) -> list[dict[str, Any]]:
    infos = dict.get(batch, "infos", [None] * batch.count)
    return [info if isinstance(info, dict) else {} for info in infos]


def _require_rewards(notes: Sequence[dict[str, Any]]) -> None:
    for note in notes:
        if REWARD_FAULT in note:
            require_reward(wire.loads(note[REWARD_FAULT]))
