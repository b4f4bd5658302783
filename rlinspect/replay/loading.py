"""The parts of a replay file as episodes that are ready to enter a buffer."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Hashable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import gymnasium as gym
import numpy as np
import tree

from ..errors import ArgumentError
from ..formats.errors import FileError
from ..formats.replay_file import Part, damaged, read_replay
from ..model.columns import Array, Columns, Dense, Path
from ..model.packet import ACTION, ENV_T, INFO, MODEL, OBS, REWARD, Block, under
from ..model.rows import to_values
from ..model.trajectory import EpisodeData, Trajectory
from ..model.values import leaves, path_name

if TYPE_CHECKING:
    from ..rllib.buffers.contents import AnyContents
    from ..rllib.buffers.episodes import BufferEpisode
    from ..rllib.units import Units

_MARKS = {
    "priority": float,
    "removed": bool,
    "made_terminal": bool,
    "times_sampled": np.int32,
    "iteration": int,
}


class _Saved(NamedTuple):
    trajectory: Trajectory
    marks: dict[str, Array]
    recorded: tuple[Block, int]


def read(path: str | os.PathLike[str], contents: AnyContents, units: Units) -> list[BufferEpisode]:
    """Nothing is changed, so that a file that fails at its last byte costs nothing."""
    header, parts = read_replay(path)
    try:
        saved: dict[int, list[_Saved]] = defaultdict(list)
        while parts:
            for number, trajectory in _trajectories(parts.pop(0), units):
                saved[number].append(trajectory)
        if sorted(saved) != list(range(len(header["episodes"]))):
            raise ValueError("the trajectories do not match the episodes")
        ids: set[str] = set()
        episodes = [
            _held(contents, about, saved[number], ids)
            for number, about in enumerate(header["episodes"])
        ]
        roomier = header["capacity"] > contents.capacity
    except ArgumentError as error:
        raise FileError(f"{path} does not suit this algorithm. {error}") from error
    except (ValueError, TypeError, LookupError, AttributeError, AssertionError) as error:
        raise damaged(path, error) from error
    steps = contents.room_for(episodes)
    if steps > contents.capacity and (roomier or not contents.may_overflow):
        raise ArgumentError(
            f"{path} holds {steps:,} steps, and the buffer's capacity is {contents.capacity:,}. "
            f"Call ins.replay.resize({steps}) first. The buffer is unchanged."
        )
    return episodes


def _trajectories(part: Part, units: Units) -> Iterator[tuple[int, _Saved]]:
    count = sum(about["length"] for about in part.trajectories)
    arrival_count = count + len(part.trajectories)
    tables = ((part.steps, count), (part.arrivals, arrival_count), (part.recorded, arrival_count))
    if any(len(column) != rows for columns, rows in tables for column in columns.values()):
        raise ValueError("a table's length does not match the header")
    agent = _hashable(part.trajectories[0]["agent"])
    modules = [units.module_of(agent, _hashable(t["module"]), "loaded") for t in part.trajectories]
    spaces = units.module_spaces(agent)
    observations, actions = _batch(part.arrivals, OBS), _batch(part.steps, ACTION)
    _require_shapes(observations, spaces[0], OBS)
    _require_shapes(actions, spaces[1], ACTION)
    infos = [info or {} for info in to_values(part.arrivals, INFO, arrival_count)]
    rewards, outputs = _scalars(part.steps, REWARD, float), _batch(part.steps, MODEL) or {}
    env_t = None if agent is None else _scalars(part.steps, ENV_T, int)
    marks = {name: _scalars(part.steps, (name,), dtype) for name, dtype in _MARKS.items()}
    # A NaN in the loss leaves NaN priorities, which would make every draw fail.
    marks["priority"] = np.nan_to_num(marks["priority"], nan=1.0, posinf=1.0)
    if (marks["priority"] < 0).any() or min(about["length"] for about in part.trajectories) < 1:
        raise ValueError("a priority or a length is out of range")
    block, start = Block(part.recorded, arrival_count), 0
    for number, about in enumerate(part.trajectories):
        steps = slice(start, start + about["length"])
        arrivals = slice(steps.start + number, steps.stop + number + 1)
        trajectory = Trajectory(
            _copied(observations, arrivals),
            _copied(actions, steps),
            rewards[steps].copy(),
            infos[arrivals],
            bool(about["terminated"]),
            bool(about["truncated"]),
            int(about["t"]),
            agent,
            modules[number],
            None if env_t is None else env_t[steps],
            _copied(outputs, steps),
            spaces,
        )
        yield about["episode"], _Saved(trajectory, _copied(marks, steps), (block, arrivals.start))
        start = steps.stop


def _held(
    contents: AnyContents, about: dict[str, Any], saved: list[_Saved], ids: set[str]
) -> BufferEpisode:
    data = EpisodeData(str(about["id"]), [each.trajectory for each in saved])
    # An unfinished episode may still be running, and its next chunk would not fit this copy.
    finished = all(
        trajectory.terminated or trajectory.truncated for trajectory in data.trajectories
    )
    keeps_id = finished and not about["copy"] and data.id not in ids
    ids.add(data.id)
    held = contents.build(data, keeps_id=keeps_id)
    held.copy, held.phase = int(about["copy"]), str(about["phase"])
    held.pinned = bool(about["pinned"])
    for each, trajectory in zip(saved, held.trajectories.values(), strict=True):
        marks = each.marks
        trajectory.parked, trajectory.recorded = marks["priority"], each.recorded
        trajectory.removed[:], trajectory.counts[:] = marks["removed"], marks["times_sampled"]
        trajectory.ends = frozenset(np.flatnonzero(marks["made_terminal"]).tolist())
        for offset in np.flatnonzero(np.diff(marks["iteration"], prepend=-2)).tolist():
            trajectory.note_arrival(offset, int(marks["iteration"][offset]))
    return held


def _hashable(value: Any) -> Hashable:
    return tuple(map(_hashable, value)) if isinstance(value, list) else value


def _copied(batch: Any, rows: slice) -> Any:
    """A view would keep the whole part alive until its last episode was evicted."""
    return tree.map_structure(lambda leaf: leaf[rows].copy(), batch)


def _values(columns: Columns, path: Path) -> Array:
    column = columns[path]
    if not isinstance(column, Dense) or column.present is not None:
        raise ValueError(f"the column {path_name(path)} has gaps or is not numbers")
    return column.values


def _scalars(columns: Columns, path: Path, dtype: Any) -> Array:
    values = _values(columns, path)
    return values.reshape(len(values)).astype(dtype)


def _batch(columns: Columns, root: Path) -> Any:
    """The nested arrays under `root`: the one value of a table whose only row holds them whole."""
    whole: Columns = {p: Dense(_values(columns, p)[np.newaxis]) for p in columns if under(p, root)}
    return to_values(whole, root, 1)[0]


def _require_shapes(batch: Any, space: gym.Space[Any], root: Path) -> None:
    example = gym.vector.utils.create_empty_array(space, 1)
    found, expected = (
        {path_name(path): np.shape(leaf)[1:] for path, leaf in leaves(each, root)}
        for each in (batch, example)
    )
    if found != expected:
        raise ArgumentError(
            f"It holds {found}, where this buffer holds {expected}. Load it into an algorithm with "
            "the same env and connectors. The buffer is unchanged."
        )
    if isinstance(space, gym.spaces.Discrete) and batch.max() >= space.start + space.n:
        raise ArgumentError(
            f"It holds the {root[0]} {batch.max()}, which is not in {space}. The buffer is unchanged."
        )
