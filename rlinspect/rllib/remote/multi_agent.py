"""Feeds the steps of a MultiAgentEnvRunner to `EpisodeRows`."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

from ...capture.episode_rows import Decision
from ...capture.probe import Probe
from ...capture.resets import BeforeReset, reset_row
from ...capture.sub_envs import SubEnvs
from ...model.values import Copier, Row
from .internals import awaits_answer, last_answer, modules_of, ongoing_episodes, weights_seq_no
from .log import RowLog


class MultiAgentLog(RowLog):
    def __init__(self, runner: Any, copier: Copier, probe: Probe, envs: SubEnvs) -> None:
        super().__init__(runner, copier, probe, envs)
        self._resets: dict[int, Row] = {}

    def note_reset(self, index: int, noted: BeforeReset) -> None:
        self._resets[index] = reset_row(self._copier, noted)

    def begin(self, observations: Any, infos: Sequence[Any]) -> None:
        for index, extras in enumerate(self._probe.rows(self._envs, [True] * len(infos))):
            self._begin(index, observations[index], infos[index], extras)
        self.started = True

    def join(self) -> None:
        vector, theirs = self._runner.env.unwrapped, ongoing_episodes(self._runner)
        for index, extras in enumerate(self._probe.rows(self._envs, [True] * len(theirs))):
            episode = theirs[index]
            if episode.is_reset:
                own = episode.agent_episodes
                observations, infos = last_answer(vector, index)
                shown = {a: o for a, o in observations.items() if a in own and not own[a].is_done}
                agent_ts = {a: own[a].t + awaits_answer(episode, a) for a in own}
                self._rows.start(index, shown, infos, extras, episode.env_t, agent_ts)
        self.started = True

    def before_step(self, actions: Any, model_outputs: dict[str, Any] | None) -> None:
        weights = weights_seq_no(self._runner)
        for index, episode in enumerate(ongoing_episodes(self._runner)):
            if episode.is_done or not episode.is_reset:
                self._rows.leave(index)
                continue
            modules, agents = modules_of(episode), episode.agent_episodes
            decisions: dict[Hashable, Decision] = {}
            for agent, action in actions[index].items():
                outputs = {}
                for key, by_env in (model_outputs or {}).items():
                    if key != "actions_for_env" and agent in by_env[index]:
                        outputs[key] = by_env[index][agent]
                outputs["weights_seq_no"] = weights
                seen = agents[agent].observations.data[-1]
                decisions[agent] = Decision(action, modules.get(agent), seen, outputs)
            self._rows.decide(index, episode.id_, decisions)

    def after_step(self, result: Sequence[Any], infos: Sequence[Any]) -> int:
        starting = [not self._rows.is_running(index) for index in range(len(infos))]
        for index, extras in enumerate(self._probe.rows(self._envs, starting)):
            if starting[index]:
                self._begin(index, result[0][index], infos[index], extras)
            else:
                self._rows.step(index, [part[index] for part in result], extras)
                # RLlib ends such an episode, whatever "__all__" says.
                self._rows.end_if_all_are_done(index)
        return starting.count(False)

    def _begin(self, index: int, shown: Any, infos: Any, extras: Row) -> None:
        self._rows.start(index, shown, infos, extras | self._resets.pop(index, {}))
