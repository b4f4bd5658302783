"""The widest space that holds the rows of a batch."""

from __future__ import annotations

from typing import Any

import gymnasium as gym
import numpy as np


def space_of(batch: Any) -> gym.Space[Any]:
    if isinstance(batch, dict):
        return gym.spaces.Dict({key: space_of(part) for key, part in batch.items()})
    if isinstance(batch, tuple):
        return gym.spaces.Tuple([space_of(part) for part in batch])
    return gym.spaces.Box(*_widest(batch.dtype), batch.shape[1:], batch.dtype.type)


def _widest(dtype: np.dtype[Any]) -> tuple[float, float]:
    if dtype.kind in "iu":
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    return (0, 1) if dtype.kind == "b" else (-np.inf, np.inf)
