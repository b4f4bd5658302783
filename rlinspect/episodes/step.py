"""One step of an episode."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True, eq=False)
class Step:
    """What `episode[t]` gives: an action, with what the env showed before it and answered to it.

    `info` came back from the action. `state` and `frame` are from before it, or None.
    """

    t: int
    obs: Any
    action: Any
    reward: float
    next_obs: Any
    terminated: bool
    truncated: bool
    info: dict[str, Any]
    state: Any
    frame: Any = field(repr=False)
