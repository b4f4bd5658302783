"""What a check is, what it remembers, and what it answers."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ..model.columns import Array
from ..model.recording import Plot
from ..store.index import Fields
from .finished import Finished
from .new_batch import MAX_MARKS, BatchRow, NewBatch
from .new_steps import NewSteps
from .run_settings import Facts
from .stepless import Stepless

_NO_KEYS: Array = np.zeros((0, 3), np.int64)


class SharesArrays:
    """Its arrays are replaced and never changed, so its copies can share them."""

    def __deepcopy__(self, _: Any) -> Any:
        return copy.copy(self)


@dataclass
class Marks(SharesArrays):
    """Offending steps, in the order they were found, with a word on the first."""

    keys: Array = field(default_factory=lambda: _NO_KEYS)
    # Every offence, whether or not its step is among `keys`.
    count: int = 0
    first: str = ""
    row: BatchRow | None = None
    # For what no step or row shows.
    iteration: int | None = None
    # The step table's column that the first offence is in.
    column: str = ""

    def add(
        self,
        keys: Array,
        first: str = "",
        count: int | None = None,
        row: BatchRow | None = None,
        column: str = "",
    ) -> None:
        # An open decision comes again once it is settled, and a replay sample many times.
        fresh = not_among(keys, self.keys)
        if len(fresh) and (room := MAX_MARKS - len(self.keys)):
            self.keys = np.concatenate([self.keys, fresh[:room]])
        if not self.count:
            self.first, self.row, self.column = first, row, column
        self.count += len(fresh) if count is None else count


class Verdict(NamedTuple):
    severity: str
    title: str
    # "{where}" in it stands for the first marked step.
    seen: str
    advice: str
    marks: Marks
    # A plot, or the step table's columns to draw over the first marked episode.
    evidence: Plot | str = ""
    # It is only a note while the return rises.
    minor_if_learning: bool = False
    # Its advice gives way to naming another finding that may explain it.
    asks_for_cause: bool = False


class Check:
    """Is shown each new piece of the record once, and can say at any time what it has found.

    Its verdicts must not depend on where the pieces are cut. It is deep-copied often, and its
    state must not grow with the number of steps, episodes or agents.
    """

    code: str

    def __init__(self, facts: Facts) -> None:
        self.facts = facts

    def see_steps(self, new: NewSteps) -> None:
        """Steps that were added since the last call."""

    def see_stepless(self, new: Stepless) -> None:
        """A crash, or a first observation that no action has followed."""

    def see_episodes(self, episodes: Fields, last_steps: Array) -> None:
        """Episodes that have grown, and the key of each one's last step."""

    def see_finished(self, new: Finished) -> None:
        """Whole episodes that have ended, if the whole run is checked."""

    def see_batch(self, new: NewBatch) -> None:
        """A batch that was added since the last call."""

    def verdicts(self) -> Iterator[Verdict]:
        raise NotImplementedError


class Window(SharesArrays):
    """The most recent steps' keys, with a row of numbers for each."""

    def __init__(self, size: int) -> None:
        self.keys, self.seen = _NO_KEYS, 0
        self.values: Array = np.zeros(0)
        self._size = size

    def add(self, keys: Array, values: Array) -> None:
        """`values` may lack the first rows, as long as the rest fill the window."""
        self.seen += len(keys)
        if self.values.shape[1:] == values.shape[1:] and len(self.keys):
            keys, values = np.concatenate([self.keys, keys]), np.concatenate([self.values, values])
        self.keys, self.values = keys[-self._size :].copy(), values[-self._size :].copy()

    def marks(self, flagged: Array | slice = slice(None)) -> Marks:
        return Marks(self.keys[flagged], self.seen)


def not_among(keys: Array, known: Array) -> Array:
    """Those of `keys` that are not `known`, in order and each once."""
    if not len(keys):
        return keys
    # Sorting all that is known, for each piece, would take most of the time.
    for part in range(3):
        known = known[np.isin(known[:, part], keys[:, part])]
    joined = np.concatenate([known, keys])
    order = np.lexsort(joined.T)
    firsts = order[np.append(True, np.diff(joined[order], axis=0).any(axis=1))]
    return joined[np.sort(firsts[firsts >= len(known)])]


def any_in_row(flags: Array) -> Array:
    # Going row by row takes numpy many times as long, and mostly no flag is set.
    if not flags.any():
        return np.zeros(len(flags), bool)
    return np.asarray(flags.reshape(len(flags), -1).any(axis=1))
