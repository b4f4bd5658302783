"""Parts of the findings' messages."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Any

import numpy as np

from ..figures.style import floats, thin
from ..model.columns import Array
from ..model.recording import Line

_MAX_LISTED = 5
_MAX_POINTS = 200


def indexed(name: str, index: Iterable[Any]) -> str:
    return name + "".join(f"[{i}]" for i in index)


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def in_trial(trial: str) -> str:
    return f" in trial {trial}" * bool(trial)


def thinned(line: Line) -> Line:
    """Small and plain enough to be saved with a finding."""
    kept = thin(values := floats(line.y), _MAX_POINTS)
    return Line(line.name, np.asarray(line.x)[kept].tolist(), values[kept].tolist())


def listing(names: Sequence[str]) -> str:
    more = len(names) - _MAX_LISTED
    return ", ".join(names[:_MAX_LISTED]) + (f" and {more:,} more" if more > 0 else "")


def channels(fields: Iterable[tuple[str, str, Array]]) -> str:
    """Lists the flagged channels of fields, each given as its name, whose it is, and the flags."""
    # Envs with different spaces may show the same channel.
    distinct = {(name, whose, flags.tobytes()): flags for name, whose, flags in fields}
    names = (
        indexed(name, np.unravel_index(place, flags.shape)) + whose
        for (name, whose, _), flags in distinct.items()
        for place in np.flatnonzero(flags)
    )
    more = sum(int(flags.sum()) for flags in distinct.values()) - _MAX_LISTED
    return ", ".join(islice(names, _MAX_LISTED)) + (f" and {more:,} more" if more > 0 else "")
