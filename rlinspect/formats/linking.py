"""Finds which transitions follow each other: one agent's part in one episode is a trajectory."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow.compute as pc

from ..model.columns import Array, Blobs, Column, Dense, Path, concat
from ..model.packet import ACTION, OBS, REWARD, Block
from .transitions import ENDING, FOLDER, NEXT_OBS, OWNER, TIME, UNKNOWN_TIME, Owner

# The new stack's episode ids are UUIDs in hex, so two episodes never share one by chance.
_UUID_LENGTH = 32


@dataclass(slots=True)
class LinkedRows:
    owner: int
    # Rows of the block, in the order of time.
    rows: Array
    t: int
    next_t: int
    ending: int
    folder: int


def numbers(block: Block, path: Path) -> Array:
    column = block.columns[path]
    assert isinstance(column, Dense)
    return column.values


def follows(block: Block, earlier: Array, later: Array) -> Array:
    """Whether each later row starts from the observation that the earlier one led to."""
    same = np.ones(len(later), bool)
    for path, column in block.columns.items():
        if path[:1] == OBS:
            led_to = block.columns.get((*NEXT_OBS, *path[1:]))
            same &= led_to is not None and _equal(led_to.take(earlier), column.take(later))
    return same


def _equal(one: Column, other: Column) -> Array:
    if one.layout != other.layout:
        both, half = concat([one, other]), np.arange(len(one))
        one, other = both.take(half), both.take(half + len(half))
    if isinstance(one, Blobs) and isinstance(other, Blobs):
        same = pc.fill_null(pc.equal(one.blobs, other.blobs), False).to_numpy(zero_copy_only=False)
    else:
        assert isinstance(one, Dense)
        assert isinstance(other, Dense)
        a, b = one.values, other.values
        same = ((a == b) | (np.isnan(a) & np.isnan(b))).all(axis=tuple(range(1, a.ndim)))
    return same | ~(one.mask() | other.mask())


def find_trajectories(
    block: Block, owners: Sequence[Owner], shared: Array
) -> tuple[list[LinkedRows], int]:
    """The block's trajectories, and how many rows were left out as repeats.

    `shared` tells for each owner whether its episode has other agents, whose turns leave gaps in t.
    """
    order = np.argsort(numbers(block, OWNER), kind="stable")
    owner, t, ending, folder = (numbers(block, p)[order] for p in (OWNER, TIME, ENDING, FOLDER))
    smooth, step = follows(block, order[:-1], order[1:]), np.diff(t)
    timeless = (t[1:] == UNKNOWN_TIME) & (step == 0)
    linked = (
        (step == 1)
        | ((step == 0) & smooth)
        | ((step > 0) & shared[owner[1:]])
        | (timeless & (folder[1:] == folder[:-1]))
    )
    linked &= (owner[1:] == owner[:-1]) & (ending[:-1] == 0)
    firsts = np.flatnonzero(np.concatenate([[True], ~linked]))
    lasts = np.append(firsts[1:], len(order)) - 1

    runs: dict[int, list[LinkedRows]] = defaultdict(list)
    fields = (owner[firsts], firsts, lasts, t[firsts], t[lasts] + 1, ending[lasts], folder[firsts])
    for who, first, last, *rest in zip(*(field.tolist() for field in fields)):
        runs[who].append(LinkedRows(who, order[first : last + 1], *rest))
    trajectories: list[LinkedRows] = []
    for who, own in runs.items():
        unique = len(own) > 1 and len(owners[who].episode_id or "") == _UUID_LENGTH
        trajectories += _chained(_without_repeats(block, own) if unique else own)
    return trajectories, block.rows - sum(len(trajectory.rows) for trajectory in trajectories)


def shared_episodes(owners: Sequence[Owner]) -> Array:
    agents = Counter((owner.episode_id, owner.file) for owner in owners)
    return np.array([agents[owner.episode_id, owner.file] > 1 for owner in owners], bool)


def _without_repeats(block: Block, runs: list[LinkedRows]) -> list[LinkedRows]:
    """Unless its files have a size limit, RLlib's recorder writes all it has to each new folder."""
    kept: list[LinkedRows] = []
    latest: dict[int, int] = {}
    for run in runs:
        place = latest.get(run.t)
        if place is not None and _repeats(block, kept[place], run):
            kept[place] = max(kept[place], run, key=lambda trajectory: len(trajectory.rows))
        else:
            latest[run.t] = len(kept)
            kept.append(run)
    return kept


def _repeats(block: Block, one: LinkedRows, other: LinkedRows) -> bool:
    length = min(len(one.rows), len(other.rows))
    return one.folder != other.folder and all(
        _equal(column.take(one.rows[:length]), column.take(other.rows[:length])).all()
        for path, column in block.columns.items()
        if path[:1] in (OBS, ACTION, REWARD)
    )


def _chained(runs: list[LinkedRows]) -> list[LinkedRows]:
    """Join the runs of one owner that continue each other, in whatever order they were read."""
    if len(runs) == 1:
        return runs
    chains: list[list[LinkedRows]] = []
    waiting: dict[int, list[list[LinkedRows]]] = defaultdict(list)
    for run in sorted(runs, key=lambda run: run.t):
        if waiting[run.t]:
            chain = waiting[run.t].pop()
        else:
            chains.append(chain := [])
        chain.append(run)
        if not run.ending:
            waiting[UNKNOWN_TIME if run.t == UNKNOWN_TIME else run.next_t].append(chain)
    return [
        LinkedRows(
            chain[0].owner,
            np.concatenate([run.rows for run in chain]),
            chain[0].t,
            chain[-1].next_t,
            chain[-1].ending,
            chain[0].folder,
        )
        for chain in chains
    ]
