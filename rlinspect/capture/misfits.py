"""Names what is wrong with an env's answer, once it has turned out that it cannot be recorded."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ..model.values import to_numpy

_OLD_API = (
    "The env does not answer as Gymnasium's do, so its steps count in dropped_steps. Have reset() "
    "return (observation, info), and step() return (observation, reward, terminated, truncated, "
    "info). For an env of the old Gym API, shimmy.GymV21CompatibilityV0 does that."
)


def reset_misfit(answer: Any) -> str | None:
    return None if _has_parts(answer, 2) else _OLD_API


def step_misfit(answer: Any, num_envs: int) -> str | None:
    if not _has_parts(answer, 5):
        return _OLD_API
    for paid in answer[1].values() if isinstance(answer[1], Mapping) else [answer[1]]:
        if not _are_numbers(paid, num_envs):
            shape = f" of shape {tuple(paid.shape)}" if hasattr(paid, "shape") else ""
            return (
                f"A reward must be one number, and the env paid a {type(paid).__name__}{shape}. The "
                "steps that this cost count in dropped_steps. If the env has several objectives, "
                "record a wrapper that pays their sum and puts them in the info, such as "
                "MO-Gymnasium's LinearReward."
            )
    return None


def _has_parts(answer: Any, count: int) -> bool:
    return isinstance(answer, (tuple, list)) and len(answer) == count


def _are_numbers(values: Any, count: int) -> bool:
    try:
        array = to_numpy(values)
    except Exception:  # noqa: BLE001 - the user's object
        return False
    return array.dtype.kind in "biuf" and array.size == count
