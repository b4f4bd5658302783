"""The hook on a RolloutWorker of the old API stack. It hears RLlib's calls to each single env."""

from __future__ import annotations

import uuid
from collections.abc import Callable, Hashable
from contextlib import nullcontext
from functools import partial
from typing import Any

import tree
from ray.rllib.env.multi_agent_env import MultiAgentEnv
from ray.rllib.utils.numpy import convert_to_numpy

from ....capture.episode_rows import Decision, EpisodeRows
from ....capture.patches import first_call
from ....capture.recorder import Settings
from ....capture.resets import before_reset, reset_row
from ....capture.sub_envs import SubEnvs
from ....interrupts import interruptible, uninterrupted
from ....model.events import Dropped
from ....model.outbox import Events
from ....model.rows import Row
from ...remote.overwritten import tell_if_overwritten
from ...remote.runner_envs import vector_of
from ...remote.tap import Tap
from .policies import ONLY_AGENT
from .postprocessing import shaping


class WorkerTap(Tap[EpisodeRows]):
    NEEDS = (
        "async_env",
        "sampler._env_runner_obj._active_episodes",
        "sampler._env_runner_obj._process_observations",
        "sampler._env_runner_obj._process_policy_eval_results",
    )

    def __init__(self, worker: Any, settings: Settings) -> None:
        self._base_env, self._sampler = worker.async_env, worker.sampler._env_runner_obj
        self._multi_agent = isinstance(self._base_env.get_sub_environments()[0], MultiAgentEnv)
        super().__init__(worker, settings)
        # By env and agent: the policy, what it saw, and what it put out for the coming step.
        self._policy_side: dict[tuple[int, Hashable], tuple[str, Any, dict[str, Any]]] = {}
        self._patches.wrap(worker, "sample", self._around_sample)
        self._patches.wrap(self._sampler, "_process_policy_eval_results", self._around_actions)
        stepping = partial(self._hearing, "step", self._around_step)
        self._patches.wrap(self._base_env, "send_actions", stepping)
        for name in ("poll", "try_reset"):
            resetting = partial(self._hearing, "reset", self._around_reset)
            self._patches.wrap(self._base_env, name, resetting)
        self._guard(self._join)

    def drain(self) -> Events:
        self._guard(tell_if_overwritten, self._report, [self._patches])
        return super().drain()

    def _new_log(self) -> EpisodeRows:
        return EpisodeRows(self._copier, multi_agent=self._multi_agent)

    def _episode_id_of(self, env_index: int) -> str:
        episode = self._sampler._active_episodes.get(env_index)
        return uuid.uuid4().hex if episode is None else str(episode.episode_id)

    def _hearing(
        self,
        name: str,
        around: Callable[..., Any],
        call: Callable[..., Any],
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        """An env may copy itself, or step itself to look ahead, and neither is a step to record."""
        envs = list(self._base_env.get_sub_environments())
        with uninterrupted(), first_call(envs, name, around), interruptible():
            return call(*args, **kwargs)

    def _join(self) -> None:
        """Between two samples, each env's last answer waits to be polled."""
        base = self._base_env
        for index, episode in self._sampler._active_episodes.items():
            if self._multi_agent:
                shown, infos = base.env_states[index].last_obs, base.env_states[index].last_infos
            else:
                shown, infos = base.new_obs[index], base.cur_infos[index]
            history = episode._agent_reward_history
            agent_ts = {
                a: len(history.get(a, ())) + 1
                for a in episode.get_agents()
                if episode.has_init_obs(a)
            }
            self._log.start(
                index, shown, infos, self._probed(index, True), episode.length + 1, agent_ts
            )

    def _probed(self, index: int, starting: bool) -> Row:
        if not self._probe.active:
            return {}
        vector = vector_of(self._runner)
        only = [i == index for i in range(vector.num_envs)]
        return self._probe.rows(SubEnvs(vector), [starting and mine for mine in only], only)[index]

    def _around_sample(self, sample: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        options = self._settings.options
        shaped = options.true_infos and self._settings.phase == "train"
        hooks = shaping(self._runner, options.reward, self._report) if shaped else nullcontext()
        with uninterrupted():
            try:
                with self._lock, hooks, interruptible():
                    return sample(*args, **kwargs)
            except BaseException as error:
                self._sample_raised(error)
                raise
            finally:
                self._end_sample()

    def _around_actions(self, process: Callable[..., Any], **kwargs: Any) -> Any:
        self._guard(self._note_policy_side, kwargs["to_eval"], kwargs["eval_results"])
        return process(**kwargs)

    def _note_policy_side(self, asked: dict[str, list[Any]], answers: dict[str, Any]) -> None:
        self._policy_side = {}
        for policy_id, items in asked.items():
            actions, _, fetches = convert_to_numpy(answers[policy_id])
            outputs = {**fetches, "actions": actions}
            for row, item in enumerate(items):
                own = tree.map_structure(lambda batch, row=row: batch[row], outputs)
                if self._multi_agent:
                    episode = self._sampler._active_episodes[item.env_id]
                    own["agent_index"] = episode.agent_index(item.agent_id)
                self._policy_side[item.env_id, item.agent_id] = (
                    policy_id,
                    item.data.raw_dict["new_obs"],
                    own,
                )

    def _around_reset(
        self, index: int, reset: Callable[..., Any], *args: Any, **kwargs: Any
    ) -> Any:
        self._log.leave(index)
        row: Row = {}
        env = self._base_env.get_sub_environments()[index]
        self._guard(lambda: reset_row(self._copier, before_reset(env, kwargs), row))
        try:
            shown, infos = reset(*args, **kwargs)
        except Exception as error:
            self._guard(self._note_crash, error, {index: None})
            raise
        self._guard(lambda: self._log.start(index, shown, infos, self._probed(index, True) | row))
        return shown, infos

    def _around_step(self, index: int, step: Callable[[Any], Any], action: Any) -> Any:
        # After a fault of ours, an env is recorded again from its next reset.
        ready = self._log.is_running(index) and self._guard(self._before_step, index, action)
        try:
            answer = step(action)
        except Exception as error:
            self._guard(self._note_crash, error, {index: action})
            raise
        if not (ready and self._guard(self._after_step, index, answer)):
            self._outbox.take(Dropped(1))
        return answer

    def _before_step(self, index: int, action: Any) -> None:
        if self._copier.nbytes > self._max_log_bytes:
            self._spill()
        decisions: dict[Hashable, Decision] = {}
        for agent, own in (action if self._multi_agent else {ONLY_AGENT: action}).items():
            policy_id, seen, outputs = self._policy_side[index, agent]
            whose = (agent, policy_id) if self._multi_agent else (None, None)
            decisions[whose[0]] = Decision(own, whose[1], seen, outputs)
        self._log.decide(index, self._episode_id_of(index), decisions)

    def _after_step(self, index: int, answer: tuple[Any, ...]) -> None:
        self._log.step(index, answer, self._probed(index, False))
        self._log.steps += 1
