"""A user's step table as trajectories."""

from __future__ import annotations

import uuid
from collections.abc import Hashable, Iterator
from itertools import zip_longest
from typing import Any

import gymnasium as gym
import numpy as np
import pandas as pd
from gymnasium.vector.utils import create_empty_array

from ..errors import ArgumentError
from ..model.columns import Array
from ..model.trajectory import EpisodeData, Trajectory, take
from ..model.values import leaves
from ..tables.steps import within
from .fitting import SpacesOf, fit, fit_rewards

_WHERE = "the table"
_NEEDED = (
    "A step table needs the columns obs, action, reward and next_obs, whole or spread as in "
    "to_dataframe(); episode_id, t, terminated, truncated and info.* are optional."
)


def table_episodes(table: pd.DataFrame, spaces_of: SpacesOf) -> list[EpisodeData]:
    """An episode for each unbroken run of rows, so that no transition is made up."""
    if not table.columns.is_unique:
        raise ArgumentError(f"The table has two columns of one name. {_NEEDED}")
    for group in ("obs", "action", "reward"):
        if not _names(table, group):
            raise ArgumentError(f"The table has no column {group}. {_NEEDED}")
    for key in ("episode_id", "t", "agent_id"):
        if key in table and table[key].isna().any():
            raise ArgumentError(f"The table's column {key} has missing values. Fill or drop it.")
    keys = [key for key in ("episode_id", "copy") if key in table]
    episode = _numbered(table, keys)
    agent = _numbered(table, ["agent_id"] if "agent_id" in table else [])
    t = _whole(table, "t") if "t" in table else np.zeros(len(table), int)
    # Without ids, the rows' own order tells the episodes apart.
    order = np.lexsort((t, episode)) if keys else np.arange(len(table))
    runs: dict[int, list[list[Trajectory]]] = {}
    for code in np.unique(agent):
        rows = order[agent[order] == code]
        own: dict[int, list[Trajectory]] = {}
        for number, trajectory in _trajectories(table.iloc[rows], episode[rows], spaces_of):
            own.setdefault(number, []).append(trajectory)
        for number, trajectories in own.items():
            runs.setdefault(number, []).append(trajectories)
    firsts = np.unique(episode, return_index=True)[1]
    ids = table["episode_id"].iloc[firsts].tolist() if "episode_id" in table else None
    return [
        EpisodeData(
            uuid.uuid4().hex if ids is None else str(ids[number]),
            [trajectory for trajectory in together if trajectory is not None],
        )
        for number in sorted(runs)
        for together in zip_longest(*runs[number])
    ]


def observed_episodes(
    table: pd.DataFrame, spaces_of: SpacesOf
) -> Iterator[tuple[EpisodeData, list[Array]]]:
    """Each episode, with the table's rows of each of its trajectories. Only `obs` is needed.

    Edits need not be consistent, so `next_obs` and the flags are not read.
    """
    if not (table.columns.is_unique and _names(table, "obs")):
        raise ArgumentError(
            "The table needs the column obs once, whole or spread as obs[0], obs[1]."
        )
    episode = _numbered(table, [key for key in ("episode_id", "copy") if key in table])
    agent = _numbered(table, ["agent_id"] if "agent_id" in table else [])
    t = _whole(table, "t") if "t" in table else np.zeros(len(table), int)
    order = np.lexsort((t, agent, episode))
    for rows in np.split(order, np.flatnonzero(np.diff(episode[order])) + 1) if len(table) else ():
        places = np.split(rows, np.flatnonzero(np.diff(agent[rows])) + 1)
        trajectories = [_observed(table.iloc[own], spaces_of) for own in places]
        episode_id = _first(table.iloc[rows[:1]], "episode_id") or uuid.uuid4().hex
        yield EpisodeData(str(episode_id), trajectories), places


def _observed(table: pd.DataFrame, spaces_of: SpacesOf) -> Trajectory:
    agent, count = _first(table, "agent_id"), len(table)
    observation_space, action_space = spaces_of(agent)
    return Trajectory(
        take(_batch(table, "obs", observation_space), np.arange(count + 1).clip(max=count - 1)),
        _batch(table, "action", action_space)
        if _names(table, "action")
        else create_empty_array(action_space, count),
        fit_rewards(_cells(table, "reward"), _WHERE) if "reward" in table else np.zeros(count),
        [{}, *_infos(table)],
        agent=agent,
        module=_first(table, "module_id"),
        env_t=_whole(table, "env_t") if "env_t" in table and agent is not None else None,
    )


def _numbered(table: pd.DataFrame, keys: list[str]) -> Array:
    if not keys:
        return np.zeros(len(table), int)
    return table.groupby(keys, sort=False, observed=True, dropna=False).ngroup().to_numpy()


def _trajectories(
    table: pd.DataFrame, episode: Array, spaces_of: SpacesOf
) -> Iterator[tuple[int, Trajectory]]:
    """The runs in one agent's rows, each with the number of its episode."""
    agent, module = _first(table, "agent_id"), _first(table, "module_id")
    observation_space, action_space = spaces_of(agent)
    obs = _batch(table, "obs", observation_space)
    actions = _batch(table, "action", action_space)
    rewards = fit_rewards(_cells(table, "reward"), _WHERE)
    terminated, truncated = _flags(table, "terminated"), _flags(table, "truncated")
    t = _whole(table, "t") if "t" in table else None
    last = terminated | truncated
    last[-1] = True
    last[:-1] |= episode[1:] != episode[:-1]
    if t is not None:
        last[:-1] |= t[1:] != t[:-1] + 1
    following = np.arange(len(table)) + ~last
    names = _names(table, "next_obs")
    stated = table[names].notna().any(axis=1).to_numpy() if names else np.zeros(len(table), bool)
    # A terminal step needs no next observation, and an agent may be left without one.
    unknown = ~stated & last & ~terminated
    if unknown.any() and (agent is None or not names):
        raise ArgumentError(
            f"Row {table.index[unknown][0]!r} of the table ends a run of steps without terminating, "
            f"and has no next_obs. {_NEEDED}"
        )
    next_obs = take(obs, following)
    if stated.any():
        given = _batch(table[stated], "next_obs", observation_space)
        for (_, filled), (_, part) in zip(leaves(next_obs, ()), leaves(given, ())):
            last[stated] |= (filled[stated] != part).reshape(len(part), -1).any(axis=1)
            filled[stated] = part
    infos = _infos(table)
    env_t = _whole(table, "env_t") if "env_t" in table and agent is not None else None
    start = counted = 0
    for end in np.flatnonzero(last).tolist():
        # A running episode's last decision has no outcome yet.
        stop = end if unknown[end] and not truncated[end] else end + 1
        if start and (episode[start] != episode[start - 1] or "episode_id" not in table):
            counted = 0
        if stop > start:
            observations = take(obs, np.r_[start:stop, start])
            for (_, own), (_, after) in zip(leaves(observations, ()), leaves(next_obs, ())):
                own[-1] = after[stop - 1]
            trajectory = Trajectory(
                observations,
                take(actions, slice(start, stop)),
                rewards[start:stop],
                [{}, *infos[start:stop]],
                bool(terminated[end]),
                bool(truncated[end]),
                counted if t is None else int(t[start]),
                agent,
                module,
                None if env_t is None else env_t[start:stop],
            )
            yield int(episode[start]), trajectory
        start, counted = end + 1, counted + end + 1 - start


def _first(table: pd.DataFrame, name: str) -> Hashable:
    return table[name].iloc[:1].tolist()[0] if name in table else None


def _names(table: pd.DataFrame, group: str) -> list[str]:
    return [name for name in table.columns if isinstance(name, str) and within(name, group)]


def _cells(table: pd.DataFrame, name: str) -> Any:
    if name not in table:
        raise ArgumentError(f"The table has no column {name}, which the space calls for. {_NEEDED}")
    column = table[name]
    if isinstance(column.dtype, np.dtype) and column.dtype != object:
        return column.to_numpy()
    return [np.nan if cell is pd.NA or cell is None else cell for cell in column.tolist()]


def _batch(table: pd.DataFrame, group: str, space: gym.Space[Any]) -> Any:
    used: set[str] = set()

    def read(name: str, part: gym.Space[Any]) -> Any:
        if name in table or not (
            part.shape or isinstance(part, (gym.spaces.Dict, gym.spaces.Tuple))
        ):
            used.add(name)
            return fit(_cells(table, name), part, name, _WHERE, bounded=group == "action")
        if isinstance(part, gym.spaces.Dict):
            return {key: read(f"{name}.{key}", sub) for key, sub in part.spaces.items()}
        if isinstance(part, gym.spaces.Tuple):
            return tuple(read(f"{name}[{i}]", sub) for i, sub in enumerate(part.spaces))
        shape = part.shape or ()
        spread = [name + "".join(f"[{i}]" for i in index) for index in np.ndindex(shape)]
        used.update(spread)
        values = np.stack([np.asarray(_cells(table, one)) for one in spread], axis=1)
        shaped = values.reshape(len(table), *shape, *values.shape[2:])
        return fit(shaped, part, name, _WHERE, bounded=group == "action")

    batch = read(group, space)
    for name in _names(table, group):
        # Other agents' columns are empty in these rows.
        if name not in used and table[name].notna().any():
            raise ArgumentError(
                f"The table has the column {name}, for which {space} has no place. Give values of "
                "that shape, in the env's own units. Nothing was changed."
            )
    return batch


def _flags(table: pd.DataFrame, name: str) -> Array:
    if name not in table:
        return np.zeros(len(table), bool)
    return fit(_cells(table, name), gym.spaces.Discrete(2), name, _WHERE, bounded=True) == 1


def _whole(table: pd.DataFrame, name: str) -> Array:
    return fit(_cells(table, name), gym.spaces.Discrete(2**62), name, _WHERE, bounded=True)


def _infos(table: pd.DataFrame) -> list[dict[str, Any]]:
    infos: list[dict[str, Any]] = [{} for _ in range(len(table))]
    for name in _names(table, "info"):
        *parents, key = name.split(".")
        for info, value, present in zip(infos, table[name].tolist(), table[name].notna()):
            if present and name == "info":
                info.update(value if isinstance(value, dict) else {})
            elif present:
                branch = info
                for parent in parents[1:]:
                    branch = branch.setdefault(parent, {})
                branch[key] = value
    return infos
