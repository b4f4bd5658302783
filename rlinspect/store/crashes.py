"""Reads back what `capture/crashes.py` has recorded."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..model.packet import CRASH, CRASHED
from ..model.rows import to_values
from ..tracebacks import readable
from .snapshot import Rows, Snapshot


@dataclass(frozen=True)
class Crash:
    """An exception that an env raised.

    Attributes:
        action: The action that it raised on, by agent in a multi-agent env. None for a reset.
        error: The exception's type and message.
        traceback: The whole traceback, as text.
    """

    action: Any
    error: str
    traceback: str = field(repr=False)


def crash_in(row: Rows) -> Crash:
    (told,) = to_values(row.columns(CRASH), CRASH, 1)
    return Crash(told.get("action"), told["error"], readable(told["traceback"]))


def crash_of(episode: Snapshot) -> Crash | None:
    places = np.flatnonzero(episode.segments["ending"] & CRASHED)[-1:]
    return crash_in(episode.first_rows(places)) if len(places) else None
