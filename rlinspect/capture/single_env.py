"""Records one `gymnasium.Env`."""

from __future__ import annotations

import uuid
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import gymnasium as gym

from ..model.packet import RESET_ARGUMENTS
from ..model.rows import Row
from .arguments import SEED_AND_OPTIONS, reset_defaults
from .env_recorder import EnvRecorder
from .episode_rows import Decision, EpisodeRows
from .layers import wrappers_of
from .resets import before_reset, reset_row
from .sub_envs import as_vector


class RowRecorder(EnvRecorder[EpisodeRows]):
    """For an env that runs one episode at a time."""

    @cached_property
    def _reset_defaults(self) -> dict[str, Any]:
        return reset_defaults(self._env)

    def _as_vector(self) -> Any:
        return as_vector([self._env])

    def _episode_id_of(self, _: int) -> str:
        return self._episode_id

    def _before_reset(self, arguments: Mapping[str, Any]) -> None:
        noted = before_reset(self._env, {**self._reset_defaults, **arguments})
        self._reset = reset_row(self._copier, noted, {})
        if others := {name: arguments[name] for name in arguments if name not in SEED_AND_OPTIONS}:
            self._copier.copy(others, RESET_ARGUMENTS, self._reset)

    def _after_reset(self, answer: Any) -> None:
        self._log.leave(self._first_index)
        self._episode_id = uuid.uuid4().hex
        extras = self._probed(starting=True) | self._reset
        self._log.start(self._first_index, answer[0], answer[-1], extras)

    def _probed(self, *, starting: bool) -> Row:
        return self._probe.rows(self._envs, [starting])[0] if self._probe.active else {}


class SingleEnvRecorder(RowRecorder):
    _ended = False

    def _new_log(self) -> EpisodeRows:
        return EpisodeRows(self._copier, multi_agent=False)

    def _spaces(self) -> Mapping[str, tuple[Any, Any]]:
        return {"": (self._env.observation_space, self._env.action_space)}

    def _before_reset(self, arguments: Mapping[str, Any]) -> None:
        self._ended = False
        super()._before_reset(arguments)

    def _before_step(self, action: Any) -> None:
        if self._ended:
            # The env may reset itself in this step.
            super()._before_reset({})
        if self._log.is_running(self._first_index):
            self._log.decide(self._first_index, self._episode_id, {None: Decision(action)})

    def _after_step(self, answer: Any) -> None:
        was_over, self._ended = self._ended, bool(answer[2] or answer[3])
        if self._log.is_running(self._first_index):
            self._log.step(self._first_index, answer, self._probed(starting=False))
            self._log.steps += 1
            if self._ended:
                self._log.leave(self._first_index)
        elif was_over and _resets_itself(self._env):
            self._after_reset(answer)
        else:
            self._skip(1)


def _resets_itself(env: Any) -> bool:
    return bool(list(wrappers_of(env, gym.wrappers.Autoreset)))
