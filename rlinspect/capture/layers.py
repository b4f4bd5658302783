"""The wrappers around an env."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import gymnasium as gym


def wrappers_of(env: Any, kind: type) -> Iterator[Any]:
    """Those of one kind, from the outermost in."""
    while isinstance(env, gym.Wrapper):
        if isinstance(env, kind):
            yield env
        env = env.env
