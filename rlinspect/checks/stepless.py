"""What an episode holds beside its steps: a crash, or a first observation that got no action."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..model.columns import Array
from ..model.packet import CRASHED
from ..store.snapshot import Rows, Snapshot


class Stepless(NamedTuple):
    """One segment with no step. Keys are arrays with one key, or none."""

    row: Rows
    crashed: bool
    # Of the step that was not taken, and of the episode's last that was.
    key: Array
    last_step: Array


def stepless(snapshot: Snapshot, new: Array) -> Iterator[Stepless]:
    segments = snapshot.segments
    crashed, empty = (segments["ending"] & CRASHED) != 0, segments["length"] == 0
    if not len(places := np.flatnonzero(new & empty & (crashed | (segments["t"] == 0)))):
        return
    keys = np.column_stack(
        [segments["episode"], segments["agent"], segments["t"] + segments["length"]]
    )
    stepped = snapshot.are_decisions() & ~empty
    for place in places.tolist():
        start, stop = np.searchsorted(segments["owner"], segments["owner"][place] + np.arange(2))
        own = start + np.flatnonzero(stepped[start:stop])
        last = own[np.argsort(segments["packet"][own], kind="stable")[-1:]]
        row = snapshot.first_rows(np.array([place]))
        yield Stepless(row, bool(crashed[place]), keys[[place]], keys[last] - (0, 0, 1))
