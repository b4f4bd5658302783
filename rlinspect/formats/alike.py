"""Episodes for the formats that hold one agent, and one shape of observations and actions."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from ..errors import UnsupportedError
from ..model.columns import Array, Path
from ..model.packet import ACTION, OBS
from ..model.trajectory import Trajectory
from ..model.values import leaves, path_name
from ..store.snapshot import Snapshot, Steps
from ..store.trajectories import env_trajectory, steps_by_agent


def alike_trajectories(
    snapshot: Snapshot, reader: str, *, text: bool = False
) -> Iterator[tuple[str, Steps, Trajectory]]:
    """Each agent's part of each episode, with a name for it.

    `reader` is whom the format is for, and `text` says whether it takes text beside numbers.
    """
    layouts: dict[Any, str] = {}
    for episode in map(snapshot.only, range(len(snapshot))):
        for steps in steps_by_agent(episode):
            if not len(trajectory := env_trajectory(steps)):
                continue
            name = episode.episodes["id"][0].decode()
            name += "" if trajectory.agent is None else f"/{trajectory.agent}"
            layouts[_layout(trajectory, name, reader, text=text)] = name
            if len(layouts) > 1:
                raise UnsupportedError(
                    f"The episodes {' and '.join(layouts.values())} differ in the shape of their "
                    f"observations or actions, and {reader} takes one shape only. Nothing was "
                    "written. Write them apart, or keep them with ins.save."
                )
            yield name, steps, trajectory


def _is_text(array: Array) -> bool:
    return array.dtype == object and all(isinstance(item, str) for item in array)


def _layout(
    trajectory: Trajectory, episode: str, reader: str, *, text: bool
) -> frozenset[tuple[Path, tuple[int, ...], bool]]:
    arrays = dict([*leaves(trajectory.observations, OBS), *leaves(trajectory.actions, ACTION)])
    for path, array in arrays.items():
        if array.dtype == object and not (text and _is_text(array)):
            raise UnsupportedError(
                f"In episode {episode}, {path_name(path)} is not an array of one shape, so {reader} "
                "could not use it. Nothing was written. ins.save keeps such episodes."
            )
    return frozenset(
        (path, array.shape[1:], array.dtype == object) for path, array in arrays.items()
    )
