"""The values of an edit, checked before anything is changed."""

from __future__ import annotations

import math
import numbers
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import gymnasium as gym
import numpy as np
import pandas as pd

from ..episodes.fitting import fit, fit_rewards
from ..errors import ArgumentError, UnsupportedError, suggestion
from ..model.columns import Array
from ..model.trajectory import take
from ..tables.alignment import aligned
from .selection import OWN_STEP_TABLE, Selection

if TYPE_CHECKING:
    from ..rllib.buffers.contents import AnyContents
    from ..rllib.buffers.episodes import BufferEpisode
    from ..rllib.units import Units

EDITABLE = ("reward", "action", "terminated", "priority")
_WHERE = "the update"
# RLlib sums priorities in single precision, and divides the least by that sum.
_LEAST_PRIORITY, _MOST_PRIORITY = 1e-12, 1e12


def checked_values(
    values: Mapping[str, Any], selection: Selection, contents: AnyContents, units: Units
) -> dict[str, Any]:
    """An array for each column, with a value for each row. Actions are a batch for each trajectory."""
    for name in values:
        if name not in EDITABLE:
            raise ArgumentError(
                f"update() cannot set {name!r}.{suggestion(name, EDITABLE)} It sets "
                f"{', '.join(EDITABLE)}. To change anything else, remove the rows and add new ones."
            )
    if not values:
        raise ArgumentError(f"update() needs a value for one of {', '.join(EDITABLE)}.")
    checked: dict[str, Any] = {}
    for name, value in values.items():
        if name == "action":
            checked[name] = _actions(value, selection, units)
            continue
        single = not _is_many(value)
        given = [value] if single else _per_row(name, value, selection)
        if name == "reward":
            array = fit_rewards(given, _WHERE)
        elif name == "priority":
            array = checked_priorities(given, contents)
        else:
            array = fit(given, gym.spaces.Discrete(2), name, _WHERE, bounded=True) == 1
        checked[name] = array[selection.source * (not single)]
    return checked


def checked_priorities(values: Any, contents: AnyContents) -> Array:
    require_prioritized(contents, "priorities")
    space = gym.spaces.Box(0, _MOST_PRIORITY, (), np.float64)
    priorities = fit(values, space, "priority", "the edit", bounded=False)
    if (wrong := (priorities < 0) | (priorities > _MOST_PRIORITY)).any():
        raise ArgumentError(
            f"priority={priorities[wrong][0]:g} is negative or too large. Give a number from 0 to "
            f"{_MOST_PRIORITY:g}. Nothing was changed."
        )
    return np.where(priorities > 0, np.maximum(priorities, _LEAST_PRIORITY), 0.0)


def require_prioritized(contents: AnyContents, what: str) -> None:
    if contents.alpha is None:
        name = type(contents.buffer).__name__
        raise UnsupportedError(
            f"This {name} samples uniformly and has no {what}. Build the algorithm with the type "
            f"{contents.prioritized_type!r} in replay_buffer_config."
        )


def checked_alpha(alpha: Any) -> float:
    real = isinstance(alpha, numbers.Real) and not isinstance(alpha, bool) and math.isfinite(alpha)
    if not real or not 0 <= float(alpha) <= 2:
        raise ArgumentError(
            f"alpha={alpha!r} is not a number from 0 to 2. Give 0 to sample uniformly, or such as "
            "0.6 to favour high priorities."
        )
    return float(alpha)


def checked_capacity(capacity: Any, contents: AnyContents) -> int:
    real = isinstance(capacity, numbers.Real) and not isinstance(capacity, bool)
    if not real or not 1 <= float(capacity) <= 2**30 or capacity != int(capacity):
        raise ArgumentError(
            f"capacity={capacity!r} is not a number of steps. Give a whole number from 1 to 2**30."
        )
    if int(capacity) < contents.pinned_size:
        raise ArgumentError(
            f"capacity={capacity!r} is less than the {contents.pinned_size:,} pinned steps. Unpin "
            "some first, with ins.replay.unpin(rows)."
        )
    return int(capacity)


def require_room_to_pin(
    contents: AnyContents, episodes: Iterable[BufferEpisode], chunks: Sequence[Any] = ()
) -> None:
    needed = contents.room_for({*contents.pinned, *episodes}, chunks)
    if needed > contents.capacity:
        steps = needed - contents.pinned_size
        raise ArgumentError(
            f"Pinning these {steps:,} steps beside the {contents.pinned_size:,} already pinned "
            f"would exceed the capacity of {contents.capacity:,}. Nothing was changed. Pin fewer, "
            "or make room with ins.replay.resize()."
        )


def _is_many(value: Any) -> bool:
    plain = isinstance(value, (str, bytes, Mapping)) or getattr(value, "ndim", None) == 0
    return isinstance(value, Iterable) and not plain


def _per_row(name: str, value: Any, selection: Selection) -> Any:
    if isinstance(value, (pd.Series, pd.DataFrame)):
        # A longer step table than the episodes' own gives their rows other labels.
        table, extra = selection.table, selection.table != OWN_STEP_TABLE
        what = f"The {type(value).__name__} for {name}"
        value = aligned(value, selection.index, what, table=table, allow_extra=extra).to_numpy()
    values = value if isinstance(value, np.ndarray) else list(value)
    if len(values) != selection.count:
        raise ArgumentError(
            f"{name} has {len(values):,} values for {selection.count:,} rows, or has the wrong "
            "shape. Give one value, or one for each row. Nothing was changed."
        )
    return values


def _actions(value: Any, selection: Selection, units: Units) -> list[Any]:
    rows, batches = selection.rows, []
    per_row: Any = None
    one: dict[Hashable, Any] = {}
    for trajectory, positions, _ in rows.by_trajectory():
        space = units.env_spaces(trajectory.agent)[1]
        if _is_one_action(value, space):
            if trajectory.agent not in one:
                one[trajectory.agent] = fit([value], space, "action", _WHERE, bounded=True)
            batch = take(one[trajectory.agent], np.zeros(len(positions), int))
        else:
            per_row = _per_row("action", value, selection) if per_row is None else per_row
            own = [per_row[source] for source in selection.source[positions].tolist()]
            batch = fit(own, space, "action", _WHERE, bounded=True)
        batches.append(units.module_actions(batch, trajectory.agent))
    return batches


def _is_one_action(value: Any, space: gym.Space[Any]) -> bool:
    if not _is_many(value) or isinstance(space, gym.spaces.Dict):
        return not _is_many(value)
    if isinstance(space, gym.spaces.Tuple):
        return isinstance(value, tuple)
    try:
        return not isinstance(value, (pd.Series, pd.DataFrame)) and np.shape(value) == space.shape
    except ValueError:
        return False
