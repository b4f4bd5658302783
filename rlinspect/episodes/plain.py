"""Episodes as plain arrays, whatever form they were given in."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any

import gymnasium as gym

from ..model.columns import Array

# An agent's observation and action space. A single-agent env's only agent is None.
SpacesOf = Callable[[Hashable], tuple[gym.Space[Any], gym.Space[Any]]]


@dataclass
class PlainTrack:
    """T consecutive steps of one agent. Observations and actions are batches, as `fit` makes them."""

    # T + 1 observations and infos; T actions and rewards.
    observations: Any
    actions: Any
    rewards: Array
    infos: list[Any]
    terminated: bool = False
    truncated: bool = False
    # The step number of the first step.
    t: int = 0
    agent: Hashable = None
    module: Hashable = None
    # For an agent of several, the env's step at each of its T decisions.
    env_t: Array | None = None
    model_outputs: dict[str, Any] = field(default_factory=dict)
    # The observation and action space, for connectors that pad an episode.
    spaces: tuple[Any, Any] = (None, None)

    def __len__(self) -> int:
        return len(self.rewards)


@dataclass
class PlainEpisode:
    """One track for each agent."""

    id: str
    tracks: list[PlainTrack]
    # The values are the module's, as a runner leaves them, and not the env's.
    processed: bool = False
