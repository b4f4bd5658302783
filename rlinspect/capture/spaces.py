"""The bounds of an env's spaces as plain values, by the names of the step table."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from ..model.columns import Array, Path
from ..model.packet import ACTION, OBS
from ..model.values import leaves, path_name

# JSON has no infinity.
UNBOUNDED = 1e308


def _plain(bound: Array) -> Any:
    bound = np.asarray(bound, float).clip(-UNBOUNDED, UNBOUNDED)
    return bound.flat[0].item() if bound.size and (bound == bound.flat[0]).all() else bound.tolist()


def bounds_of(space: Any) -> tuple[Any, Any] | None:
    """The least and the most, for a space of numbers."""
    if isinstance(space, spaces.Box):
        return space.low, space.high
    if isinstance(space, (spaces.Discrete, spaces.MultiDiscrete)):
        return space.start, space.start + getattr(space, "nvec", getattr(space, "n", 0)) - 1
    return (0, 1) if isinstance(space, spaces.MultiBinary) else None


def _bounds(space: Any, path: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    if isinstance(space, (spaces.Dict, spaces.Tuple)):
        for inner_path, inner in leaves(space.spaces, path):
            yield from _bounds(inner, inner_path)
        return
    if (bounds := bounds_of(space)) is None:
        return
    low, high = bounds
    continuous = isinstance(space, spaces.Box) and space.dtype.kind == "f"
    described = {"low": _plain(low), "high": _plain(high), "continuous": continuous}
    yield path_name(path), described | {"box": isinstance(space, spaces.Box)}


def described(pairs: Mapping[str, tuple[Any, Any]]) -> dict[str, Any]:
    """From each agent's observation and action space. A single-agent env's agent is ""."""
    # Thousands of agents may share their spaces, and then they share the description too.
    distinct = {(id(shown), id(taken)): (shown, taken) for shown, taken in pairs.values()}
    bounds = {
        key: {**dict(_bounds(shown, OBS)), **dict(_bounds(taken, ACTION))}
        for key, (shown, taken) in distinct.items()
    }
    return {agent: bounds[id(shown), id(taken)] for agent, (shown, taken) in pairs.items()}
