"""The exact values of a stretch of steps, so that the browser can move the cursor by itself."""

from __future__ import annotations

import json
from typing import TypedDict

import numpy as np

from ..model.columns import Array, Column, Dense, is_image_column
from ..tables.timeline import Timeline
from .payload import TypedArray, exact_text, narrowest_whole, shorten, typed_array

_MAX_BYTES = 75_000
_MAX_COLUMNS = 400
_LARGEST_EXACT = 2**53


class Cells(TypedDict, total=False):
    """One column: packed numbers, or else `texts`."""

    dtype: str
    bdata: str
    is_bool: bool
    # Whole numbers that only a double holds.
    is_whole: bool
    present: TypedArray
    texts: list[str | None]


class StepValues(TypedDict):
    opening: int
    time: Cells
    t: Cells
    agent: Cells
    columns: list[tuple[str, Cells]]
    # The cursor positions that these rows answer for. None is all up to the end.
    first: int
    last: int | None
    # How many columns are left out.
    hidden: int


def values_payload(timeline: Timeline, time: int, opening: int) -> StepValues:
    """As many steps around `time` as fit in one message."""
    columns = {n: c for n, c in timeline.columns.items() if not is_image_column(c)}
    # Where there are too many, what the env showed and answered goes first.
    by_need = sorted(columns, key=lambda name: name.startswith(("next_obs", "model")))
    kept = set(by_need[:_MAX_COLUMNS])
    shown = {name: column for name, column in columns.items() if name in kept}
    times, count = timeline.time, len(timeline.time)
    centre = min(int(np.searchsorted(times, time)), count - 1)
    # A first guess from one row, which the loop corrects.
    row_bytes = sum(_guess(column, centre) for column in shown.values())
    size = max(_MAX_BYTES // (row_bytes + 4), 1)
    limit = 1500
    while True:
        first = max(min(centre - size // 8, count - size), 0)
        # All agents that decide at one time come together, unless even they do not fit.
        start = int(np.searchsorted(times, times[first]))
        stop = int(np.searchsorted(times, times[min(first + size, count) - 1], "right"))
        rows = np.arange(start, stop if size > 1 else min(stop, start + limit))
        payload: StepValues = {
            "opening": opening,
            "time": _exact(times[rows]),
            "t": _exact(timeline.t[rows]),
            "agent": _exact(timeline.agent[rows]),
            "columns": [(shorten(n, 100), _cells(c.take(rows), limit)) for n, c in shown.items()],
            "first": int(times[start - 1]) + 1 if start else 0,
            "last": int(times[stop]) - 1 if stop < count else None,
            "hidden": len(columns) - len(shown),
        }
        if (nbytes := len(json.dumps(payload))) <= _MAX_BYTES or limit < 4:
            return payload
        limit = limit if size > 1 else limit // 2
        size = max(int(size * 0.9 * _MAX_BYTES / nbytes), 1)


def _guess(column: Column, row: int) -> int:
    if isinstance(column, Dense) and not column.shape:
        return min(column.values.itemsize, 4)
    return 4 + len(exact_text(column.take(np.array([row])).tolist()[0]))


def _cells(column: Column, limit: int) -> Cells:
    present = column.mask()
    if isinstance(column, Dense) and not column.shape and (packed := _exact(column.values)):
        if not present.all():
            packed["present"] = typed_array(present.view(np.uint8))
        return packed
    return {
        "texts": [exact_text(v, limit) if p else None for v, p in zip(column.tolist(), present)]
    }


def _exact(values: Array) -> Cells:
    """The numbers in a type that JavaScript has, or nothing if none holds them exactly."""
    if values.dtype.kind == "b":
        return _packed(values.astype(np.uint8), is_bool=True)
    if values.dtype.kind == "f":
        return _packed(values.astype(np.float32 if values.itemsize <= 4 else np.float64))
    if values.dtype.kind == "c" or max(int(values.max()), -int(values.min())) > _LARGEST_EXACT:
        return {}
    packed = _packed(narrowest_whole(values))
    return {**packed, "is_whole": True} if packed["dtype"] == "f8" else packed


def _packed(values: Array, *, is_bool: bool = False) -> Cells:
    array = typed_array(values)
    return {"dtype": array["dtype"], "bdata": array["bdata"], "is_bool": is_bool}
