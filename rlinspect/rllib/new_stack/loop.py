"""Sampling and learning on the new API stack, where they pass episodes."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

import numpy as np
from ray.rllib.algorithms.dqn import DQN
from ray.rllib.algorithms.ppo import PPO
from ray.rllib.utils import metrics as keys
from ray.rllib.utils.numpy import convert_to_numpy
from ray.rllib.utils.replay_buffers.utils import update_priorities_in_episode_replay_buffer

from ..loop.halves import Halves
from ..loop.inputs import learner_copies
from ..recovery import restart_episodes
from ..remote.internals import actor_manager
from ..remote.numbering import agent_episodes
from .buffer_internals import stored_episode
from .episodes import SAMPLED

_ENV_STEPS, _AGENT_STEPS = (
    keys.NUM_ENV_STEPS_SAMPLED_LIFETIME,
    keys.NUM_AGENT_STEPS_SAMPLED_LIFETIME,
)


class EpisodeHalves(Halves):
    OWN_ITERATION = "_run_one_training_iteration"
    NEEDS = ("env_to_module_connector", "module_to_env_connector")

    def __init__(self, algo: Any) -> None:
        super().__init__(algo)
        self._compiled: dict[str, Any] = {}
        # The env time that each running episode had reached when it was last handed out.
        self._handed_out: dict[str, int] = {}

    def sample(self, steps: int | None, count: int | None, /) -> list[Any]:
        algo, unit = self._algo, "num_timesteps" if count is None else "num_episodes"
        total = count or (steps if algo.config.batch_mode == "truncate_episodes" else None)
        with algo.metrics.log_time((keys.TIMERS, keys.ENV_RUNNER_SAMPLING_TIMER)):
            if total is not None:
                answers = self._sample_shares(
                    lambda runner, share: (runner.sample(**{unit: share}), runner.get_metrics()),
                    total,
                )
                episodes = [episode for own, _ in answers for episode in own]
                metrics = [own for _, own in answers]
            else:
                episodes, metrics = self._sample_fragments(
                    steps, _uses_new_env_runners=True, _return_metrics=True
                )
        algo.metrics.aggregate(metrics, key=keys.ENV_RUNNER_RESULTS)
        for episode in episodes:
            episode.custom_data[SAMPLED] = True
        self._handed_out = {e.id_: _env_time(e) for e in episodes if not e.is_done}
        return episodes

    def obstacle(self) -> str | None:
        return "has no learner group" if self._algo.learner_group is None else None

    def checked(self, given: Any) -> Any:
        return learner_copies(given, self._algo, off_policy=self._off_policy)

    def steps_until_learning_starts(self) -> int:
        config, sampled = self._algo.config, self._sampled(_ENV_STEPS, 0)
        # With nothing sampled, the buffer holds the user's own data, and there is nothing to await.
        if not (self._off_policy and sampled):
            return 0
        if config.count_steps_by == "agent_steps":
            sampled = sum(self._sampled(_AGENT_STEPS, {}).values())
        return max(int(config.get("num_steps_sampled_before_learning_starts", 0) - sampled), 0)

    def update(self, data: Any) -> bool:
        algo, config = self._algo, self._algo.config
        drawn = data is None
        timesteps = {
            _ENV_STEPS: self._sampled(_ENV_STEPS, 0),
            _AGENT_STEPS: self._sampled(_AGENT_STEPS, {}),
        }
        for key in (keys.NUM_MODULE_STEPS_TRAINED_LIFETIME, keys.NUM_ENV_STEPS_TRAINED_LIFETIME):
            path = keys.LEARNER_RESULTS, keys.ALL_MODULES, key
            timesteps[key] = algo.metrics.peek(path, default=0)
        names = ("num_epochs", "minibatch_size", "shuffle_batch_per_epoch")
        options = {} if self._off_policy else {name: getattr(config, name) for name in names}
        data = self._draw() if drawn else data
        if not data:
            return False
        with algo.metrics.log_time((keys.TIMERS, keys.LEARNER_UPDATE_TIMER)):
            results = self._update_learners(data, timesteps=timesteps, **options)
            td_errors = _take_td_errors(results)
            algo.metrics.aggregate(results, key=keys.LEARNER_RESULTS)
        if drawn:
            update_priorities_in_episode_replay_buffer(
                replay_buffer=self._buffer, td_errors=td_errors
            )
        # Others may train a module that has no loss, such as a shared encoder.
        updated = set(results[0]) - {keys.ALL_MODULES} if isinstance(algo, (PPO, DQN)) else None
        with algo.metrics.log_time((keys.TIMERS, keys.SYNCH_WORKER_WEIGHTS_TIMER)):
            # RLlib sends nothing to a runner that has yet to take the weights before these.
            actor_manager(algo.env_runner_group).fetch_ready_async_reqs(
                tags="set_state", timeout_seconds=config.sample_timeout_s
            )
            algo.env_runner_group.sync_weights(
                from_worker_or_learner_group=algo.learner_group,
                policies=updated,
                inference_only=True,
            )
        return True

    def end_period(self, _: Any, /) -> None:
        """Merge the runners' filters, and tell them the step count that their schedules run on."""
        algo, self._compiled = self._algo, {}
        algo.env_runner_group.sync_env_runner_states(
            config=algo.config,
            env_steps_sampled=self._sampled(_ENV_STEPS, 0),
            env_to_module=algo.env_to_module_connector,
            module_to_env=algo.module_to_env_connector,
        )

    def metrics(self) -> dict[str, Any]:
        # Compiling them all costs about as much as a small update: do it as seldom as train().
        metrics = self._algo.metrics
        if not self._compiled:
            self._compiled = metrics.compile()
        elif learners := metrics.peek(keys.LEARNER_RESULTS, default={}):
            self._compiled[keys.LEARNER_RESULTS] = learners
        return self._compiled | {_ENV_STEPS: self._sampled(_ENV_STEPS, 0)}

    def hand_back(self) -> None:
        """RLlib's buffer raises if an episode resumes after a gap."""
        buffer, running = self._buffer, self._handed_out
        self._handed_out, self._compiled = {}, {}
        for episode_id, env_t in running.items():
            stored = stored_episode(buffer, episode_id)
            if stored is not None and _env_time(stored) != env_t:
                restart_episodes(self._algo.env_runner_group)
                return

    def _update_learners(self, episodes: Any, /, **options: Any) -> list[Any]:
        return self._algo.learner_group.update(episodes=episodes, **options)

    def _shortage(self, buffer: Any) -> str | None:
        n_step = self._algo.config.get("n_step", 1)
        shortest = min(n_step) if isinstance(n_step, (tuple, list)) else n_step
        if any(len(agent) >= shortest for _, agent in agent_episodes(buffer.episodes)):
            return None
        return f"has no episode of n_step={shortest} steps" if buffer.episodes else "is empty"

    def _sampled(self, key: str, default: Any) -> Any:
        return self._algo.metrics.peek((keys.ENV_RUNNER_RESULTS, key), default=default)

    def _draw(self) -> Any:
        algo, config = self._algo, self._algo.config
        stateful = getattr(algo, "_module_is_stateful", False)
        episodes = self._buffer.sample(
            num_items=config.total_train_batch_size,
            n_step=config.get("n_step", 1),
            batch_length_T=stateful * config.model_config.get("max_seq_len", 0),
            lookback=int(stateful),
            min_batch_length_T=getattr(config, "burn_in_len", 0),
            gamma=config.gamma,
            beta=config.replay_buffer_config.get("beta"),
            sample_episodes=True,
        )
        algo.metrics.aggregate([self._buffer.get_metrics()], key=keys.REPLAY_BUFFER_RESULTS)
        return episodes


def _env_time(episode: Any) -> int:
    return episode.env_t if hasattr(episode, "agent_episodes") else episode.t


def _take_td_errors(results: list[dict[str, Any]]) -> dict[str, dict[str, Any]]:
    found = defaultdict(list)
    for result in results:
        for module_id, metrics in result.items():
            if keys.TD_ERROR_KEY in metrics:
                found[module_id].extend(convert_to_numpy(metrics.pop(keys.TD_ERROR_KEY).peek()))
    return {module: {keys.TD_ERROR_KEY: np.concatenate(parts)} for module, parts in found.items()}
