"""An action space as the numbers that a user sets, and those numbers as an action."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, TypedDict

import gymnasium as gym
import numpy as np

from ..capture.spaces import bounds_of
from ..checks.words import indexed
from ..errors import UnsupportedError
from ..model.columns import Path
from ..model.packet import ACTION
from ..model.values import leaves, path_name

_MAX_CONTROLS = 40


class Control(TypedDict):
    name: str
    low: float
    high: float
    whole: bool


def controls_of(space: gym.Space[Any]) -> list[Control]:
    controls = list(_controls(space, ACTION))
    if len(controls) > _MAX_CONTROLS:
        raise UnsupportedError(
            f"An action of {len(controls):,} numbers is too many for sliders. Give it to ins.branch."
        )
    return controls


def action_of(space: gym.Space[Any], values: Iterator[float]) -> Any:
    """As plain Python values, which read well in a line of code."""
    if isinstance(space, gym.spaces.Dict):
        return {key: action_of(part, values) for key, part in space.items()}
    if isinstance(space, gym.spaces.Tuple):
        return tuple(action_of(part, values) for part in space)
    kind = float if np.dtype(space.dtype).kind == "f" else int
    return (
        np.fromiter(values, kind, int(np.prod(space.shape or ())))
        .reshape(space.shape or ())
        .tolist()
    )


def _controls(space: Any, path: Path) -> Iterator[Control]:
    if isinstance(space, (gym.spaces.Dict, gym.spaces.Tuple)):
        for inner_path, inner in leaves(space.spaces, path):
            yield from _controls(inner, inner_path)
        return
    if (bounds := bounds_of(space)) is None:
        raise UnsupportedError(f"An action of {space} cannot be set with sliders.")
    low, high = (np.broadcast_to(bound, space.shape).astype(float) for bound in bounds)
    for index in np.ndindex(space.shape):
        # Without a bound, a slider reaches 2 from the other one, or 1 to each side.
        start = low[index] if np.isfinite(low[index]) else min(high[index] - 2, -1)
        yield {
            "name": indexed(path_name(path), index),
            "low": float(start),
            "high": float(high[index] if np.isfinite(high[index]) else start + 2),
            "whole": space.dtype.kind != "f",
        }
