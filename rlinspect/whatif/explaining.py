"""Takes the shares of a module's inputs back to the env's observation."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import gymnasium as gym
import numpy as np

from ..model.columns import Array


def in_shape_of(space: gym.Space[Any], shares: Any) -> Any:
    """What connectors have flattened or one-hot coded is put together again. The rest stays so."""
    if not isinstance(shares, np.ndarray) or shares.shape == space.shape:
        return shares
    if shares.ndim == 1 and space.is_np_flattenable and len(shares) == gym.spaces.flatdim(space):
        return _unflattened(space, iter(shares))
    return shares


def _unflattened(space: gym.Space[Any], flat: Iterator[float]) -> Any:
    if isinstance(space, gym.spaces.Dict):
        # RLlib flattens in the order of the keys, whatever the space's own is.
        parts = {key: _unflattened(space[key], flat) for key in sorted(space.spaces)}
        if "action_mask" in parts:
            parts["action_mask"] = parts["action_mask"] * np.nan
        return parts
    if isinstance(space, gym.spaces.Tuple):
        return tuple(_unflattened(part, flat) for part in space)
    sizes = getattr(space, "nvec", space.n if isinstance(space, gym.spaces.Discrete) else 1)
    counts: Array = np.broadcast_to(sizes, space.shape or ())
    sums = [np.fromiter(flat, np.float32, count).sum() for count in counts.flat]
    return np.reshape(sums, counts.shape)[()]
