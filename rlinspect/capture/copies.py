"""Second envs, whose steps must reach neither the env that is in use nor its files."""

from __future__ import annotations

import copy
from contextlib import suppress
from typing import Any

import gymnasium as gym
from gymnasium.utils import EzPickle

from .layers import wrappers_of


def independent_copy(env: Any) -> Any:
    """None if there can be none."""
    if not _may_share_a_simulator(env.unwrapped):
        # An env that has drawn holds a window or a clock, which cannot be copied.
        with suppress(Exception):
            twin = copy.deepcopy(env)
            # Gymnasium's wrappers that convert arrays lose their spaces in a copy.
            if hasattr(twin, "observation_space"):
                return twin
    return None


def turn_videos_off(env: Any) -> None:
    """A second `RecordVideo` would write over the videos of the first."""
    for wrapper in wrappers_of(env, gym.wrappers.RecordVideo):
        wrapper.episode_trigger = wrapper.step_trigger = None
        wrapper.recording, wrapper.recorded_frames = False, []


def _may_share_a_simulator(bare: Any) -> bool:
    """A copy would get the same handle, such as the number of a PyBullet client.

    The sign is a `close` that has more to do than to quit pygame.
    """
    if isinstance(bare, EzPickle) or hasattr(bare, "__deepcopy__"):
        return False
    code = getattr(type(bare).close, "__code__", None)
    return code is None or (bool(code.co_names) and "pygame" not in code.co_names)
