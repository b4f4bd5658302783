"""Actions from the env's units to a module's."""

from __future__ import annotations

from typing import Any

import gymnasium as gym
import numpy as np
import tree
from ray.rllib.utils.spaces.space_utils import get_base_struct_from_space


def module_action(action: Any, space: gym.Space[Any], config: Any) -> Any:
    """What a module would have put out for the env to get this action, or this batch of them."""
    if not config.normalize_actions:
        return action
    if not isinstance(space, (gym.spaces.Dict, gym.spaces.Tuple)):
        return _normalized(action, space)
    return tree.map_structure(_normalized, action, get_base_struct_from_space(space))


def _normalized(actions: Any, space: gym.Space[Any]) -> Any:
    """The inverse of RLlib's `unsquash_action`. Its `normalize_action` ignores infinite bounds."""
    if not isinstance(space, gym.spaces.Box) or not space.is_bounded():
        return actions
    actions = np.asarray(actions)
    if actions.dtype.kind != "f":
        return actions - space.low
    width = np.where(space.high > space.low, space.high - space.low, 1)
    return np.clip((actions - space.low) * 2 / width - 1, -1, 1).astype(actions.dtype)
