"""Returns to a recorded step, and plays on from there."""

from __future__ import annotations

import secrets
import warnings
from collections import deque
from collections.abc import Hashable, Mapping
from contextlib import suppress
from typing import Any

from ..capture.episode_rows import Decision
from ..capture.recorder import Settings
from ..episodes import Episodes
from ..episodes.fitting import fit
from ..errors import ArgumentError, RLInspectWarning, UnsupportedError
from ..model.packet import BRANCH_T, PARENT
from ..model.trajectory import take
from ..play.envs import Origin, spaces_of
from ..play.play import ENV_PHASE, LUCK, EnvRaisedError, Play
from ..play.policy import Decisions, Policy
from ..randomness import global_state, seed_globals
from ..store.store import Store
from ..tracebacks import summary
from .branches import Branches
from .replaying import Replay


class Branching:
    """Branches from one step, one after another on one env. They change the global generators."""

    def __init__(
        self, replay: Replay, t: int, env: Any, policy: Policy, settings: Settings, origin: Origin
    ) -> None:
        self.t, self.store, self._replay, self._policy = t, Store(), replay, policy
        self._origin, self._read_state, self._verified = origin, settings.options.state, False
        self.play = Play(env, policy.player(env), settings, origin)

    def start(self, *, own_luck: bool, max_steps: int | None) -> None:
        """Begin a branch. With `own_luck`, the env's generator goes on otherwise than it did."""
        replay, play = self._replay, self.play
        labels = {PARENT: replay.episode.id, BRANCH_T: self.t}
        how = {**replay.script.reset, ENV_PHASE: self._origin.phase}
        if own_luck:
            earlier = {t: seed for t, seed in how.get(LUCK, {}).items() if t < self.t}
            how[LUCK] = earlier | {self.t: secrets.randbits(63)}
        play.last_t = None
        if replay.restore is None:
            self._replay_steps(how, labels)
        else:
            if not self._verified:
                replay.verify_restore(play.env, self.t, self._read_state)
            replay.restore_at(play.env, self.t)
            play.retell(replay.script, self.t, how, labels)
        self._verified, play.last_t = True, max_steps and self.t + max_steps

    def take(self, action: Any, *, explore: bool) -> None:
        """With several agents, `action` is a dict, and the policy plays for those it lacks."""
        given = self._decisions(action)
        with suppress(EnvRaisedError):
            self.play.step(given, explore=explore)

    def finish(self, *, explore: bool) -> None:
        with suppress(EnvRaisedError):
            while not self.play.ended:
                self.play.step({}, explore=explore)

    def branches(self) -> Branches:
        self.play.drain().move_to(self.store)
        return Branches(self.store, self.t, self.play.player, self._policy)

    def _replay_steps(self, how: Mapping[str, Any], labels: Mapping[Any, Any]) -> None:
        replay, play, script = self._replay, self.play, self._replay.script
        replay.seed_globals()
        before = global_state()
        try:
            replay.verify(0, play.reset(how, labels, 0, script.modules))
            for t in range(self.t):
                replay.verify(t + 1, play.step(script.decisions(t), explore=False))
        except EnvRaisedError as error:
            raise UnsupportedError(
                f"Replaying episode {replay.episode.id} failed at step {play.t}, where the env raised "
                f"{summary(error)}. It may differ from the recorded one: see env= and restore=."
            ) from error.__cause__
        # Chance that was not recorded may have set something that only later steps show.
        if not self._verified and not (replay.has_reset and before == global_state()):
            play.forget()
            deque(replay.visits(play.env), maxlen=0)
            self._verified = True
            self._replay_steps(how, labels)

    def _decisions(self, action: Any) -> Decisions:
        deciding = self.play.deciding
        by_agent: Mapping[Hashable, Any] = {None: action} if deciding == [None] else action
        where = f"step {self.play.t}"
        if not isinstance(by_agent, Mapping) or not set(by_agent) <= set(deciding):
            raise ArgumentError(
                f"At {where} it is the turn of {deciding}, and the action given is {action!r}. Give a "
                "dict by agent, with some or all of those."
            )
        spaces = {agent: spaces_of(self.play.env, agent)[1] for agent in by_agent}
        return {
            agent: Decision(take(fit([own], spaces[agent], "action", where, bounded=True), 0))
            for agent, own in by_agent.items()
        }


def new_luck() -> None:
    """For a policy that explores."""
    seed_globals(secrets.randbits(63))


def warn_of_crashes(episodes: Episodes) -> None:
    unfinished = episodes._narrowed(episodes._set.column("status") == "abandoned")
    if crashes := [episode.crash for episode in unfinished if episode.crash]:
        warnings.warn(
            f"The env raised in {len(crashes):,} of {len(episodes):,} episodes, first with "
            f"{crashes[0].error}. They are abandoned, and episode.crash has the traceback.",
            RLInspectWarning,
            stacklevel=3,
        )
