"""Calls the user's reward function, and gives back what went wrong as data."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from ray.rllib.utils.spaces.space_utils import (
    clip_action,
    get_base_struct_from_space,
    unsquash_action,
)

from ...capture.arguments import parameters_of
from ...model.columns import Array
from ...tracebacks import Failure

RewardFunction = Callable[..., Any]
# What a reward function may ask for beside the reward and the info.
OBSERVATIONS = ("obs", "next_obs")
KEYWORDS = (*OBSERVATIONS, "action", "agent_id", "module_id")


class NotANumber(NamedTuple):
    shown: str


def as_numbers(value: Any) -> Array | None:
    try:
        array = np.asarray(value)
    except ValueError:
        return None
    return array if array.dtype.kind in "biuf" else None


def keyword_parameters(function: RewardFunction | None) -> list[inspect.Parameter]:
    parameters = parameters_of(function) if function else []
    return [each for each in parameters if each.kind is each.KEYWORD_ONLY]


def asked_for(function: RewardFunction | None) -> list[str]:
    return [each.name for each in keyword_parameters(function) if each.name in KEYWORDS]


def env_action(action: Any, space: Any, config: Any) -> Any:
    """What RLlib passes to the env for a module's action, or for a batch of them."""
    struct = get_base_struct_from_space(space)
    if config["normalize_actions"]:
        return unsquash_action(action, struct)
    return clip_action(action, struct) if config["clip_actions"] else action


def new_reward(
    function: RewardFunction, reward: float, info: Any, more: Mapping[str, Any]
) -> float | Failure | NotANumber:
    # The function must not be able to change what is trained on.
    given = copy.deepcopy(more) if more else more
    try:
        result = function(float(reward), info, **given)
    except Exception as error:  # noqa: BLE001 - the user's function
        return Failure.of(error)
    number = as_numbers(result)
    if number is None or number.size != 1:
        return NotANumber(f"{result!r:.80}")
    return float(number.item())
