"""One env and its player, with each step recorded."""

from __future__ import annotations

import uuid
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from ..capture.episode_rows import ALL, EpisodeRows, with_ending
from ..capture.probe import probe_obstacle
from ..capture.recorder import Recorder, Settings
from ..capture.resets import reset_as_recorded, set_generator
from ..capture.spaces import described
from ..capture.sub_envs import SubEnvs, as_vector
from ..errors import UnsupportedError
from ..model.columns import Path
from ..model.events import RunSettings
from ..model.outbox import Events
from ..model.packet import RESET, STATE
from ..model.rows import Row
from ..randomness import seed_globals
from .envs import Origin, is_multi_agent, is_pettingzoo, spaces_of
from .policy import Answer, Decisions, Player, deciding
from .script import Script

# What a branch has under RESET beside its parent's: by step, the seed that its env went on with; and
# the phase whose env it was played on.
LUCK, ENV_PHASE = "luck", "phase"


class EnvRaisedError(Exception):
    """The env's exception is its cause, and has been recorded as a crash."""


def reset_env(env: Any, recorded: Mapping[str, Any]) -> Answer:
    shown, infos = reset_as_recorded(env, recorded)
    if is_multi_agent(env):
        return Answer(shown, {}, {}, {}, infos or {})
    return Answer({None: shown}, {}, {}, {}, {None: infos})


def step_env(env: Any, decisions: Decisions, how: Mapping[str, Any], t: int) -> Answer:
    """`how` is the episode's reset. That of a branch has the steps at which its luck was drawn anew."""
    if LUCK in how and (seed := how[LUCK].get(t)) is not None:
        set_generator(env, np.random.PCG64(seed))
        seed_globals(seed)
    if None in decisions:
        shown, reward, terminated, truncated, info = env.step(decisions[None].action)
        ends: tuple[Any, Any] = (
            {None: terminated, ALL: terminated},
            {None: truncated, ALL: truncated},
        )
        return Answer({None: shown}, {None: reward}, *ends, {None: info})
    answer = env.step({agent: decision.action for agent, decision in decisions.items()})
    return Answer(*(with_ending(answer) if is_pettingzoo(env) and not env.agents else answer))


class Play(Recorder[EpisodeRows]):
    """Its episodes wait as events until `drain` is called."""

    def __init__(self, env: Any, player: Player, settings: Settings, origin: Origin) -> None:
        self.env, self.player, self._index = env, player, origin.env_index
        self._multi_agent, self._envs = is_multi_agent(env), SubEnvs(as_vector([env]))
        if obstacle := probe_obstacle(as_vector([env]), settings.options, settings.phase):
            raise UnsupportedError(obstacle)
        super().__init__(settings, origin.runner)
        agents = getattr(env.unwrapped, "possible_agents", ()) if self._multi_agent else [None]
        spaces = {"" if agent is None else str(agent): spaces_of(env, agent) for agent in agents}
        self._outbox.take(RunSettings({"spaces": described(spaces)}))
        # The env's last answer, and the step that follows it.
        self.answer, self.t = Answer({}, {}, {}, {}, {}), 0
        # It is cut off when it gets to this step.
        self.last_t: int | None = None

    @property
    def ended(self) -> bool:
        return not self._log.is_running(self._index)

    @property
    def deciding(self) -> list[Hashable]:
        return [] if self.ended else deciding(self.answer)

    def reset(
        self,
        how: Mapping[str, Any],
        labels: Mapping[Path, Any],
        number: int,
        modules: Mapping[Hashable, Hashable],
    ) -> Answer:
        """Begin an episode. `how` is as a first row has it under RESET, and the rest is `Player`'s."""
        try:
            answer = reset_env(self.env, how)
        except Exception as error:
            self._note_crash(error, {self._index: None})
            raise EnvRaisedError from error
        self._begin(answer, self._probed(starting=True), how, labels)
        self.player.begin(answer, number, modules)
        return answer

    def retell(
        self, script: Script, t: int, how: Mapping[str, Any], labels: Mapping[Path, Any]
    ) -> None:
        """Begin an episode with a script's steps before `t`, which the env takes no part in."""
        answer, state = script.answer(script.first), self._state_row(script, script.first)
        self._begin(answer, state, how, labels, script.first, script.agent_ts)
        self.player.begin(answer, 0, script.modules)
        while self.t < t:
            self._decide(script.decisions(self.t), explore=False)
            self._arrive(script.answer(self.t + 1), self._state_row(script, self.t + 1))

    def step(self, given: Decisions, *, explore: bool) -> Answer:
        """The agents in `given` take those actions, and the player chooses the others'."""
        decisions = self._decide(given, explore=explore)
        try:
            answer = step_env(self.env, decisions, self._how, self.t)
        except Exception as error:
            actions = {agent: decision.action for agent, decision in decisions.items()}
            self._note_crash(error, {self._index: actions.get(None, actions)})
            self._log.leave(self._index)
            raise EnvRaisedError from error
        if self.t + 1 == self.last_t and not answer.is_done():
            cut_off = dict.fromkeys([ALL, *decisions.keys() & {None}], True)
            answer = answer._replace(truncated={**answer.truncated, **cut_off})
        self._arrive(answer, self._probed(starting=False))
        return answer

    def forget(self) -> None:
        """Drop the episode that is under way. It must be the first."""
        self._restart_log()
        self._running = ()
        settings = [event for event in self._outbox.drain() if isinstance(event, RunSettings)]
        Events(settings).move_to(self._outbox)

    def _begin(
        self,
        answer: Answer,
        row: Row,
        how: Mapping[str, Any],
        labels: Mapping[Path, Any],
        t: int = 0,
        agent_ts: Mapping[Hashable, int] | None = None,
    ) -> None:
        for path, value in {**labels, **({RESET: how} if how else {})}.items():
            self._copier.copy(value, path, row)
        self._episode_id, self._how, self.answer, self.t = uuid.uuid4().hex, how, answer, t
        shown, *_, infos = self._as_env_gave(answer)
        self._log.start(self._index, shown, infos, row, t, agent_ts)

    def _decide(self, given: Decisions, *, explore: bool) -> Decisions:
        decisions = self.player.decide(given, explore=explore)
        self._log.decide(self._index, self._episode_id, decisions)
        return decisions

    def _arrive(self, answer: Answer, row: Row) -> None:
        log = self._log
        log.step(self._index, self._as_env_gave(answer), row)
        if self._multi_agent:
            log.end_if_all_are_done(self._index)
        self.answer, self.t, log.steps = answer, self.t + 1, log.steps + 1
        if log.has_ended(self._index):
            log.leave(self._index)
        else:
            self.player.observe(answer)
        if self._copier.nbytes > self._max_log_bytes:
            self._cut()

    def _as_env_gave(self, answer: Answer) -> tuple[Any, ...]:
        return answer if self._multi_agent else tuple(part.get(None) for part in answer)

    def _probed(self, *, starting: bool) -> Row:
        return self._probe.rows(self._envs, [starting])[0] if self._probe.active else {}

    def _state_row(self, script: Script, t: int) -> Row:
        state = script.state(t)
        return {} if state is None else self._copier.copy(state, STATE, {})

    def _new_log(self) -> EpisodeRows:
        return EpisodeRows(self._copier, multi_agent=self._multi_agent)

    def _episode_id_of(self, _: int) -> str:
        return self._episode_id
