"""The env's own values for a buffer's rows, which RLlib's episodes lack or have overwritten."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..model.columns import Array, Column, Columns, Dense, from_array
from ..model.copier import Copier
from ..model.packet import ENV_T, INFO, MODEL, MODEL_ACTION, MODEL_OBS, OBS, STATE, Block, under
from ..model.rows import to_columns
from ..model.trajectory import Trajectory
from ..model.values import leaves
from ..store import snapshot
from ..store.store import Store
from ..tables.steps import named_columns
from .rows import Rows

# The store's own blocks are numbered from 0.
_STORED_INFOS = -1


class Recorded:
    """Where each row's step began: in what its trajectory brought along, or else in the recording.

    A row that is in neither has only the info that RLlib stored.
    """

    def __init__(self, rows: Rows, store: Store) -> None:
        self._blocks: dict[int, Block] = {}
        self._block = np.full(len(rows), _STORED_INFOS)
        self._row = np.zeros(len(rows), np.int64)
        self._find_in_store(rows, store)
        self._find_in_trajectories(rows)
        if len(lost := np.flatnonzero(self._block == _STORED_INFOS)):
            infos: list[Any] = [None] * (len(lost) + 1)
            for trajectory, positions, offsets in rows.take(lost).by_trajectory():
                own = trajectory.infos()
                for position, offset in zip(positions.tolist(), offsets.tolist()):
                    infos[position + 1] = own[offset + 1]
            self._blocks[_STORED_INFOS] = Block(info_columns(infos), len(infos))
            self._row[lost] = np.arange(len(lost))

    def named(self, group: str) -> dict[str, Column]:
        """A group of the step table's columns."""
        return named_columns(self._steps(), [group])

    def env_t(self) -> Column | None:
        before = self._steps().before
        return before.column(ENV_T) if ENV_T in before.paths else None

    def arrivals(self, lengths: Array, *, with_observations: bool) -> Columns:
        """For rows that are whole trajectories of these lengths, T + 1 rows for each."""
        firsts = np.cumsum(lengths) - lengths
        step = np.insert(np.arange(len(self._row)), firsts, firsts)
        after = np.insert(np.ones(len(self._row), bool), firsts, False)
        # The recording may begin within a trajectory, and then the next step knows more.
        resumes = np.append(self._block[step[1:]] != _STORED_INFOS, False) & np.roll(after, -1)
        later = after & resumes & (self._block[step] == _STORED_INFOS)
        step, after = step + later, after & ~later
        rows = snapshot.Rows(
            self._blocks, self._block[step], self._row[step] + after, np.ones(len(step), int)
        )
        roots = (INFO, STATE, MODEL, ENV_T, *[OBS] * with_observations)
        return {
            path: rows.column(path)
            for path in rows.paths
            if any(under(path, root) for root in roots)
            and path[:2] not in (MODEL_OBS, MODEL_ACTION)
        }

    def _steps(self) -> snapshot.Steps:
        segments = {"block": self._block, "row": self._row, "length": np.ones(len(self._row), int)}
        return snapshot.Steps(
            snapshot.Snapshot({}, segments, self._blocks, {}, {}), np.ones(len(self._row), bool)
        )

    def _find_in_store(self, rows: Rows, store: Store) -> None:
        codes: dict[tuple[bytes, Any], int] = {}
        own = rows.per_trajectory(
            lambda trajectory: codes.setdefault(
                (trajectory.episode_id.encode(), trajectory.agent), len(codes)
            ),
            int,
        )
        held = store.snapshot_by_id(episode_id.decode() for episode_id, _ in codes)
        if not len(held):
            return
        segments = held.decisions().segments
        ids = held.episodes["id"][segments["owner"]].tolist()
        agents = [held.agents[code] for code in segments["agent"].tolist()]
        theirs = np.array([codes.get(key, -1) for key in zip(ids, agents)], np.int64)
        if not len(theirs):
            return
        starts, sought = (theirs << 32) + segments["t"], (own << 32) + rows.t()
        order = np.argsort(starts)
        nearest = order[np.searchsorted(starts[order], sought, "right") - 1]
        within = sought - starts[nearest]
        found = (within >= 0) & (within < segments["length"][nearest])
        self._blocks.update(held.blocks)
        self._block[found] = segments["block"][nearest[found]]
        self._row[found] = (segments["row"][nearest] + within)[found]

    def _find_in_trajectories(self, rows: Rows) -> None:
        brought = np.flatnonzero(
            rows.per_trajectory(lambda trajectory: trajectory.recorded is not None, bool)
        )
        for trajectory, positions, offsets in rows.take(brought).by_trajectory():
            assert trajectory.recorded is not None
            block, first = trajectory.recorded
            self._blocks[-id(block)] = block
            self._block[brought[positions]] = -id(block)
            self._row[brought[positions]] = first + offsets


def info_columns(infos: Sequence[Any]) -> Columns:
    copier = Copier(lambda *_: None)
    return to_columns([copier.copy(info, INFO, {}) if info else None for info in infos])


def block_of(trajectory: Trajectory, *, with_observations: bool) -> Block:
    """What an added trajectory brings along: the values that it had before it was converted."""
    columns = info_columns(trajectory.infos)
    if with_observations:
        columns |= {
            path: from_array(leaf.copy()) for path, leaf in leaves(trajectory.observations, OBS)
        }
    if trajectory.env_t is not None:
        columns[ENV_T] = Dense(np.append(trajectory.env_t, trajectory.env_t[-1] + 1))
    return Block(columns, len(trajectory) + 1)
