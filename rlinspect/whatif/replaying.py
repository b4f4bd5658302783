"""Brings a fresh env to a recorded step, and proves that it got there."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import gymnasium as gym
import numpy as np

from ..capture.episode_rows import ALL, as_reward
from ..capture.layers import wrappers_of
from ..capture.resets import before_reset
from ..episodes import Episode
from ..episodes.scripts import script_of
from ..episodes.timelines import has_steps
from ..errors import ArgumentError, UnsupportedError
from ..model.packet import OBS, REWARD, STATE
from ..play.play import reset_env, step_env
from ..play.policy import Answer
from ..randomness import global_state, seed_globals
from .differences import unlike

Restore = Callable[[Any, Any], None]

# A step that chance decides may well come out the same a few times in a row.
_TRIES = 20
_CURE = (
    "Record with state=, and give restore=, a function of the env and such a state that sets the env "
    "to it."
)


class Replay:
    """Of one episode. Nothing that it has not verified comes out of it."""

    def __init__(self, episode: Episode, restore: Restore | None) -> None:
        if not has_steps(episode):
            raise ArgumentError(f"Episode {episode.id} has no step to return to.")
        self.episode, self.restore, self.script = episode, restore, script_of(episode)
        self.end = episode.t_started + len(episode)
        if restore is None and episode.t_started:
            raise UnsupportedError(
                f"Episode {episode.id} cannot be replayed, because its first {episode.t_started:,} "
                f"steps came before attach or were evicted. {_CURE}"
            )
        if restore is not None and not callable(restore):
            raise ArgumentError(f"restore={restore!r} is not a function of an env and a state.")
        if restore is not None and episode.states is None:
            raise ArgumentError(
                f"restore= needs recorded states, and episode {episode.id} has none. Record with "
                "state=, such as state=lambda env: env.state."
            )

    @property
    def has_reset(self) -> bool:
        return "generator" in self.script.reset or "seed" in self.script.reset

    def seed_globals(self) -> None:
        """As a rollout did, and alike for each replay, so that one of them vouches for all."""
        seed = self.script.reset.get("seed")
        seed_globals(seed if isinstance(seed, int) else 0)

    def visits(self, env: Any, read_state: Callable[[Any], Any] | None = None) -> Iterator[int]:
        """Bring the env to each step of the episode in turn, and to its end."""
        if self.restore is not None:
            self.verify_restore(env, self.script.first, read_state)
            self.restore_at(env, self.script.first)
            for t in range(self.script.first, self.end):
                yield t
                # An emulator's screen is not part of its state, and only a step draws it.
                self._step(env, t)
                self.restore(env.unwrapped, self._state(t + 1))
            yield self.end
            return
        self.seed_globals()
        self.verify(0, reset_env(env, self.script.reset))
        for t in range(self.end):
            yield t
            self.verify(t + 1, self._step(env, t))
        yield self.end

    def verify(self, t: int, answer: Answer) -> None:
        """`answer` led to step `t`."""
        if found := self._difference(t, answer):
            raise UnsupportedError(
                f"Replaying episode {self.episode.id} went another way at {found}. {self._cause()} "
                f"{_CURE}"
            )

    def restore_at(self, env: Any, t: int) -> None:
        reset_env(env, self.script.reset)
        self._set_state(env, t)

    def verify_restore(self, env: Any, t: int, read_state: Callable[[Any], Any] | None) -> None:
        """The state must read back, and a step that leaves nothing to chance must go as recorded."""
        self._require_exact_rewards(t)
        self.restore_at(env, t)
        differs = read_state and unlike(self._state(t), read_state(env.unwrapped), STATE)
        found = f"step {t}: {differs}" if differs else self._difference_without_chance(env, t)
        if found:
            raise UnsupportedError(
                f"After restore=, episode {self.episode.id} went another way at {found}. Have state= "
                "record all that the env's next step depends on, and restore= set all of it."
            )

    def _difference_without_chance(self, env: Any, t: int) -> str | None:
        before = global_state(), before_reset(env, {})
        found = self._difference(t + 1, self._step(env, t))
        if not found or before != (global_state(), before_reset(env, {})):
            return None
        # The env may have a generator of its own, and then its tries differ. They also differ if
        # each reset draws something that the state lacks, so it is tried without resets too.
        return self._steady_difference(env, t, resets=True) or self._steady_difference(
            env, t, resets=False
        )

    def _steady_difference(self, env: Any, t: int, *, resets: bool) -> str | None:
        """The difference at step `t`, if every try gives that same one."""
        first = None
        for number in range(_TRIES):
            (self.restore_at if resets or not number else self._set_state)(env, t)
            found = self._difference(t + 1, answer := self._step(env, t))
            first = first or found
            # Some envs refuse a step after an episode's end.
            if not found or found != first or (answer.is_done() and not resets):
                return None
        return first

    def _set_state(self, env: Any, t: int) -> None:
        assert self.restore is not None
        self.restore(env.unwrapped, self._state(t))
        for limit in wrappers_of(env, gym.wrappers.TimeLimit):
            limit._elapsed_steps = t

    def _step(self, env: Any, t: int) -> Answer:
        return step_env(env, self.script.decisions(t), self.script.reset, t)

    def _state(self, t: int) -> Any:
        if (state := self.script.state(t)) is None:
            raise UnsupportedError(f"Step {t} has no recorded state for restore= to set.")
        return state

    def _require_exact_rewards(self, t: int) -> None:
        """An agent's record has the sum of what it was paid between two turns, and not when."""
        for own in range(self.script.first, t):
            paid = sum(self.script.answer(own + 1).rewards.values())
            if not np.isclose(paid, self._reward(own + 1), equal_nan=True):
                raise UnsupportedError(
                    f"restore= cannot return past step {own}, where an agent was paid out of its "
                    "turn. Branch at that step or before it, or leave restore= out."
                )

    def _reward(self, t: int) -> float:
        return float(self.episode.rewards[t - 1 - self.episode.t_started])

    def _difference(self, t: int, answer: Answer) -> str | None:
        """In the step table's terms, where what led to step `t` is on the row before."""
        step, prefix = (t - 1, "next_") if t else (0, "")
        for agent, recorded in self.script.answer(t).shown.items():
            whose = "" if agent is None else f" for agent {agent!r}"
            if found := unlike(recorded, answer.shown.get(agent), OBS):
                return f"step {step}{whose}: {prefix}{found}"
        paid = sum(map(as_reward, answer.rewards.values()))
        if t and (found := unlike(self._reward(t), paid, REWARD)):
            return f"step {step}: {found}"
        if answer.is_done() and t < self.end:
            ending = "terminated" if answer.terminated.get(ALL) else "truncated"
            return f"step {step}: {ending} is True, and was False"
        return None

    def _cause(self) -> str:
        if not self.has_reset:
            return (
                "Its reset was not recorded: it came before attach, or had no seed in an env "
                "without Gymnasium's np_random."
            )
        return (
            "The env may draw from another generator than its np_random, keep something between "
            "episodes, or have been changed since."
        )
