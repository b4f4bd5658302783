"""Sampling and learning on the old API stack, where they pass sample batches."""

from __future__ import annotations

from typing import Any

from ray.rllib.algorithms.algorithm import TrainIterCtx
from ray.rllib.algorithms.dqn import DQN
from ray.rllib.algorithms.ppo import PPO
from ray.rllib.evaluation.metrics import collect_episodes
from ray.rllib.execution.rollout_ops import standardize_fields
from ray.rllib.execution.train_ops import multi_gpu_train_one_step, train_one_step
from ray.rllib.policy.sample_batch import concat_samples
from ray.rllib.utils import metrics as keys
from ray.rllib.utils.replay_buffers.utils import (
    sample_min_n_steps_from_buffer,
    update_priorities_in_replay_buffer,
)

from ..loop.halves import Halves
from ..loop.inputs import batch_copy


class BatchHalves(Halves):
    OWN_ITERATION = "_run_one_training_iteration_old_api_stack"
    NEEDS = (
        "_counters",
        "_sync_filters_if_needed",
        "_remote_worker_ids_for_metrics",
        "_compile_iteration_results_old_api_stack",
    )

    def __init__(self, algo: Any) -> None:
        super().__init__(algo)
        self._learned: dict[str, Any] = {}
        self._compiled: dict[str, Any] = {}

    def sample(self, steps: int | None, _: int | None, /) -> Any:
        def sample_share(worker: Any, share: int) -> list[Any]:
            sampler, batches = worker.sampler._env_runner_obj, list[Any]()
            whole, total = sampler._rollout_fragment_length, worker.total_rollout_fragment_length
            envs = worker.config.num_envs_per_env_runner
            unit, sampler._count_steps_by = sampler._count_steps_by, "env_steps"
            try:
                while (left := share - sum(batch.count for batch in batches)) > 0:
                    # RLlib fails if a fragment that is under way is already longer than this.
                    begun = any(builder.env_steps for builder in sampler._batch_builders.values())
                    begun |= any(e.active_env_steps for e in sampler._active_episodes.values())
                    length = whole if begun else min(whole, -(-left // envs))
                    sampler._rollout_fragment_length = length
                    worker.total_rollout_fragment_length = length * envs
                    batches.append(worker.sample())
            finally:
                sampler._rollout_fragment_length, sampler._count_steps_by = whole, unit
                worker.total_rollout_fragment_length = total
            return batches

        config, counters = self._algo.config, self._algo._counters
        if steps is not None and config.batch_mode == "truncate_episodes":
            batch = concat_samples(
                [b for own in self._sample_shares(sample_share, steps) for b in own]
            )
        else:
            batch = self._sample_fragments(steps)
        counters[keys.NUM_AGENT_STEPS_SAMPLED] += batch.agent_steps()
        counters[keys.NUM_ENV_STEPS_SAMPLED] += batch.env_steps()
        return batch

    def obstacle(self) -> str | None:
        if isinstance(self._algo, (PPO, DQN)):
            return None
        return "has no learner group on the old API stack, and is not PPO, DQN or SAC"

    def checked(self, given: Any) -> Any:
        return batch_copy(given, self._algo, off_policy=self._off_policy)

    def steps_until_learning_starts(self) -> int:
        # With nothing sampled, the buffer holds the user's own data, and there is nothing to await.
        if not (self._off_policy and self._sampled):
            return 0
        return max(
            self._algo.config.num_steps_sampled_before_learning_starts + 1 - self._sampled, 0
        )

    def update(self, data: Any) -> bool:
        algo, config = self._algo, self._algo.config
        batch = self._draw() if data is None else data
        if not batch.count:
            return False
        if not self._off_policy:
            batch = standardize_fields(batch, ["advantages"])
        train = train_one_step if config.simple_optimizer else multi_gpu_train_one_step
        self._learned = train(algo, batch)
        if data is None:
            update_priorities_in_replay_buffer(self._buffer, config, batch, self._learned)
        if self._off_policy:
            self._follow_dqn()
        else:
            self._follow_ppo()
        return True

    def end_period(self, period: Any, /) -> None:
        algo, group = self._algo, self._algo.env_runner_group
        algo._sync_filters_if_needed(
            central_worker=group.local_env_runner, workers=group, config=algo.config
        )
        self._compile(period)

    def metrics(self) -> dict[str, Any]:
        if not self._compiled:
            with TrainIterCtx(self._algo) as period:
                # RLlib divides by the period's length.
                period.time_start -= 1e-3
            self._compile(period)
        counters = self._algo._counters
        info = {**self._compiled["info"], **counters, "learner": self._learned}
        return self._compiled | {"info": info, keys.NUM_ENV_STEPS_SAMPLED_LIFETIME: self._sampled}

    def hand_back(self) -> None:
        self._compiled = {}

    @property
    def _sampled(self) -> int:
        by_agent = self._algo.config.count_steps_by == "agent_steps"
        return self._algo._counters[
            keys.NUM_AGENT_STEPS_SAMPLED if by_agent else keys.NUM_ENV_STEPS_SAMPLED
        ]

    def _shortage(self, buffer: Any) -> str | None:
        return None if len(buffer) else "is empty"

    def _draw(self) -> Any:
        algo, config = self._algo, self._algo.config
        batch = sample_min_n_steps_from_buffer(
            self._buffer,
            config.total_train_batch_size,
            count_by_agent_steps=config.count_steps_by == "agent_steps",
        )
        edit = config.get("before_learn_on_batch")
        return edit(batch, algo.env_runner_group, config) if edit and batch.count else batch

    def _follow_ppo(self) -> None:
        algo, worker = self._algo, self._algo.env_runner
        updates = {name: worker.policy_map[name].num_grad_updates for name in self._learned}
        timestep = algo._counters[keys.NUM_AGENT_STEPS_SAMPLED]
        clocks = {"timestep": timestep, "num_grad_updates_per_policy": updates}
        if algo.env_runner_group.num_remote_workers():
            algo.env_runner_group.sync_weights(policies=list(self._learned), global_vars=clocks)
        for name, results in self._learned.items():
            worker.policy_map[name].update_kl(results["learner_stats"].get("kl"))
        worker.set_global_vars(clocks)

    def _follow_dqn(self) -> None:
        algo, counters = self._algo, self._algo._counters
        since = self._sampled - counters[keys.LAST_TARGET_UPDATE_TS]
        if since >= algo.config.target_network_update_freq:
            for name in algo.env_runner.get_policies_to_train():
                algo.env_runner.policy_map[name].update_target()
            counters[keys.NUM_TARGET_UPDATES] += 1
            counters[keys.LAST_TARGET_UPDATE_TS] = self._sampled
        algo.env_runner_group.sync_weights(
            global_vars={"timestep": counters[keys.NUM_ENV_STEPS_SAMPLED]}
        )

    def _compile(self, period: Any) -> None:
        algo = self._algo
        episodes = collect_episodes(
            algo.env_runner_group,
            algo._remote_worker_ids_for_metrics(),
            timeout_seconds=algo.config.metrics_episode_collection_timeout_s,
        )
        self._compiled = algo._compile_iteration_results_old_api_stack(
            episodes_this_iter=episodes, step_ctx=period, iteration_results=dict(self._learned)
        )
