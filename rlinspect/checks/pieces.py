"""Cuts steps into pieces that take little memory to read, going by the index alone."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ..model.columns import Array, Dense, Path
from ..store.index import Fields
from ..store.snapshot import Steps

# Checking a piece takes a few times this.
_PIECE_BYTES = 3_000_000
# What a step or a batch row takes beside its values: its key, its place and so on.
_STEP_BYTES = 64
_ROW_BYTES = 300


def pieces(steps: Steps, size: int = _PIECE_BYTES, *, whole: bool = False) -> Iterator[Steps]:
    """The steps in order. An agent's steps in an episode stay together if they fit, or `whole`."""
    owners = steps.segments["owner"]
    if len(steps) <= 1 or (whole and owners[0] == owners[-1]) or _bytes_when_read(steps) <= size:
        yield steps
    else:
        for half in _halves(steps):
            yield from pieces(_with_segments(steps, half), size, whole=whole)


def by_agent(steps: Steps) -> Iterator[Steps]:
    agents = steps.segments["agent"]
    order = np.argsort(agents, kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(agents[order])) + 1) if len(steps) else ():
        yield steps_in(steps, rows)


def steps_in(steps: Steps, chosen: Array) -> Steps:
    """The steps of some of the segments."""
    return _with_segments(steps, {name: field[chosen] for name, field in steps.segments.items()})


def row_pieces(count: int, row_bytes: int = 0) -> Iterator[slice]:
    """Cuts the rows of a batch, whose values take `row_bytes` each, in the same way."""
    size = max(_PIECE_BYTES // (_ROW_BYTES + row_bytes), 1)
    return (slice(start, start + size) for start in range(0, count, size))


def is_one_piece(count: int) -> bool:
    return count * _ROW_BYTES <= _PIECE_BYTES


def steps_at(steps: Steps, places: Array) -> Steps:
    """Single steps, by their places among `steps`."""
    ends = np.cumsum(steps.segments["length"])
    chosen = np.searchsorted(ends, places, "right")
    segments = {name: field[chosen] for name, field in steps.segments.items()}
    offsets = places - ends[chosen] + segments["length"]
    return _with_segments(steps, _stretches(segments, offsets, np.ones(len(places), np.int64)))


def step_keys(steps: Steps) -> Array:
    """For each step: its episode's serial, its agent's code, and t."""
    segments = steps.segments
    return np.column_stack(
        [steps.each(segments["episode"]), steps.each(segments["agent"]), steps.t()]
    )


def _bytes_when_read(steps: Steps) -> int:
    # Numbers may be widened to float64, and a row that lacks a column is filled in.
    sizes: dict[tuple[Path, tuple[int, ...]], int] = {}
    for number in np.unique(steps.segments["block"]).tolist():
        for path, column in steps.snapshot.blocks[number].columns.items():
            shape = column.shape if isinstance(column, Dense) else ()
            sizes[path, shape] = 8 * math.prod(shape)
    return len(steps) * (_STEP_BYTES + sum(sizes.values())) + int(steps.segments["bytes"].sum())


def _halves(steps: Steps) -> list[Fields]:
    segments = steps.segments
    count = len(segments["length"])
    if count == 1:
        length = segments["length"]
        halves = [
            _stretches(segments, np.zeros_like(length), length // 2),
            _stretches(segments, length // 2, length - length // 2),
        ]
        block = steps.snapshot.blocks[int(segments["block"][0])]
        for half in halves:
            half["bytes"] = block.bytes_between(half["row"], half["row"] + half["length"] + 1)
        return halves
    starts = np.flatnonzero(np.diff(segments["owner"]) | np.diff(segments["agent"])) + 1
    cut = starts[len(starts) // 2] if len(starts) else count // 2
    return [{n: f[side] for n, f in segments.items()} for side in (slice(cut), slice(cut, None))]


def _stretches(segments: Fields, offsets: Array, lengths: Array) -> Fields:
    """Of each segment, `lengths` steps from `offsets` on."""
    return segments | {
        "row": segments["row"] + offsets,
        "t": segments["t"] + offsets,
        "length": lengths,
        "ending": segments["ending"] * (offsets + lengths == segments["length"]),
    }


def _with_segments(steps: Steps, segments: Fields) -> Steps:
    return Steps(replace(steps.snapshot, segments=segments), np.ones(len(segments["t"]), bool))
