"""The exact values of a stretch of steps, so that the browser can move the cursor by itself."""

from __future__ import annotations

import json
from typing import Any

import numpy as np

from ..model.columns import Array, Column, Dense
from ..tables.steps import is_image_column
from ..tables.timeline import Timeline
from .payload import exact_text, narrowest_whole, shorten, typed_array

_MAX_BYTES = 75_000
_MAX_COLUMNS = 400
_LARGEST_EXACT = 2**53


def values_payload(timeline: Timeline, time: int) -> dict[str, Any]:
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
        payload = _rows(
            timeline, shown, start, stop if size > 1 else min(stop, start + limit), limit
        )
        if (nbytes := len(json.dumps(payload))) <= _MAX_BYTES or limit < 4:
            break
        limit = limit if size > 1 else limit // 2
        size = max(int(size * 0.9 * _MAX_BYTES / nbytes), 1)
    # The span of cursor positions that these rows answer for.
    payload["from"] = int(times[start - 1]) + 1 if start else 0
    payload["to"] = int(times[stop]) - 1 if stop < count else None
    payload["hidden"] = len(columns) - len(shown)
    return payload


def _guess(column: Column, row: int) -> int:
    if isinstance(column, Dense) and not column.shape:
        return min(column.values.itemsize, 4)
    return 4 + len(exact_text(column.take(np.array([row])).tolist()[0]))


def _rows(
    timeline: Timeline, columns: dict[str, Column], start: int, stop: int, limit: int
) -> dict[str, Any]:
    rows = np.arange(start, min(stop, len(timeline.time)))
    keys = {"time": timeline.time, "t": timeline.t, "agent": timeline.agent}
    payload: dict[str, Any] = {name: _exact(values[rows]) for name, values in keys.items()}
    payload["columns"] = [
        [shorten(n, 100), _cells(c.take(rows), limit)] for n, c in columns.items()
    ]
    return payload


def _cells(column: Column, limit: int) -> dict[str, Any]:
    present = column.mask()
    if isinstance(column, Dense) and not column.shape and (packed := _exact(column.values)):
        return (
            packed if present.all() else packed | {"present": typed_array(present.view(np.uint8))}
        )
    return {
        "texts": [exact_text(v, limit) if p else None for v, p in zip(column.tolist(), present)]
    }


def _exact(values: Array) -> dict[str, Any]:
    """The numbers in a type that JavaScript has, or nothing if none holds them exactly."""
    if values.dtype.kind == "b":
        return typed_array(values.astype(np.uint8)) | {"bool": True}
    if values.dtype.kind == "f":
        return typed_array(values.astype(np.float32 if values.itemsize <= 4 else np.float64))
    if values.dtype.kind == "c" or max(int(values.max()), -int(values.min())) > _LARGEST_EXACT:
        return {}
    return typed_array(narrowest_whole(values))
