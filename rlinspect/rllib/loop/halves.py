"""What a loop of one's own asks of each API stack."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from functools import partial
from typing import Any

from ray.rllib.execution.rollout_ops import synchronous_parallel_sample

from ...errors import UnsupportedError


class Halves(ABC):
    # The Algorithm's method that runs the training steps of one `train()`.
    OWN_ITERATION: str
    # The Algorithm's private attributes that these halves use.
    NEEDS: tuple[str, ...]
    # The call that puts episodes into the replay buffer.
    ADD = "ins.replay.add"

    def __init__(self, algo: Any) -> None:
        self._algo = algo
        self._off_policy = algo.local_replay_buffer is not None

    @property
    def _buffer(self) -> Any:
        return self._algo.local_replay_buffer

    @abstractmethod
    def sample(self, steps: int | None, episodes: int | None, /) -> Any: ...

    @abstractmethod
    def obstacle(self) -> str | None:
        """Why the algorithm cannot learn from what `sample` returns, to follow "which"."""

    @abstractmethod
    def checked(self, given: Any) -> Any:
        """What `update` takes, made from copies of what the user gave to `learn`."""

    @abstractmethod
    def steps_until_learning_starts(self) -> int: ...

    @abstractmethod
    def update(self, data: Any) -> bool:
        """With None, update on a draw from the buffer. Returns False if it had nothing to give."""

    @abstractmethod
    def end_period(self, period: Any, /) -> None:
        """Do what `train()` does after the last training step of an iteration."""

    @abstractmethod
    def metrics(self) -> dict[str, Any]: ...

    @abstractmethod
    def hand_back(self) -> None:
        """Called before RLlib's own loop goes on."""

    @abstractmethod
    def _shortage(self, buffer: Any) -> str | None:
        """What is wrong with the buffer, if it cannot fill a batch."""

    def require_samples(self) -> None:
        """Raise unless the replay buffer can fill a batch. RLlib's would keep looking for ever."""
        if self._buffer is None:
            raise UnsupportedError(
                f"{type(self._algo).__name__} has no replay buffer to draw from. Give learn() the "
                "episodes: ins.learn(ins.sample())."
            )
        if shortage := self._shortage(self._buffer):
            raise UnsupportedError(
                f"The replay buffer {shortage}, so learn() has nothing to draw. Fill it with "
                f"{self.ADD}(ins.sample()), or give learn() the episodes."
            )

    def _sample_fragments(self, steps: int | None, **options: Any) -> Any:
        """RLlib's own call, which by default samples as much as a training step does."""
        config = self._algo.config
        by_agent = steps is None and config.count_steps_by == "agent_steps"
        if steps is None and not self._off_policy:
            steps = config.total_train_batch_size
        return synchronous_parallel_sample(
            worker_set=self._algo.env_runner_group,
            **{"max_agent_steps" if by_agent else "max_env_steps": steps},
            sample_timeout_s=config.sample_timeout_s,
            **options,
        )

    def _sample_shares(self, sample: Any, total: int) -> list[Any]:
        """Each runner's `sample(runner, share)`. RLlib's fragments may be thousands of steps.

        `sample` must be a closure, to be pickled by value: the runners need not have this package.
        """

        def in_env_steps(runner: Any, share: int) -> Any:
            # A local runner shares its config with the algorithm, and that one is frozen.
            config = runner.config
            runner.config = copy.copy(config)
            vars(runner.config)["count_steps_by"] = "env_steps"
            try:
                return sample(runner, share)
            finally:
                runner.config = config

        group = self._algo.env_runner_group
        if not group.num_remote_workers():
            return [in_env_steps(group.local_env_runner, total)]
        runners = group.healthy_env_runner_ids()[:total]
        shares = [len(range(first, total, len(runners))) for first in range(len(runners))]
        return group.foreach_env_runner(
            [partial(in_env_steps, share=share) for share in shares],
            local_env_runner=False,
            remote_worker_ids=runners,
        )
