"""Parts of the findings' messages."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import islice
from typing import Any

import numpy as np

from ..model.columns import Array

_MAX_LISTED = 5


def indexed(name: str, index: Iterable[Any]) -> str:
    return name + "".join(f"[{i}]" for i in index)


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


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
