"""Names what is wrong with an env's answer, once it has turned out that it cannot be recorded."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ..model.values import to_numpy

_DROPPED = "The steps that could not be recorded count in dropped_steps."
_OLD_API = (
    f"The env does not answer as Gymnasium's do. {_DROPPED} Have reset() "
    "return (observation, info), and step() return (observation, reward, terminated, truncated, "
    "info). For an env of the old Gym API, shimmy.GymV21CompatibilityV0 does that."
)
_IN_STEP = "A vector env must also answer for all of its envs at each step."
_ONE_EPISODE = (
    "If it pays several agents, wrap it as a PettingZoo ParallelEnv, and if it steps several envs "
    "at once, as a gymnasium.vector.VectorEnv."
)


def reset_misfit(answer: Any) -> str | None:
    return _info_misfit(answer[1]) if _has_parts(answer, 2) else _OLD_API


def step_misfit(answer: Any, num_envs: int) -> str | None:
    if not _has_parts(answer, 5):
        return _OLD_API
    for paid in _by_agent(answer[1]):
        if not _are_numbers(paid, num_envs):
            each = f" for each of the {num_envs} envs" if num_envs > 1 else ""
            return (
                f"A reward must be one number{each}, and the env paid {_kind(paid)}. {_DROPPED} If "
                "the env has several objectives, record a wrapper that pays their sum and puts them "
                "in the info, such as MO-Gymnasium's LinearReward. "
                + (_IN_STEP if each else _ONE_EPISODE)
            )
    for flag in (*_by_agent(answer[2]), *_by_agent(answer[3])):
        if flag is not None and not _are_numbers(flag, num_envs):
            return (
                f"terminated and truncated must each be one boolean, and the env gave "
                f"{_kind(flag)}. {_DROPPED} Record a wrapper that makes one of it."
            )
    return _info_misfit(answer[4])


def _info_misfit(info: Any) -> str | None:
    # Gymnasium's DictInfoToList gives a list.
    if info is None or isinstance(info, (Mapping, list)):
        return None
    return f"An info must be a dict, and the env gave {_kind(info)}. {_DROPPED} Put it in a dict."


def _by_agent(part: Any) -> list[Any]:
    return list(part.values()) if isinstance(part, Mapping) else [part]


def _kind(value: Any) -> str:
    shape = f" of shape {value.shape}" if hasattr(value, "shape") else ""
    return f"a value of type {type(value).__name__}{shape}"


def _has_parts(answer: Any, count: int) -> bool:
    return isinstance(answer, (tuple, list)) and len(answer) == count


def _are_numbers(values: Any, count: int) -> bool:
    try:
        array = to_numpy(values)
    except Exception:  # noqa: BLE001 - the user's object
        return False
    return array.dtype.kind in "biuf" and array.size == count
