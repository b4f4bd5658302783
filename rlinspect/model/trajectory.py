"""Steps in the one form through which every outside form passes.

A batch has the nesting of its space, with one array for each leaf and one row for each step.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import tree

from .columns import Array


@dataclass
class Trajectory:
    """T consecutive steps of one agent. Observations, actions and model outputs are batches."""

    # T + 1 observations and infos; T actions and rewards.
    observations: Any
    actions: Any
    rewards: Array
    infos: list[Any]
    terminated: bool = False
    truncated: bool = False
    # The step number of the first step.
    t: int = 0
    # A single-agent env's only agent is None.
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
class EpisodeData:
    """One trajectory for each agent."""

    id: str
    trajectories: list[Trajectory]
    # The values are the module's, as a runner leaves them, and not the env's.
    processed: bool = False


def take(batch: Any, rows: Any) -> Any:
    # Most are not nested, and playing an episode calls this at every step.
    if type(batch) is np.ndarray:
        return batch[rows]
    return tree.map_structure(lambda leaf: leaf[rows], batch)


def batched(values: Sequence[Any]) -> Any:
    return tree.map_structure(lambda *leaves: np.array(leaves), *values)


def unbatched(batch: Any) -> list[Any]:
    """One value for each step."""
    return [tree.unflatten_as(batch, step) for step in zip(*tree.flatten(batch))]


def arrival_times(trajectories: Sequence[Trajectory]) -> list[Array]:
    """For each trajectory, the env steps of its T + 1 observations, counted from 0 without gaps."""
    decisions = [np.arange(len(t)) if t.env_t is None else t.env_t for t in trajectories]
    rising = [d if (np.diff(d) > 0).all() else np.arange(len(d)) for d in decisions]
    times = [np.append(d, d[-1] + 1) for d in rising]
    every = np.unique(np.concatenate(times))
    return [np.searchsorted(every, own) for own in times]


def transition_columns(trajectory: Trajectory) -> dict[str, Any]:
    """By the column names of RLlib's batches. The form of infos and ids depends on the reader."""
    steps = np.arange(len(trajectory))
    last = steps == len(trajectory) - 1
    return {
        "obs": take(trajectory.observations, slice(len(trajectory))),
        "new_obs": take(trajectory.observations, slice(1, None)),
        "actions": trajectory.actions,
        "rewards": trajectory.rewards,
        "terminateds": last & trajectory.terminated,
        "truncateds": last & trajectory.truncated,
        "t": trajectory.t + steps,
    }
