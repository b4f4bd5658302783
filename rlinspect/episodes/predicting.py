"""Lays what a policy says about an episode beside its steps."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

from ..model.columns import Array, Column, Dense, concat
from ..model.packet import MODEL_OBS
from ..model.trajectory import EpisodeData, Trajectory
from ..store.trajectories import module_trajectory, steps_by_agent
from ..tables.cells import add_named, to_pandas
from ..tables.steps import key_columns
from .episode import Episode

# From an episode in the modules' units and its phase, to each agent's arrays with one row a step.
Policy = Callable[[EpisodeData, str], list[dict[str, Array]]]


def predicted_columns(episode: Episode, policy: Policy) -> dict[str, Column]:
    """Columns for the rows of the episode's `decisions()`."""
    agents = steps_by_agent(episode._snapshot)
    trajectories = [module_trajectory(steps) for steps in agents]
    if not trajectories:
        return {}
    processed = any(steps.before.columns(MODEL_OBS) for steps in agents)
    data = EpisodeData(episode.id, trajectories, processed=processed)
    return output_columns(trajectories, policy(data, episode.phase))


def output_columns(
    trajectories: Sequence[Trajectory], by_agent: Sequence[dict[str, Array]]
) -> dict[str, Column]:
    """Each trajectory's outputs end to end, under the names that a table gives them."""
    parts: list[dict[str, Column]] = []
    for outputs in by_agent:
        parts.append({})
        for name, values in outputs.items():
            add_named(parts[-1], (name,), Dense(values))
    return {
        name: concat(
            [named.get(name, len(trajectory)) for trajectory, named in zip(trajectories, parts)]
        )
        for name in dict.fromkeys(name for named in parts for name in named)
    }


def prediction_table(episode: Episode, policy: Policy) -> pd.DataFrame:
    table = key_columns(episode._snapshot.decisions())
    del table["iteration"], table["phase"]
    table.update(
        (name, to_pandas(column)) for name, column in predicted_columns(episode, policy).items()
    )
    order = np.argsort(table.get("env_t", table["t"]), kind="stable")
    return pd.DataFrame(table).take(order).reset_index(drop=True)
