"""A buffer's rows as a step table. Each group of columns is read only when it is asked for."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

import gymnasium as gym
import numpy as np
import pandas as pd

from ..errors import ArgumentError, suggestion
from ..model.columns import (
    Array,
    Column,
    Dense,
    Path,
    common_dtype,
    dense,
    is_image,
    is_image_column,
)
from ..model.packet import MODEL_ACTION, MODEL_OBS
from ..model.values import leaves, path_name
from ..store.store import Store
from ..tables.alignment import FINGERPRINT, fingerprint
from ..tables.cells import add_named, categories, to_pandas, with_gaps
from ..tables.query import matches
from ..tables.steps import within
from .recorded import Recorded
from .rows import Rows

if TYPE_CHECKING:
    from ..rllib.buffers.contents import AnyContents
    from ..rllib.buffers.episodes import BufferTrajectory
    from ..rllib.units import Units

_KEYS = ("episode_id", "t", "iteration", "phase", "agent_id", "module_id", "env_t")
_VALUES = ("obs", "action", "reward", "next_obs", "terminated", "truncated")
_GROUPS = (*_VALUES, "info", "state", "model", "priority", "times_sampled", "pinned")
_ALL = (*_KEYS, *_GROUPS, "copy")
# A function from a trajectory and some of its offsets to a batch.
_Read = Callable[["BufferTrajectory", Array], Any]


class ReplayTable:
    def __init__(self, rows: Rows, contents: AnyContents, store: Store, units: Units) -> None:
        self.rows, self._contents, self._store, self._units = rows, contents, store, units
        self._read: dict[tuple[str, bool], dict[str, Any]] = {}
        # Of the columns read so far, which rows have a value.
        self._present: dict[str, Array] = {}

    @cached_property
    def fingerprint(self) -> str:
        return fingerprint(self.rows.identities())

    def take(self, picks: Any) -> ReplayTable:
        return ReplayTable(self.rows.take(picks), self._contents, self._store, self._units)

    def column(self, name: str) -> Any:
        """One column, or None if these rows have none of that name."""
        group = next((group for group in _ALL if within(name, group)), None)
        return None if group is None else self._group(group).get(name)

    def keys(self) -> pd.DataFrame:
        """The columns that tell a row from all others."""
        names = ("episode_id", "agent_id", "t", "copy")
        return pd.DataFrame({n: c for name in names for n, c in self._group(name).items()})

    def frame(self, columns: Iterable[str] | None = None) -> pd.DataFrame:
        wanted = None if columns is None else _names(columns)
        table: dict[str, Any] = {}
        for group in _ALL:
            if wanted is None or group not in _GROUPS:
                table |= self._group(group)
            elif named := [name for name in wanted if within(name, group)]:
                found = self._group(group, images=True).items()
                table |= {n: c for n, c in found if any(within(n, name) for name in named)}
        for name in wanted or ():
            if name not in _ALL and not any(within(column, name) for column in table):
                raise ArgumentError(
                    f"The replay buffer has no column or group {name!r}.{suggestion(name, _ALL)} "
                    f"The groups are {', '.join(_GROUPS)}."
                )
        frame = pd.DataFrame(table, copy=False)
        frame.attrs[FINGERPRINT] = self.fingerprint
        return frame

    def matching(self, query: str, variables: Mapping[str, Any] | None = None) -> Array:
        if not len(self.rows):
            return np.zeros(0, bool)
        words = set(re.findall(r"\w+", query))
        named = [name for group in _ALL if group in words for name in self._group(group)]
        # One row's columns are enough for the hint in an error.
        names = list(dict.fromkeys([*self.take(slice(1)).frame().columns, *named]))
        table = self.fingerprint if "@" in query else None
        return matches(
            query, names, self.column, len(self.rows), variables, absent=self._absent, table=table
        )

    def _absent(self, name: str) -> Array | bool:
        return name in self._present and ~self._present[name]

    def _group(self, group: str, *, images: bool = False) -> dict[str, Any]:
        if (group, images) not in self._read:
            if group in ("obs", "action", "next_obs", "info", "state", "model"):
                stored = self._stored(group, images) if len(self.rows) else {}
                self._present |= {name: column.mask() for name, column in stored.items()}
                columns = {
                    name: to_pandas(column)
                    for name, column in stored.items()
                    if images or not is_image_column(column)
                }
            elif group in _KEYS[-3:] and not self._contents.multi_agent:
                columns = {}
            else:
                columns = {group: self._scalar(group)}
            self._read[group, images] = columns
        return self._read[group, images]

    def _scalar(self, name: str) -> Any:
        rows = self.rows
        readers: dict[str, Callable[[], Any]] = {
            "episode_id": lambda: self._labels(lambda trajectory: trajectory.episode_id),
            "t": rows.t,
            "iteration": self._iterations,
            "phase": lambda: self._labels(lambda trajectory: trajectory.held.phase),
            "agent_id": lambda: self._labels(lambda trajectory: trajectory.agent),
            "module_id": lambda: self._labels(lambda trajectory: trajectory.module),
            "env_t": self._env_t,
            "reward": lambda: rows.per_step(lambda trajectory: trajectory.rewards(), float),
            "terminated": lambda: rows.per_step(lambda trajectory: trajectory.terminated(), bool),
            "truncated": lambda: rows.per_step(lambda trajectory: trajectory.truncated(), bool),
            "priority": lambda: rows.pick(self._contents.priorities(rows.trajectories)),
            "times_sampled": lambda: rows.per_step(lambda trajectory: trajectory.counts, np.int64),
            "pinned": lambda: rows.per_trajectory(lambda trajectory: trajectory.held.pinned, bool),
            "copy": lambda: rows.per_trajectory(lambda trajectory: trajectory.held.copy, np.int64),
        }
        return readers[name]()

    def _labels(self, read: Callable[[BufferTrajectory], Any]) -> pd.Categorical:
        codes: dict[Any, int] = {}
        each = self.rows.per_trajectory(
            lambda trajectory: codes.setdefault(read(trajectory), len(codes)), np.int32
        )
        return categories(each, list(codes))

    def _iterations(self) -> Any:
        iterations = self.rows.per_step(lambda trajectory: trajectory.iterations(), np.int64)
        return with_gaps(iterations, iterations >= 0)

    def _env_t(self) -> Any:
        clock = self._recorded.env_t() if len(self.rows) else None
        unknown = np.zeros(len(self.rows), np.int64)
        return to_pandas(Dense(unknown, unknown > 0) if clock is None else clock)

    @cached_property
    def _recorded(self) -> Recorded:
        return Recorded(self.rows, self._store)

    def _stored(self, group: str, images: bool) -> dict[str, Column]:
        units = self._units
        if group == "action":
            return self._from_buffer(
                (group,), lambda t, at: units.env_actions(t.actions(at), t.agent), images
            )
        if group in ("obs", "next_obs") and not units.changes_observations:
            ahead = group == "next_obs"
            return self._from_buffer((group,), lambda t, at: t.observations(at + ahead), images)
        named = self._recorded.named(group)
        if group != "model":
            return named
        # What the learner will be given is in the buffer, and may have been edited.
        views = [path_name(MODEL_OBS), path_name(MODEL_ACTION)]
        named = {n: c for n, c in named.items() if not any(within(n, view) for view in views)}
        if units.changes_observations:
            named |= self._from_buffer(MODEL_OBS, lambda t, at: t.observations(at), images)
        agents = {trajectory.agent for trajectory in self.rows.trajectories}
        if any(_has_box(units.env_spaces(agent)[1]) for agent in agents):
            named |= self._from_buffer(MODEL_ACTION, lambda t, at: t.actions(at), images)
        return named

    def _from_buffer(self, root: Path, read: _Read, images: bool) -> dict[str, Column]:
        pieces: dict[tuple[Path, tuple[int, ...]], list[tuple[Array, Array]]] = defaultdict(list)
        only_images: dict[Any, bool] = {}
        for trajectory, positions, offsets in self.rows.by_trajectory():
            if only_images.get(trajectory.agent):
                continue
            only_images[trajectory.agent] = True
            for path, leaf in leaves(read(trajectory, offsets), root):
                if images or not is_image(leaf.shape[1:], leaf.dtype):
                    only_images[trajectory.agent] = False
                    pieces[path, leaf.shape[1:]].append((positions, leaf))
        named: dict[str, Column] = {}
        for (path, shape), own in pieces.items():
            dtype = common_dtype([leaf for _, leaf in own]) or np.dtype(float)
            values, present = (
                np.zeros((len(self.rows), *shape), dtype),
                np.zeros(len(self.rows), bool),
            )
            for positions, leaf in own:
                values[positions], present[positions] = leaf, True
            add_named(named, path, dense(values, present))
        return named


def _names(columns: Any) -> list[str]:
    many = isinstance(columns, Iterable) and not isinstance(columns, str)
    names = list(columns) if many else [columns]
    if not all(isinstance(name, str) for name in names):
        raise ArgumentError(f"columns={columns!r} is not a list of names, such as ['reward'].")
    return names


def _has_box(space: gym.Space[Any]) -> bool:
    if isinstance(space, gym.spaces.Dict):
        return any(map(_has_box, space.spaces.values()))
    if isinstance(space, gym.spaces.Tuple):
        return any(map(_has_box, space.spaces))
    return isinstance(space, gym.spaces.Box)
