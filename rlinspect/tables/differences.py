"""How far apart two sets of steps are, column by column."""

from __future__ import annotations

import dataclasses
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from ..model.columns import Array
from ..store.index import is_finished
from ..store.snapshot import Snapshot
from .step_columns import Kind, narrowed, read_columns
from .steps import within

# What a column's name starts with when it stands for the value at each episode's last step.
LAST = "last "
_RANKED_GROUPS = ("obs", "action", "reward", "info", "state")
# The Kolmogorov-Smirnov test's factor for a 5% chance.
_BEYOND_CHANCE = 1.36

Pair = tuple[Snapshot, Snapshot]


def ranked_differences(
    steps: Pair, last_steps: Pair, kinds: Mapping[str, Kind], names: tuple[str, str]
) -> pd.DataFrame:
    columns = [name for name in kinds if any(within(name, group) for group in _RANKED_GROUPS)]
    rows = {
        name: _row(name, kinds[name], *values)
        for name, values in _read(steps, columns, kinds)
        if not all(pd.isna(side).all() for side in values)
    }
    # An outcome such as info.success shows on one step of an episode, and drowns among the rest.
    ended = all(len(side.segments["t"]) for side in last_steps)
    infos = [name for name in rows if ended and within(name, "info")]
    for name, (one, other) in _read(last_steps, infos, kinds):
        row = _row(name, kinds[name], one, other)
        chance = _BEYOND_CHANCE * math.sqrt(1 / len(one) + 1 / len(other))
        if row[0] > rows[name][0] + chance:
            rows[LAST + name] = row
    heads = ["difference", *(f"{what} {name}" for what in ("mean", "std") for name in names)]
    table = pd.DataFrame(list(rows.values()), pd.Index(list(rows), name="column"), heads, float)
    # Among columns that do not overlap at all, the one with the widest gap comes first.
    gap = (table[heads[1]] - table[heads[2]]).abs() / (table[heads[3]] + table[heads[4]])
    order = np.lexsort((-gap.fillna(0), -table["difference"].round(12)))
    return table.take(order).reset_index()


def last_steps_of(decided: Snapshot) -> Snapshot:
    """The last step of each finished episode, or of each agent in it."""
    lasts = np.append(trajectory_starts(decided)[1:], len(decided.segments["t"])) - 1
    finished = is_finished(decided.episodes["status"])[decided.segments["owner"][lasts]]
    ends = narrowed(decided, lasts[finished])
    segments, skipped = ends.segments, ends.segments["length"] - 1
    moved = {name: segments[name] + skipped for name in ("row", "t")}
    return dataclasses.replace(ends, segments=segments | moved | {"length": np.ones_like(skipped)})


def trajectory_starts(decided: Snapshot) -> Array:
    """The segments at which another episode or agent begins."""
    owners, agents = decided.segments["owner"], decided.segments["agent"]
    return np.flatnonzero(np.append(True, (np.diff(owners) != 0) | (np.diff(agents) != 0)))


def is_categorical(name: str, kind: Kind) -> bool:
    return kind.holds == "text" or (kind.holds == "whole" and within(name, "action"))


def shares(one: Array, other: Array) -> pd.DataFrame:
    """Each value's share of all rows on each side. Absent values are left out."""
    counts = [pd.Series(side).value_counts() / len(side) for side in (one, other)]
    return pd.concat(counts, axis=1, keys=[0, 1]).fillna(0.0)


def _read(
    sides: Pair, names: Iterable[str], kinds: Mapping[str, Kind]
) -> Iterator[tuple[str, tuple[Array, Array]]]:
    """A few columns at a time, to bound the memory."""
    by_source = defaultdict(list)
    for name in names:
        by_source[kinds[name].source].append(name)
    for together in by_source.values():
        for start in range(0, len(together), 16):
            one, other = (read_columns(side, together[start : start + 16], kinds) for side in sides)
            yield from ((name, (one[name], other[name])) for name in one)


def _row(name: str, kind: Kind, one: Array, other: Array) -> list[Any]:
    known = [side[~pd.isna(side)] for side in (one, other)]
    distance = abs(len(known[0]) / len(one) - len(known[1]) / len(other))
    if all(map(len, known)):
        measure = _total_variation if is_categorical(name, kind) else _largest_gap
        distance = max(distance, measure(*known))
    with np.errstate(all="ignore"):
        moments = [
            moment(side) if len(side) and kind.holds != "text" else np.nan
            for moment in (np.mean, np.std)
            for side in known
        ]
    return [distance, *moments]


def _total_variation(one: Array, other: Array) -> float:
    table = shares(one, other)
    return float((table[0] - table[1]).abs().sum() / 2)


def _largest_gap(one: Array, other: Array) -> float:
    """The Kolmogorov-Smirnov statistic. SciPy's always adds a p-value, which triples the time."""
    one, other = np.sort(one), np.sort(other)
    points = np.concatenate([one, other])
    below = [np.searchsorted(side, points, "right") / len(side) for side in (one, other)]
    return float(np.abs(below[0] - below[1]).max())
