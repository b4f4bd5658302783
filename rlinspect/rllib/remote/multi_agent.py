"""Feeds the steps of a MultiAgentEnvRunner to `AgentSteps`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ...capture.log import Cut, Position
from ...capture.probe import Probe
from ...capture.resets import BeforeReset, reset_row
from ...capture.sub_envs import SubEnvs
from ...model.copier import Copier
from ...model.rows import Row
from .agent_chunks import Shown
from .agent_steps import AgentSteps
from .internals import awaits_answer, last_answer, modules_of, ongoing_episodes, weights_seq_no
from .log import RunnerLog


class MultiAgentLog(RunnerLog):
    def __init__(self, runner: Any, copier: Copier, probe: Probe, envs: SubEnvs) -> None:
        super().__init__(runner, copier, probe, envs)
        self._steps = AgentSteps(copier)
        self._resets: dict[int, Row] = {}
        # By env, whether the step that is under way resets it.
        self._starting: list[bool] = []

    def note_reset(self, index: int, noted: BeforeReset) -> None:
        self._resets[index] = reset_row(self._copier, noted, {})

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
                self._steps.start(index, Shown(shown, infos, extras, episode.env_t), agent_ts)
        self.started = True

    def before_step(self, actions: Any, model_outputs: dict[str, Any] | None) -> None:
        outputs, weights, self._starting = model_outputs or {}, weights_seq_no(self._runner), []
        # Without actions of its own, the env gets the module's, and may change them in place.
        if outputs.pop("actions_for_env", None) is None:
            outputs.pop("actions", None)
        for index, episode in enumerate(ongoing_episodes(self._runner)):
            # `is_reset` asks each agent, and an episode that has stepped has been reset.
            starting = episode.is_done or not (episode.env_t or episode.is_reset)
            self._starting.append(starting)
            if starting:
                self._steps.leave(index)
                continue
            seen, own = {}, {}
            if not (self._shortcuts.sees_as_shown and self._steps.holding):
                agents = episode.agent_episodes
                seen = {agent: agents[agent].observations.data[-1] for agent in actions[index]}
            for key, by_env in outputs.items():
                own[key] = by_env[index]
            decided = own, modules_of(episode), weights, actions[index], seen
            self._steps.decide(index, episode.id_, decided)

    def after_step(self, result: Sequence[Any], infos: Sequence[Any]) -> int:
        probed = self._probe.rows(self._envs, self._starting) if self._probe.active else None
        for index, answer in enumerate(zip(*result)):
            extras = probed[index] if probed else {}
            if self._starting[index]:
                self._begin(index, answer[0], infos[index], extras)
            else:
                self._steps.step(index, answer, extras)
        return self._starting.count(False)

    def cut(self, *, last: bool) -> Cut:
        return self._steps.cut(last=last)

    def positions(self) -> dict[int, Position]:
        return self._steps.positions()

    def _begin(self, index: int, shown: Any, infos: Any, extras: Row) -> None:
        self._steps.start(index, Shown(shown, infos, extras | self._resets.pop(index, {}), 0))
