"""How episodes change over training, from a sample whose size is bounded."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Generic, TypeVar

import numpy as np

from ..model.columns import Array
from ..model.recording import Line
from ..store.retention import spread
from .evidence import Marks, SharesArrays
from .finished import TRAIN, Finished

_ROW = np.dtype(
    [("key", "i8", 3), ("iteration", "i4"), ("length", "i8"), ("return", "f8"), ("other", "f8")]
)
_AT_EACH_END, _EVENLY = 100, 1000
_AGENTS, _TRIALS = 65, 64
_POINTS = 40
# In standard errors.
CLEARLY = 3
# A run with fewer steps is young.
MIN_STEPS = 20_000
_T = TypeVar("_T")


class Trend(SharesArrays):
    """Of one trial's episodes: the `first`, the `last`, and an `even` sample of all, in order."""

    def __init__(self) -> None:
        self.first = self.last = self.even = np.zeros(0, _ROW)
        self.episodes = self.steps = 0
        # The iteration in which the first of them began.
        self.began_in = math.inf
        self._share = 1.0

    def add(self, new: Finished, places: Array, other: Array | float = 0.0) -> None:
        """`other` is a number that the check follows beside the return."""
        rows = np.zeros(len(places), _ROW)
        rows["key"], rows["iteration"] = new.keys[places], new["ended_in"][places]
        rows["length"], rows["return"] = new["length"][places], new["return"][places]
        rows["other"] = other
        self.began_in = min(self.began_in, int(new["iteration"][places].min()))
        rows = rows[np.isfinite(rows["return"]) & np.isfinite(rows["other"])]
        self.episodes, self.steps = (
            self.episodes + len(rows),
            self.steps + int(rows["length"].sum()),
        )
        self.first = _in_order(self.first, rows)[:_AT_EACH_END].copy()
        self.last = _in_order(self.last, rows)[-_AT_EACH_END:].copy()
        even = _in_order(self.even, rows)
        while len(even := even[spread(even["key"][:, 0]) < self._share]) > _EVENLY:
            self._share /= 2
        self.even = even

    def part(self, number: int, of: int) -> Array:
        """One of that many equal stretches of the run."""
        return np.array_split(self.even, of)[number]

    def early(self) -> list[Array]:
        """Several lengths, since a quick learner leaves its start behind in a few episodes."""
        return [self.first[: min(20, self.episodes // 2)], self.first, self.part(0, 4)]

    def late(self) -> list[Array]:
        return [self.last[-max(self.episodes // 4, 1) :], self.part(-1, 4)]

    def rise(self) -> float:
        """The most standard errors by which the run's end is above its start."""
        pairs = ((late, early) for late in self.late() for early in self.early())
        return max(standard_errors(late["return"], early["return"]) for late, early in pairs)

    def has_settled(self) -> bool:
        """Whether the run is no longer young, and its return has stopped rising."""
        before, last = self.part(-2, 4)["return"], self.part(-1, 4)["return"]
        return self.steps >= MIN_STEPS and standard_errors(last, before) < CLEARLY - 1

    def line(self, label: str, name: str = "return") -> Line:
        parts = np.array_split(
            self.even, max(min(len(self.even) // 5, _POINTS), min(len(self.even), 8))
        )
        x = [float(part["iteration"].mean()) for part in parts]
        return Line(label, x, [float(part[name].mean()) for part in parts])

    def marks(self) -> Marks:
        return Marks(self.last["key"][::-1], self.episodes)


class AgentReturns(SharesArrays):
    """The count, sum, sum of squares, least and most of the returns of each of the first agents."""

    def __init__(self) -> None:
        self._rows: Array = np.tile([0, 0, 0, np.inf, -np.inf], (_AGENTS, 1))

    def add(self, new: Finished, places: Array) -> None:
        owners, agents, returns = new.agent_returns
        mine = np.isin(owners, places) & np.isfinite(returns)
        agents, returns = np.minimum(agents[mine], _AGENTS - 1), returns[mine]
        rows = self._rows = self._rows.copy()
        for column, values in enumerate([np.ones(len(agents)), returns, returns**2]):
            rows[:, column] += np.bincount(agents, values, _AGENTS)
        np.minimum.at(rows[:, 3], agents, returns)
        np.maximum.at(rows[:, 4], agents, returns)

    def are_constant(self) -> bool:
        least, most = self._rows[self._rows[:, 0] > 0, 3:].T
        return bool(np.allclose(least, most, rtol=1e-6, atol=0))

    def are_opposed(self, totals: Array) -> bool:
        """Whether one agent's gain is another's loss, so that their sum says little."""
        count, total, squares = self._rows[self._rows[:, 0] > 0, :3].T
        return (
            len(count) > 1 and totals.var() < 0.7 * (squares / count - (total / count) ** 2).sum()
        )


@dataclass
class Returns:
    """One trial's, in total and by agent."""

    trend: Trend = field(default_factory=Trend)
    agents: AgentReturns = field(default_factory=AgentReturns)

    @property
    def rose(self) -> bool:
        return self.trend.episodes > 0 and self.trend.rise() >= CLEARLY

    @property
    def at_their_best(self) -> bool:
        """As when a solved task's episodes all reach its limit."""
        last = self.trend.last["return"]
        best = max(last.max(initial=0), self.trend.even["return"].max(initial=0))
        return bool(best > 0 and (last >= 0.99 * best).mean() >= 0.8)


class ByTrial(Generic[_T]):
    """What a check keeps for each of the first trials."""

    def __init__(self, make: Callable[[], _T]) -> None:
        self._make, self._kept = make, dict[str, _T]()

    def __iter__(self) -> Iterator[tuple[str, _T]]:
        return iter(sorted(self._kept.items(), key=lambda item: item[0]))

    def get(self, trial: str) -> _T:
        return self._kept[trial] if trial in self._kept else self._make()

    def of(self, new: Finished, phase: int = TRAIN) -> Iterator[tuple[_T, Array]]:
        """What is kept for each trial that has new episodes, and the places of those."""
        for trial, places in new.by_trial(phase):
            if trial in self._kept or len(self._kept) < _TRIALS:
                yield self._kept.setdefault(trial, self.get(trial)), places


def standard_errors(one: Array, other: Array) -> float:
    """By how many the mean of `one` is above that of `other`, as in Welch's test."""
    if min(len(one), len(other)) < 5:
        return 0.0
    apart = float(one.mean() - other.mean())
    error = math.sqrt(one.var(ddof=1) / len(one) + other.var(ddof=1) / len(other))
    # Sums of equal rewards may differ by rounding.
    return apart / max(error, 1e-6 * abs(float(one.mean())), 1e-300)


def _in_order(known: Array, new: Array) -> Array:
    rows = np.concatenate([known, new])
    return rows[np.argsort(rows["key"][:, 0], kind="stable")]
