"""The two sides of a comparison, with their figures and the columns that tell them apart."""

from __future__ import annotations

import numbers
from collections.abc import Hashable, Iterable
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ..errors import ArgumentError
from ..figures.compare import distributions_figure, trajectories_figure
from ..figures.style import Figure
from ..model.columns import Array
from ..store.index import ENDED_TERMINATED, is_ranked
from ..store.snapshot import Snapshot
from ..tables.differences import LAST, Pair, last_steps_of, ranked_differences
from ..tables.state_map import numeric
from ..tables.step_columns import (
    Kind,
    column_kinds,
    decisions_of,
    narrowed,
    read_columns,
    require_column,
    step_count,
)
from ..tables.steps import within

DEFAULT_LINES = 12


class Sides:
    """With `max_steps`, the steps of a larger side are sampled."""

    def __init__(
        self,
        one: Snapshot,
        other: Snapshot,
        names: tuple[str, str],
        *,
        agent: Hashable = None,
        max_steps: int | None = None,
    ) -> None:
        texts = isinstance(names, (tuple, list)) and all(isinstance(name, str) for name in names)
        if not texts or len(names) != 2 or names[0] == names[1]:
            raise ArgumentError(
                f"names={names!r} is not two different names. For example: names=('best', 'worst')."
            )
        self.names = names[0], names[1]
        self.steps: Pair = decisions_of(one, agent=agent), decisions_of(other, agent=agent)
        self._max_steps = max_steps
        for name, side in zip(names, self.steps):
            if not step_count(side):
                whose = "" if agent is None else f" of agent {agent!r}"
                raise ArgumentError(
                    f"The side {name!r} has no steps{whose} to compare. Train or evaluate first, "
                    "or widen its filter."
                )

    @cached_property
    def differences(self) -> pd.DataFrame:
        return ranked_differences(self._samples, self._last_steps, self.kinds, self.names)

    def summary(self) -> pd.DataFrame:
        rows = []
        for side, ranked in zip(self.steps, self.ranked):
            owners, episodes = side.segments["owner"], side.episodes
            returns = np.bincount(owners, side.segments["reward"], len(side))
            rows.append(
                {
                    "episodes": len(np.unique(owners)),
                    "steps": step_count(side),
                    "return_mean": _mean(returns[ranked]),
                    "length_mean": _mean(episodes["length"][ranked]),
                    "terminated": _mean(episodes["status"][ranked] == ENDED_TERMINATED),
                }
            )
        return pd.DataFrame(rows, list(self.names))

    @property
    def sampled(self) -> bool:
        return any(sample is not side for sample, side in zip(self._samples, self.steps))

    @cached_property
    def kinds(self) -> dict[str, Kind]:
        one, other = map(column_kinds, self.steps)
        return one | {n: k for n, k in other.items() if n not in one or one[n].holds == "whole"}

    @cached_property
    def ranked(self) -> list[Array]:
        """For each side, the positions of its whole, finished episodes."""
        return [
            np.intersect1d(side.segments["owner"], np.flatnonzero(is_ranked(side.episodes)))
            for side in self.steps
        ]

    @cached_property
    def _samples(self) -> Pair:
        return _sample(self.steps[0], self._max_steps), _sample(self.steps[1], self._max_steps)

    @cached_property
    def _last_steps(self) -> Pair:
        return last_steps_of(self.steps[0]), last_steps_of(self.steps[1])

    def trajectories(self, y: str | None, x: str, lines: int) -> Figure:
        if not isinstance(lines, numbers.Integral) or lines < 1:
            raise ArgumentError(f"lines={lines!r} is not a number of episodes. Give 1 or more.")
        drawable = numeric(self.kinds)
        if y is None:
            y = next((name for name in self.differences["column"] if name in drawable), "reward")
        for name in (y, x):
            require_column(name, drawable, "one number")
        return trajectories_figure(self.steps, self.names, self.kinds, y, x, lines)

    def distributions(self, columns: Any) -> Figure:
        if columns is None:
            columns = actions_and_infos(self.differences, 3)
        several = isinstance(columns, Iterable) and not isinstance(columns, str)
        known, values = [*self.kinds, *(LAST + name for name in self.kinds)], {}
        for name in (list(columns) if several else [columns]) or [columns]:
            require_column(name, known, "one number or one text")
            stored = name.removeprefix(LAST)
            sides = self._samples if stored == name else self._last_steps
            if not all(map(step_count, sides)):
                raise ArgumentError(
                    f"{name!r} needs a finished episode on each side. Use {stored!r}."
                )
            one, other = (read_columns(side, [stored], self.kinds)[stored] for side in sides)
            values[name] = one, other
        return distributions_figure(values, self.names)


def actions_and_infos(differences: pd.DataFrame, each: int) -> list[str]:
    """The `each` actions and infos that differ most, or the reward if there are none."""
    found = []
    for group in ("action", "info"):
        found += [n for n in differences["column"] if within(n.removeprefix(LAST), group)][:each]
    return found or ["reward"]


def _mean(values: Array) -> float:
    return float(values.mean()) if len(values) else np.nan


def _sample(decided: Snapshot, max_steps: int | None) -> Snapshot:
    """Segments drawn at random, and always alike, until they hold about `max_steps` steps."""
    if max_steps is None or step_count(decided) <= max_steps:
        return decided
    lengths = decided.segments["length"]
    order = np.random.default_rng(0).permutation(len(lengths))
    enough = np.searchsorted(np.cumsum(lengths[order]), max_steps) + 1
    return narrowed(decided, np.sort(order[:enough]))
