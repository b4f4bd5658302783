"""Records one of PettingZoo's parallel envs. Importing this file imports PettingZoo."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from pettingzoo.utils.wrappers import BaseParallelWrapper

from .episode_rows import Decision, EpisodeRows, with_ending
from .single_env import RowRecorder
from .wrappers import Recorded


class ParallelEnvRecorder(RowRecorder):
    def _new_log(self) -> EpisodeRows:
        return EpisodeRows(self._copier, multi_agent=True)

    def _spaces(self) -> Mapping[str, tuple[Any, Any]]:
        env = self._env
        # An env that makes its agents as it goes has no list of them.
        agents = getattr(env, "possible_agents", ())
        return {str(a): (env.observation_space(a), env.action_space(a)) for a in agents}

    def _before_step(self, actions: Any) -> None:
        if self._log.is_running(self._first_index):
            # Loops often act for every possible agent, and the env ignores those that have left.
            present = set(self._env.agents)
            decisions = {a: Decision(action) for a, action in actions.items() if a in present}
            self._log.decide(self._first_index, self._episode_id, decisions)

    def _after_step(self, answer: Any) -> None:
        if not self._log.is_running(self._first_index):
            self._skip(1)
            return
        if over := not self._env.agents:
            answer = with_ending(answer)
        self._log.step(self._first_index, answer, self._probed(starting=False))
        self._log.steps += 1
        if over:
            self._log.leave(self._first_index)


class RecordedParallelEnv(Recorded, BaseParallelWrapper):
    """A PettingZoo `ParallelEnv` whose episodes go to its `inspector`."""

    recorder_class = ParallelEnvRecorder
