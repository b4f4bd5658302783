"""Recorded steps as trajectories."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..model.columns import Array, Column, Columns, Dense, Path
from ..model.packet import (
    ACTION,
    ENV_T,
    INFO,
    MODEL,
    MODEL_ACTION,
    MODEL_OBS,
    OBS,
    REWARD,
    TERMINATED,
    TRUNCATED,
)
from ..model.rows import to_values
from ..model.trajectory import Trajectory
from ..model.values import nest
from .index import ENV_CLOCK
from .snapshot import Snapshot, Steps


def steps_by_agent(episode: Snapshot) -> list[Steps]:
    """The decisions of each agent that made any, in the order of `episode.decisions()`."""
    agents = np.unique(episode.segments["agent"][episode.are_decisions()]).tolist()
    return [steps for agent in agents if len(steps := episode.on_clock(agent))]


def env_trajectory(steps: Steps) -> Trajectory:
    """One agent's steps as the env had them. It is empty if its only decision is still open."""
    seen, count = steps.arrivals().columns(OBS), len(steps)
    rows = np.arange(count + 1)
    if not any(column.mask()[-1] for column in seen.values()):
        # An agent that ends unseen stays where it was. A decision still open is no step yet.
        rows[-1] = count - 1
        count -= not ending_of(steps) & (TERMINATED | TRUNCATED)
    actions = _batch(steps.after.columns(ACTION), ACTION, np.arange(count))
    return _trajectory(steps, count, _batch(seen, OBS, rows[: count + 1]), actions)


def module_trajectory(steps: Steps) -> Trajectory:
    """One agent's decisions as its module saw and made them, with what else it gave out."""
    before, after, count = steps.before, steps.after, len(steps)
    obs = MODEL_OBS if before.columns(MODEL_OBS) else OBS
    action = MODEL_ACTION if after.columns(MODEL_ACTION) else ACTION
    # No module saw the last observation, so the one before stands in for it.
    observations = _batch(before.columns(obs), obs, np.arange(count + 1).clip(max=count - 1))
    actions = _batch(after.columns(action), action, np.arange(count))
    trajectory = _trajectory(steps, count, observations, actions)
    trajectory.model_outputs = model_outputs(steps, count)
    trajectory.model_outputs.pop("action", None)
    return trajectory


def model_outputs(steps: Steps, count: int) -> dict[str, Any]:
    """Those that all of the first `count` steps have, with the module's own "action" among them."""
    after, rows = steps.after, np.arange(count)
    roots = dict.fromkeys(path[:2] for path in after.paths if path[:1] == MODEL)
    columns = {root: after.columns(root) for root in roots if root != MODEL_OBS}
    return {
        str(root[1]): _batch(own, root, rows)
        for root, own in columns.items()
        if np.any([column.mask()[rows] for column in own.values()], axis=0).all()
    }


def _trajectory(steps: Steps, count: int, observations: Any, actions: Any) -> Trajectory:
    snapshot, arrivals, ending = steps.snapshot, steps.arrivals(), ending_of(steps)
    first = {name: field[0].item() for name, field in steps.segments.items()}
    infos = to_values(arrivals.columns(INFO), INFO, len(arrivals))[: count + 1]
    several, rows = first["agent"] != ENV_CLOCK, np.arange(count)
    return Trajectory(
        observations,
        actions,
        _batch(steps.after.columns(REWARD), REWARD, rows),
        [info or {} for info in infos],
        bool(ending & TERMINATED),
        bool(ending & TRUNCATED),
        first["t"],
        snapshot.agents[first["agent"]],
        snapshot.modules[first["module"]] if several else None,
        _batch(steps.before.columns(ENV_T), ENV_T, rows) if several else None,
    )


def ending_of(steps: Steps) -> int:
    return int(np.bitwise_or.reduce(steps.segments["ending"]))


def _batch(columns: Columns, root: Path, rows: Array) -> Any:
    """Columns that only other episodes or agents fill are left out."""
    own = {path[len(root) :]: column for path, column in columns.items() if column.mask().any()}
    arrays = {path: _array(column.take(rows)) for path, column in own.items()}
    return nest(arrays) if arrays else np.full(len(rows), None)


def _array(column: Column) -> Array:
    """Values that are missing, of several shapes or not numbers make an array of objects."""
    if isinstance(column, Dense) and column.mask().all():
        return column.values
    values = column.tolist()
    shapes = {value.shape if isinstance(value, np.ndarray) else None for value in values}
    if len(shapes) == 1 and None not in shapes:
        return np.array(values)
    return np.fromiter(values, object, len(values))
