"""A buffer's contents as the parts of a replay file."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ..formats.replay_file import Part, write_replay
from ..model.columns import Array, Columns, Dense, Path
from ..model.packet import ACTION, ENV_T, MODEL, OBS, REWARD
from ..model.values import leaves
from ..store.store import Store
from .recorded import Recorded, info_columns
from .rows import Rows

if TYPE_CHECKING:
    from ..rllib.buffers.contents import AnyContents
    from ..rllib.buffers.episodes import BufferEpisode, BufferTrajectory
    from ..rllib.units import Units

_STEPS_PER_PART = 10_000


def save(path: str | os.PathLike[str], contents: AnyContents, store: Store, units: Units) -> None:
    episodes = [
        held for held in contents.episodes() if any(t.size for t in held.trajectories.values())
    ]
    header = {
        "buffer": type(contents.buffer).__name__,
        "capacity": contents.capacity,
        "alpha": contents.alpha,
        "episodes": [
            {
                "id": next(iter(held.trajectories.values())).episode_id,
                "copy": held.copy,
                "phase": held.phase,
                "pinned": held.pinned,
            }
            for held in episodes
        ],
    }

    def as_text(column: str, kind: str) -> None:
        store.report.notice(
            f"replay-text:{column}",
            f"{column} holds a {kind}, which a replay file keeps as text, since it holds no pickles.",
        )

    contents.locate(contents.trajectories())
    numbers = {held: number for number, held in enumerate(episodes)}
    parts = (
        _part(trajectories, numbers, contents, store, units) for trajectories in _alike(episodes)
    )
    write_replay(path, header, parts, as_text)


def _alike(episodes: Sequence[BufferEpisode]) -> Iterator[list[BufferTrajectory]]:
    """Trajectories that have the same columns, a few at a time."""
    waiting: dict[Any, list[BufferTrajectory]] = defaultdict(list)
    steps: dict[Any, int] = defaultdict(int)
    for held in episodes:
        for trajectory in (
            trajectory for trajectory in held.trajectories.values() if trajectory.size
        ):
            kind = (trajectory.agent, trajectory.module, trajectory.output_names)
            waiting[kind].append(trajectory)
            steps[kind] += trajectory.size
            if steps[kind] >= _STEPS_PER_PART:
                del steps[kind]
                yield waiting.pop(kind)
    yield from waiting.values()


def _part(
    trajectories: list[BufferTrajectory],
    numbers: dict[BufferEpisode, int],
    contents: AnyContents,
    store: Store,
    units: Units,
) -> Part:
    slices = [trajectory.sliced(trajectory.evicted, len(trajectory)) for trajectory in trajectories]
    steps: dict[Path, list[Array]] = defaultdict(list)
    arrivals: dict[Path, list[Array]] = defaultdict(list)
    for kept in slices:
        own = {
            REWARD: kept.rewards,
            **({} if kept.env_t is None else {ENV_T: kept.env_t}),
            **dict(leaves(kept.actions, ACTION)),
            **dict(leaves(kept.model_outputs, MODEL)),
        }
        for path, values in own.items():
            steps[path].append(values)
        for path, values in leaves(kept.observations, OBS):
            arrivals[path].append(values)
    rows = Rows.of(trajectories)
    marks = {
        "removed": rows.per_step(lambda trajectory: trajectory.removed, bool),
        "made_terminal": rows.per_step(lambda trajectory: trajectory.made_terminal(), bool),
        "times_sampled": rows.per_step(lambda trajectory: trajectory.counts, np.int32),
        "iteration": rows.per_step(lambda trajectory: trajectory.iterations(), int),
        "priority": rows.pick(contents.priorities(trajectories)),
    }
    steps |= {(name,): [values] for name, values in marks.items()}
    lengths = np.array([trajectory.size for trajectory in trajectories])
    return Part(
        [
            {
                "episode": numbers[trajectory.held],
                "agent": trajectory.agent,
                "module": trajectory.module,
                "t": kept.t,
                "length": len(kept),
                "terminated": kept.terminated,
                "truncated": kept.truncated,
            }
            for trajectory, kept in zip(trajectories, slices)
        ],
        _joined(steps),
        _joined(arrivals) | info_columns([info for kept in slices for info in kept.infos]),
        Recorded(rows, store).arrivals(lengths, with_observations=units.changes_observations),
    )


def _joined(pieces: dict[Path, list[Array]]) -> Columns:
    """Model outputs that are not numbers are left out; no learner reads them."""
    return {
        path: Dense(np.concatenate(arrays))
        for path, arrays in pieces.items()
        if path[:1] != MODEL or all(array.dtype.kind in "biuf" for array in arrays)
    }
