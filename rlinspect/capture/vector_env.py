"""Records a `gymnasium.vector.VectorEnv`, in any of its three autoreset modes."""

from __future__ import annotations

import copy
import uuid
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from ..model.columns import Array
from ..model.packet import OBS
from ..model.trajectory import take
from ..model.values import leaves, to_numpy
from .env_group import EnvGroup
from .env_recorder import EnvRecorder
from .final_obs import final_observations, split_ending
from .flat_infos import FlatInfos, with_flat
from .options import Options
from .sub_envs import autoreset_mode
from .vector_batches import of_env
from .vector_extras import Extras
from .vector_infos import VectorInfos, by_env
from .vector_steps import OUTCOME_TYPES, VectorSteps

_ARRAY_SPACES = spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary


class VectorEnvRecorder(EnvRecorder[VectorSteps]):
    def __init__(self, env: Any, group: EnvGroup, options: Options) -> None:
        self._mode = autoreset_mode(env.unwrapped)
        # SuperSuit's vector envs have a single env's spaces under the plain names.
        self._observation_space, self._action_space = (
            getattr(env, f"single_{name}" if hasattr(env, f"single_{name}") else name)
            for name in ("observation_space", "action_space")
        )
        super().__init__(env, group, options)
        self._infos = VectorInfos(env, self._env_patches, self._copier, self._report)

    def _as_vector(self) -> Any:
        return self._env.unwrapped

    def _spaces(self) -> Mapping[str, tuple[Any, Any]]:
        return {"": (self._observation_space, self._action_space)}

    def _new_log(self) -> VectorSteps:
        num_envs = self._vector.num_envs
        # Each env's episode. It is None from an episode's end to the reset, and if that was missed.
        self._ids: list[str | None] = [None] * num_envs
        # The envs whose next step is a reset.
        self._resetting = np.zeros(num_envs, bool)
        return VectorSteps(self._copier, num_envs, self._first_index)

    def _episode_id_of(self, env_index: int) -> str:
        return self._ids[env_index - self._first_index] or uuid.uuid4().hex

    def _action_of(self, action: Any, index: int) -> Any:
        return of_env(action, index)

    def _before_reset(self, arguments: Mapping[str, Any]) -> None:
        self._infos.forget()
        self._infos.follow_envs()
        self._chosen = _envs_to_reset(arguments, len(self._ids))

    def _after_reset(self, answer: Any) -> None:
        shown, infos, chosen = _copied(self._observation_space, answer[0]), answer[1], self._chosen
        reset = np.zeros(len(self._ids), bool)
        reset[chosen] = True
        if any(len(leaf) == len(chosen) < len(reset) for _, leaf in leaves(shown, OBS)):
            # EnvPool answers for these alone. The other envs' rows are never read.
            rows = np.zeros(len(reset), int)
            rows[chosen] = np.arange(len(chosen))
            own = by_env(infos, len(chosen))
            shown, infos = take(shown, rows), [own[row] for row in rows]
        self._resetting &= ~reset
        self._log_reset(reset, shown, self._infos.take(infos))

    def _before_step(self, actions: Any) -> None:
        self._infos.forget()
        self._infos.follow_envs()
        self._actions = _copied(self._action_space, actions)

    def _after_step(self, answer: Any) -> None:
        obs = _copied(self._observation_space, answer[0])
        extras, flat = self._infos.take_apart(answer[4])
        outcomes: list[Array] = [
            to_numpy(values).astype(dtype, copy=False).reshape(len(self._ids))
            for values, dtype in zip(answer[1:4], OUTCOME_TYPES)
        ]
        ended = outcomes[1] | outcomes[2]
        if self._mode is None and ended.any():
            self._mode = self._apparent_mode(answer[4], ended)
        if self._mode == "SameStep" and ended.any():
            self._end_and_reset(answer, obs, outcomes, with_flat(extras, flat), ended)
            return
        if self._probe.active:
            self._probe.look(self._envs, self._resetting.tolist(), extras)
        self._log_step(obs, outcomes, extras, flat, ended)
        self._begin(self._resetting)
        if self._mode == "NextStep":
            self._resetting = ended

    def _apparent_mode(self, infos: Any, ended: Array) -> str:
        """Of an env that does not say how it resets, at the first end of an episode."""
        if final_observations(by_env(infos, len(ended))[int(ended.argmax())]):
            return "SameStep"
        self._report.notice(
            "autoreset",
            "The vector env does not say when it resets, so the step after an episode's end is "
            "taken for the reset. If it resets in the step that ends the episode, each episode's "
            "first step is missing. Before record(), set env.metadata['autoreset_mode'] to "
            "gymnasium.vector.AutoresetMode.NEXT_STEP or SAME_STEP.",
        )
        return "NextStep"

    def _end_and_reset(
        self, answer: Any, obs: Any, outcomes: list[Array], extras: Extras, ended: Array
    ) -> None:
        """The ended envs have been reset already, so their last step has no state or frame."""
        returned, firsts = by_env(answer[4], len(ended)), dict(extras)
        for index in ended.nonzero()[0].tolist():
            final_obs, extras[index], firsts[index] = split_ending(
                returned[index], extras.get(index, {}), of_env(obs, index), self._report
            )
            _put(self._observation_space, obs, index, final_obs)
        if self._probe.active:
            self._probe.look(self._envs, [False] * len(ended), extras, (~ended).tolist())
        self._log_step(obs, outcomes, extras, None, ended)
        self._log_reset(ended, _copied(self._observation_space, answer[0]), firsts)

    def _log_step(
        self,
        obs: Any,
        outcomes: list[Array],
        extras: Extras,
        flat: FlatInfos | None,
        ended: Array,
    ) -> None:
        ids, idle = self._ids, self._ids.count(None)
        if self._log.started:
            self._log.add(ids.copy(), self._actions, obs, outcomes, extras, flat)
        else:
            self._log.start(obs, with_flat(extras, flat))
        self._log.steps += len(ids) - idle
        if idle and (missed := idle - np.count_nonzero(self._resetting)):
            self._skip(int(missed))
        for index in ended.nonzero()[0].tolist():
            ids[index] = None

    def _log_reset(self, reset: Array, obs: Any, extras: Extras) -> None:
        if self._probe.active:
            self._probe.look(self._envs, reset.tolist(), extras, reset.tolist())
        if self._log.started:
            self._log.add_reset(reset, obs, extras)
        else:
            self._log.start(obs, extras)
        self._begin(reset)

    def _begin(self, reset: Array) -> None:
        for index in reset.nonzero()[0].tolist():
            self._ids[index] = uuid.uuid4().hex


def _envs_to_reset(arguments: Mapping[str, Any], num_envs: int) -> Array:
    """Gymnasium names them by a mask, and EnvPool and ManiSkill by their indexes."""
    options = arguments.get("options") or {}
    if (mask := options.get("reset_mask")) is not None:
        return np.flatnonzero(to_numpy(mask))
    indexes = options.get("env_idx", arguments.get("env_id"))
    return np.arange(num_envs) if indexes is None else to_numpy(indexes).astype(int).ravel()


def _copied(space: Any, batch: Any) -> Any:
    """A batch of a single env's space, as new arrays with a row for each env."""
    if isinstance(space, _ARRAY_SPACES):
        return to_numpy(batch).copy()
    if isinstance(space, spaces.Dict):
        return {key: _copied(part, batch[key]) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(map(_copied, space, batch))
    return np.fromiter(copy.deepcopy(batch), object, len(batch))


def _put(space: Any, batch: Any, index: int, value: Any) -> None:
    if isinstance(space, (spaces.Dict, spaces.Tuple)):
        for key in space if isinstance(space, spaces.Dict) else range(len(space)):
            _put(space[key], batch[key], index, value[key])
    else:
        batch[index] = to_numpy(value) if isinstance(space, _ARRAY_SPACES) else copy.deepcopy(value)
