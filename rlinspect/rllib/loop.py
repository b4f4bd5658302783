"""The two halves of the `training_step` of PPO, DQN and SAC, as calls of their own."""

from __future__ import annotations

from collections import defaultdict
from functools import partial
from typing import Any

import numpy as np
from ray.rllib.algorithms.algorithm import TrainIterCtx
from ray.rllib.algorithms.dqn import DQN
from ray.rllib.algorithms.ppo import PPO
from ray.rllib.execution.rollout_ops import synchronous_parallel_sample
from ray.rllib.utils import metrics as keys
from ray.rllib.utils.numpy import convert_to_numpy
from ray.rllib.utils.replay_buffers.utils import update_priorities_in_episode_replay_buffer

from ..errors import DetachedError, UnsupportedError
from .connection import Connection
from .loop_inputs import learner_copies, require_samples
from .recovery import recovering, restart_episodes
from .remote.patches import Patches

# A key of `custom_data`, on episodes that are in the form that RLlib's connectors gave them.
SAMPLED = "rlinspect_sampled"

_ENV_STEPS, _AGENT_STEPS = (
    keys.NUM_ENV_STEPS_SAMPLED_LIFETIME,
    keys.NUM_AGENT_STEPS_SAMPLED_LIFETIME,
)


class Loop:
    """An iteration begins with each sample, and with each update that does not follow a sample."""

    def __init__(self, connection: Connection) -> None:
        self._connection, self._algo = connection, connection.algo
        algo = self._algo
        if not (isinstance(algo, (PPO, DQN)) and connection.new_stack) or algo.config.is_offline:
            raise UnsupportedError(
                "sample() and learn() work for online PPO, DQN and SAC on RLlib's new API stack, "
                f"and this {type(algo).__name__} is none of those. Use ins.train() or algo.train()."
            )
        self._off_policy = isinstance(algo, DQN)
        self._iteration_without_update: int | None = None
        # What train() would count as one iteration. Runners' states are synced at its end.
        self._period: Any = None
        self._compiled: dict[str, Any] = {}
        # The env time that each running episode had reached when it was last handed out.
        self._handed_out: dict[str, int] = {}
        patches = Patches()
        patches.wrap(algo, "_run_one_training_iteration", self._around_iteration)
        connection.on_close += [patches.undo, self._hand_back]

    def sample(self, steps: int | None) -> list[Any]:
        algo = self._algo
        with self._connection.gap:
            iteration = self._iteration_without_update = self._next_iteration()
            if self._period is None:
                self._period = TrainIterCtx(algo).__enter__()
            with self._connection.iterating(iteration, brief=True), recovering(self._connection):
                self._restore_runners()
                with algo.metrics.log_time((keys.TIMERS, keys.ENV_RUNNER_SAMPLING_TIMER)):
                    episodes, metrics = self._sample(steps)
                algo.metrics.aggregate(metrics, key=keys.ENV_RUNNER_RESULTS)
            for episode in episodes:
                episode.custom_data[SAMPLED] = True
            self._handed_out = {e.id_: _env_time(e) for e in episodes if not e.is_done}
        return episodes

    def learn(self, episodes: Any) -> dict[str, Any]:
        algo = self._algo
        with self._connection.gap:
            self._require_attached()
            waiting = 0
            if episodes is not None:
                episodes = learner_copies(episodes, algo, off_policy=self._off_policy)
            elif not (waiting := self._steps_until_learning_starts()):
                require_samples(algo)
            follows_sample = self._iteration_without_update == algo.iteration
            iteration = algo.iteration if follows_sample else self._next_iteration()
            self._iteration_without_update = None
            updated = False
            if not waiting:
                with (
                    self._connection.iterating(iteration, brief=True),
                    recovering(self._connection),
                ):
                    updated = self._update(episodes)
            if not (waiting or updated):
                raise UnsupportedError(
                    "The replay buffer's rows are all removed, or too few stand in a row for n_step, "
                    "so learn() has nothing to draw. Add data, or call ins.replay.undo()."
                )
            if self._period is not None and self._period.should_stop(True):
                self._sync_states()
            result = self._metrics() | {"training_iteration": iteration}
        return result | ({"steps_until_learning_starts": waiting} if waiting else {})

    def _metrics(self) -> dict[str, Any]:
        # Compiling them all costs about as much as a small update: do it as seldom as train().
        metrics = self._algo.metrics
        if self._period is None or not self._compiled:
            self._compiled = metrics.compile()
        elif learners := metrics.peek(keys.LEARNER_RESULTS, default={}):
            self._compiled[keys.LEARNER_RESULTS] = learners
        return self._compiled | {_ENV_STEPS: self._sampled(_ENV_STEPS, 0)}

    def _require_attached(self) -> None:
        if self._connection.closed:
            raise DetachedError(
                "The inspector was detached while this call waited for its turn. Call "
                "rlinspect.attach(algo) for a new one."
            )

    def _next_iteration(self) -> int:
        self._require_attached()
        self._algo._iteration += 1
        self._connection.iteration = self._algo.iteration
        return self._algo.iteration

    def _sampled(self, key: str, default: Any) -> Any:
        return self._algo.metrics.peek((keys.ENV_RUNNER_RESULTS, key), default=default)

    def _restore_runners(self) -> None:
        algo = self._algo
        if restored := algo.restore_env_runners(algo.env_runner_group):
            algo._make_on_env_runners_recreated_callbacks(
                config=algo.config,
                env_runner_group=algo.env_runner_group,
                restored_env_runner_indices=restored,
            )

    def _sample(self, steps: int | None) -> tuple[list[Any], list[Any]]:
        config, group = self._algo.config, self._algo.env_runner_group
        if steps is not None and config.batch_mode == "truncate_episodes":
            return self._sample_shares(steps)
        by_agent = steps is None and config.count_steps_by == "agent_steps"
        if steps is None and not self._off_policy:
            steps = config.total_train_batch_size
        return synchronous_parallel_sample(
            worker_set=group,
            **{"max_agent_steps" if by_agent else "max_env_steps": steps},
            sample_timeout_s=config.sample_timeout_s,
            _uses_new_env_runners=True,
            _return_metrics=True,
        )

    def _sample_shares(self, steps: int) -> tuple[list[Any], list[Any]]:
        """RLlib's own call samples whole fragments, which may be thousands of steps each."""

        # A closure, so that it is pickled by value: the runners need not have this package.
        def sample(runner: Any, share: int) -> tuple[list[Any], Any]:
            return runner.sample(num_timesteps=share), runner.get_metrics()

        group = self._algo.env_runner_group
        if not group.num_remote_workers():
            answers = [sample(group.local_env_runner, steps)]
        else:
            runners = group.healthy_env_runner_ids()[:steps]
            shares = [len(range(first, steps, len(runners))) for first in range(len(runners))]
            answers = group.foreach_env_runner(
                [partial(sample, share=share) for share in shares],
                local_env_runner=False,
                remote_worker_ids=runners,
            )
        return [e for episodes, _ in answers for e in episodes], [m for _, m in answers]

    def _steps_until_learning_starts(self) -> int:
        config, sampled = self._algo.config, self._sampled(_ENV_STEPS, 0)
        # With nothing sampled, the buffer holds the user's own data, and there is nothing to await.
        if not (self._off_policy and sampled):
            return 0
        if config.count_steps_by == "agent_steps":
            sampled = sum(self._sampled(_AGENT_STEPS, {}).values())
        return max(int(config.num_steps_sampled_before_learning_starts - sampled), 0)

    def _update(self, episodes: list[Any] | None) -> bool:
        """Returns False if the buffer had nothing to give."""
        algo, config = self._algo, self._algo.config
        drawn = episodes is None
        trained = (keys.LEARNER_RESULTS, keys.ALL_MODULES, keys.NUM_MODULE_STEPS_TRAINED_LIFETIME)
        timesteps = {_ENV_STEPS: self._sampled(_ENV_STEPS, 0)}
        if self._off_policy:
            timesteps[_AGENT_STEPS], options = self._sampled(_AGENT_STEPS, {}), {}
        else:
            timesteps[trained[-1]] = algo.metrics.peek(trained, default=0)
            names = ("num_epochs", "minibatch_size", "shuffle_batch_per_epoch")
            options = {name: getattr(config, name) for name in names}
        episodes = self._draw() if drawn else episodes
        if not episodes:
            return False
        with algo.metrics.log_time((keys.TIMERS, keys.LEARNER_UPDATE_TIMER)):
            results = algo.learner_group.update(episodes=episodes, timesteps=timesteps, **options)
            td_errors = _take_td_errors(results)
            algo.metrics.aggregate(results, key=keys.LEARNER_RESULTS)
        if drawn:
            update_priorities_in_episode_replay_buffer(
                replay_buffer=algo.local_replay_buffer, td_errors=td_errors
            )
        with algo.metrics.log_time((keys.TIMERS, keys.SYNCH_WORKER_WEIGHTS_TIMER)):
            algo.env_runner_group.sync_weights(
                from_worker_or_learner_group=algo.learner_group,
                policies=set(results[0]) - {keys.ALL_MODULES},
                inference_only=True,
            )
        return True

    def _draw(self) -> list[Any]:
        algo, config = self._algo, self._algo.config
        episodes = algo.local_replay_buffer.sample(
            num_items=config.total_train_batch_size,
            n_step=config.n_step,
            batch_length_T=algo._module_is_stateful * config.model_config.get("max_seq_len", 0),
            lookback=int(algo._module_is_stateful),
            min_batch_length_T=getattr(config, "burn_in_len", 0),
            gamma=config.gamma,
            beta=config.replay_buffer_config.get("beta"),
            sample_episodes=True,
        )
        metrics = algo.local_replay_buffer.get_metrics()
        algo.metrics.aggregate([metrics], key=keys.REPLAY_BUFFER_RESULTS)
        return episodes

    def _sync_states(self) -> None:
        """Merge the runners' filters, and tell them the step count that their schedules run on."""
        algo, self._period = self._algo, None
        algo.env_runner_group.sync_env_runner_states(
            config=algo.config,
            env_steps_sampled=self._sampled(_ENV_STEPS, 0),
            env_to_module=algo.env_to_module_connector,
            module_to_env=algo.module_to_env_connector,
        )

    def _around_iteration(self, iterate: Any) -> Any:
        with self._connection.guarded():
            self._hand_back()
        return iterate()

    def _hand_back(self) -> None:
        """Before RLlib's own loop goes on: its buffer raises if an episode resumes after a gap."""
        buffer, running = self._algo.local_replay_buffer, self._handed_out
        self._period, self._handed_out, self._compiled = None, {}, {}
        places = getattr(buffer, "episode_id_to_index", {})
        for episode_id in running.keys() & places.keys():
            stored = buffer.episodes[places[episode_id] - buffer._num_episodes_evicted]
            if _env_time(stored) != running[episode_id]:
                restart_episodes(self._algo.env_runner_group)
                return


def _env_time(episode: Any) -> int:
    return episode.env_t if hasattr(episode, "agent_episodes") else episode.t


def _take_td_errors(results: list[dict[str, Any]]) -> dict[str, dict[str, Any]]:
    found = defaultdict(list)
    for result in results:
        for module_id, metrics in result.items():
            if keys.TD_ERROR_KEY in metrics:
                found[module_id].extend(convert_to_numpy(metrics.pop(keys.TD_ERROR_KEY).peek()))
    return {module: {keys.TD_ERROR_KEY: np.concatenate(parts)} for module, parts in found.items()}
