"""Two sides' episodes on the same seeds."""

from __future__ import annotations

import numbers
from typing import Any

import numpy as np
import pandas as pd

from ..errors import ArgumentError
from ..model.columns import Array, Dense
from ..model.packet import SEED
from ..store.index import ENV_CLOCK
from ..store.snapshot import Snapshot
from ..tables.differences import Pair
from ..tables.steps import step_table, within
from .episode import Episode

_KEYS = ["env_t", "agent_id"]


def seeds_in(episodes: Snapshot) -> dict[int, int]:
    """The position of the first episode with each seed."""
    segments = episodes.segments
    places = np.flatnonzero((segments["agent"] == ENV_CLOCK) & (segments["t"] == 0))[::-1]
    firsts = episodes.first_rows(places)
    if SEED not in firsts.paths or not isinstance(seeds := firsts.column(SEED), Dense):
        return {}
    has = seeds.mask()
    found = zip(seeds.values[has].tolist(), segments["owner"][places[has]].tolist())
    return dict(sorted(dict(found).items(), key=lambda item: item[1]))


def shared_seeds(episodes: Pair) -> list[int]:
    one, other = map(seeds_in, episodes)
    return [seed for seed in one if seed in other]


def pair_table(episodes: Pair, counted: Pair, names: tuple[str, str]) -> pd.DataFrame:
    """`counted` has the segments whose rewards make a side's return."""
    if not (seeds := shared_seeds(episodes)):
        raise ArgumentError(
            "The two sides have no seed in common, so there are no pairs. Make both with "
            "rlinspect.rollout and the same seeds=."
        )
    positions = [[own[seed] for seed in seeds] for own in map(seeds_in, episodes)]
    one, other = (
        np.bincount(side.segments["owner"], side.segments["reward"], len(side))[own]
        for side, own in zip(counted, positions)
    )
    parts = [
        diverges_at(*(Episode(side.only(place)) for side, place in zip(episodes, pair)))
        for pair in zip(*positions)
    ]
    return pd.DataFrame(
        {
            "seed": seeds,
            f"return {names[0]}": one,
            f"return {names[1]}": other,
            "difference": one - other,
            "diverges_at": pd.array(parts, "Int64"),
        }
    )


def diverges_at(one: Episode, other: Episode) -> int | None:
    """The first env step of two episodes at which both have actions, and those differ."""
    tables = [_actions(each._snapshot) for each in (one, other)]
    for (t, own), (other_t, others) in zip(*tables):
        if t != other_t or own.keys() != others.keys():
            return min(t, other_t)
        if not all(np.array_equal(own[name], others[name]) for name in own):
            return t
    return None


def _actions(episode: Snapshot) -> Any:
    table = step_table(episode, ["action"])
    if "env_t" in table:
        table = table.astype({"agent_id": str}).sort_values(_KEYS)
    names = [name for name in table if name == "agent_id" or within(name, "action")]
    times = table["env_t" if "env_t" in table else "t"].tolist()
    for t, row in zip(times, table[names].itertuples(index=False)):
        yield t, {name: value for name, value in zip(names, row) if np.all(pd.notna(value))}


def mean_interval(values: Array, confidence: float) -> tuple[float, float]:
    from scipy import stats

    if not (isinstance(confidence, numbers.Real) and 0 < confidence < 1):
        raise ArgumentError(f"confidence={confidence!r} is not a share. Give one such as 0.95.")
    if len(values) < 2:
        return np.nan, np.nan
    reach = stats.t.ppf((1 + confidence) / 2, len(values) - 1) * stats.sem(values)
    return float(values.mean() - reach), float(values.mean() + reach)


def verdict_on(pairs: pd.DataFrame, names: tuple[str, str]) -> str:
    differences = pairs["difference"].to_numpy()
    start = f"{names[0]} less {names[1]} is {differences.mean():.6g}"
    if len(pairs) == 1:
        return f"On their one shared seed, {start}."
    low, high = mean_interval(differences, 0.95)
    return f"On {len(pairs):,} shared seeds, {start} on average (95% interval: {low:.6g} to {high:.6g})."
