"""Checks users' values against a Gymnasium space, and stacks them into a batch."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace
from typing import Any

import gymnasium as gym
import numpy as np

from ..errors import ArgumentError, UnsupportedError
from ..model.columns import Array
from ..model.trajectory import Trajectory, unbatched

# An agent's observation and action space.
SpacesOf = Callable[[Hashable], tuple[gym.Space[Any], gym.Space[Any]]]
# Rounding may carry a value this far past a bound, relative to the bound.
_SLACK = 1e-5


def fitted(
    trajectory: Trajectory, spaces_of: SpacesOf, episode_id: str, *, bounded: bool = True
) -> Trajectory:
    """A checked copy in the spaces' types. `bounded` holds its actions to their bounds."""
    agent = trajectory.agent
    observation_space, action_space = spaces_of(agent)
    where = f"episode {episode_id}" + ("" if agent is None else f", agent {agent!r},")
    seen, acted = (
        unbatched(values) if isinstance(values, (Mapping, tuple)) else values
        for values in (trajectory.observations, trajectory.actions)
    )
    return replace(
        trajectory,
        observations=fit(seen, observation_space, "obs", where, bounded=False),
        actions=fit(acted, action_space, "action", where, bounded=bounded),
        rewards=fit_rewards(trajectory.rewards, where),
    )


def fit(values: Any, space: gym.Space[Any], name: str, where: str, *, bounded: bool) -> Any:
    """One value for each step, as a batch. `bounded` also holds a Box's values to its bounds."""
    if isinstance(space, gym.spaces.Dict):
        if not all(isinstance(v, Mapping) and v.keys() == space.spaces.keys() for v in values):
            raise _misfit(name, where, f"is not a dict with the keys {list(space.spaces)}", space)
        return {
            key: fit([v[key] for v in values], part, f"{name}.{key}", where, bounded=bounded)
            for key, part in space.spaces.items()
        }
    if isinstance(space, gym.spaces.Tuple):
        if not all(isinstance(v, (tuple, list)) and len(v) == len(space) for v in values):
            raise _misfit(name, where, f"is not a tuple of {len(space)}", space)
        return tuple(
            fit([v[i] for v in values], part, f"{name}[{i}]", where, bounded=bounded)
            for i, part in enumerate(space.spaces)
        )
    return _fit_leaf(values, space, name, where, bounded)


def fit_rewards(values: Any, where: str) -> Array:
    return _fit_leaf(
        values, gym.spaces.Box(-np.inf, np.inf, (), np.float64), "reward", where, False
    )


def _fit_leaf(values: Any, space: gym.Space[Any], name: str, where: str, bounded: bool) -> Array:
    if space.shape is None or space.dtype is None or np.dtype(space.dtype).kind not in "biuf":
        raise UnsupportedError(
            f"{name} has the space {space}, and data can be given only for Box, Discrete, "
            "MultiDiscrete and MultiBinary spaces, and for Dicts and Tuples of them."
        )
    try:
        array = np.asarray(values)
        if array.dtype == object:
            array = np.array(array.tolist(), float)
    except (TypeError, ValueError):
        raise _misfit(name, where, "does not hold numbers of one shape", space) from None
    if array.dtype.kind not in "biuf":
        raise _misfit(name, where, "does not hold real numbers", space)
    if array.shape[1:] != space.shape:
        if array.shape[1:] not in ((), (1,)) or space.shape not in ((), (1,)):
            problem = f"has the shape {array.shape[1:]} instead of {space.shape}"
            raise _misfit(name, where, problem, space)
        array = array.reshape(len(array), *space.shape)
    with np.errstate(all="ignore"):
        cast = array.astype(space.dtype)
    problems = {"is not a finite number": ~(np.isfinite(array) & np.isfinite(cast))}
    if cast.dtype.kind != "f":
        problems[f"is not a whole number of type {cast.dtype}"] = cast != array
    problems["is out of range"] = _outside(cast, space, bounded)
    for problem, wrong in problems.items():
        if wrong.any():
            place = tuple(np.argwhere(wrong)[0])
            found = f"holds {array[place]} in row {place[0]}, which {problem}"
            raise _misfit(name, where, found, None if name == "reward" else space)
    return cast


def _outside(array: Array, space: gym.Space[Any], bounded: bool) -> Array:
    if isinstance(space, gym.spaces.Discrete):
        return (array < space.start) | (array >= space.start + space.n)
    if isinstance(space, gym.spaces.MultiDiscrete):
        return (array < space.start) | (array >= space.start + space.nvec)
    if isinstance(space, gym.spaces.MultiBinary):
        return (array < 0) | (array > 1)
    if isinstance(space, gym.spaces.Box) and bounded:
        low, high = space.low.astype(float), space.high.astype(float)
        return (array < low - _SLACK * np.abs(low)) | (array > high + _SLACK * np.abs(high))
    return np.zeros(0, bool)


def _misfit(name: str, where: str, problem: str, space: gym.Space[Any] | None) -> ArgumentError:
    expected = "finite numbers" if space is None else f"values of {space}, in the env's own units"
    return ArgumentError(f"{name} of {where} {problem}. Give {expected}. Nothing was changed.")
