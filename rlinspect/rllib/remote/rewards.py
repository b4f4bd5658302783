"""Calls the user's reward function, and gives back what went wrong as data."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ...model.columns import Array
from ...tracebacks import Failure

RewardFunction = Callable[[float, Any], Any]


class NotANumber(NamedTuple):
    shown: str


def as_numbers(value: Any) -> Array | None:
    try:
        array = np.asarray(value)
    except ValueError:
        return None
    return array if array.dtype.kind in "biuf" else None


def new_reward(function: RewardFunction, reward: float, info: Any) -> float | Failure | NotANumber:
    try:
        result = function(float(reward), info)
    except Exception as error:  # noqa: BLE001 - the user's function
        return Failure.of(error)
    number = as_numbers(result)
    if number is None or number.size != 1:
        return NotANumber(f"{result!r:.80}")
    return float(number.item())
