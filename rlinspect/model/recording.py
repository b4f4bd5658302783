"""The event that carries whole episodes in bulk, from a file or from another store."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from .batch import StoredBatch
from .columns import Array
from .packet import Block

SEVERITIES = ("error", "warning", "note")


class Point(NamedTuple):
    """The episodes that finished in a span of iterations, of which `iteration` is the last."""

    iteration: int
    episodes: int
    return_sum: float
    return_min: float
    return_max: float
    length_sum: int

    def merge(self, other: Point) -> Point:
        return Point(
            max(self.iteration, other.iteration),
            self.episodes + other.episodes,
            self.return_sum + other.return_sum,
            min(self.return_min, other.return_min),
            max(self.return_max, other.return_max),
            self.length_sum + other.length_sum,
        )


class ByIteration(NamedTuple):
    """A row of `values` for each iteration, in order, and a column for each name. NaN is a gap."""

    iterations: Array
    names: Sequence[str]
    values: Array

    @staticmethod
    def of(iteration: int, values: Mapping[str, float]) -> ByIteration:
        return ByIteration(
            np.array([iteration]), list(values), np.array([[*values.values()]], float)
        )


class Line(NamedTuple):
    """With text for `x`, it is drawn as bars."""

    name: str
    x: Sequence[Any] | Array
    y: Sequence[float] | Array


class Plot(NamedTuple):
    """A finding's evidence, as plain values. `x` and `y` are the titles of the axes."""

    x: str
    y: str
    lines: Sequence[Line]
    limit: float | None = None
    # On a second axis.
    beside: Line | None = None


@dataclass(frozen=True)
class SavedFinding:
    code: str
    severity: str
    # What was seen, followed by the `advice`.
    message: str
    # Of all offences, whether or not they are among `steps`.
    count: int
    # Each offending step's episode id, agent and t.
    steps: Sequence[tuple[str, Hashable, int]]
    title: str = ""
    advice: str = ""
    # A plot, or the name of the step table's columns to draw.
    evidence: Plot | str = ""
    iteration: int | None = None


@dataclass(frozen=True)
class History:
    """What a run's held episodes do not tell of it."""

    # By the summary's column name: each episode's value, and whether it has one.
    last_infos: Mapping[str, tuple[Array, Array]]
    curve: Sequence[tuple[str, Point]]
    batches: Sequence[StoredBatch]
    batches_added: int
    statistics: Mapping[Any, Array]
    # recorded_steps, evicted_steps, dropped_steps and budget.
    counts: Mapping[str, int]
    facts: Mapping[str, Any]
    errors: Sequence[str]
    notices: Sequence[str]
    findings: Sequence[SavedFinding] = ()
    # By trial, and by the curve's series.
    metrics: Mapping[str, ByIteration] = field(default_factory=dict)
    info_totals: Mapping[str, ByIteration] = field(default_factory=dict)


@dataclass(frozen=True)
class Recording:
    """Episodes and their segments as arrays, by the fields of `store/index.py`. Others are zero.

    Segments are ordered by `episode`. That field, `block`, `agent` and `module` are positions in
    the sequences here, where the first agent and the first module are None. Only a store with no
    episodes takes a recording.
    """

    episodes: Mapping[str, Array]
    segments: Mapping[str, Array]
    blocks: Sequence[Block]
    agents: Sequence[Hashable]
    modules: Sequence[Hashable]
    history: History | None = None
