"""Single columns of the step table as plain arrays, for figures over very many steps."""

from __future__ import annotations

import dataclasses
import numbers
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any, Literal, NamedTuple

import numpy as np

from ..errors import ArgumentError, suggestion
from ..model.columns import Array, Column, Dense
from ..model.packet import TERMINATED, TRUNCATED, Block
from ..model.values import path_name
from ..store.snapshot import Snapshot
from .cells import spread
from .steps import GROUPS, named_columns, within

# One column is read along with the rest of its array, so that is done a piece at a time.
_STEPS_PER_PIECE = 200_000


class Kind(NamedTuple):
    holds: Literal["real", "whole", "text"]
    # The name of the stored array that the column is part of.
    source: str


def decisions_of(snapshot: Snapshot, *, iteration: Any = None, agent: Hashable = None) -> Snapshot:
    """A snapshot of only the step table's rows, in an iteration or two's span and of one agent."""
    decided = dataclasses.replace(snapshot, segments=snapshot.decisions().segments)
    segments = decided.segments
    chosen = np.ones(len(segments["length"]), bool)
    if iteration is not None:
        first, last = _iterations(iteration)
        chosen &= (segments["iteration"] >= first) & (segments["iteration"] <= last)
    if agent is not None:
        chosen &= segments["agent"] == _agent_code(snapshot, agent)
    return narrowed(decided, chosen)


def narrowed(decided: Snapshot, segments: Array | slice) -> Snapshot:
    """Some of the segments of what `decisions_of` returned."""
    kept = {name: field[segments] for name, field in decided.segments.items()}
    return dataclasses.replace(decided, segments=kept)


def final_states(decided: Snapshot, names: Iterable[str]) -> Snapshot:
    """Where episodes ended, as steps that have only what is there before an action.

    There are none unless each of the named columns is of that kind.
    """
    fits = all(within(name, "obs") or within(name, "state") for name in names)
    ended = narrowed(decided, (decided.segments["ending"] & (TERMINATED | TRUNCATED) != 0) & fits)
    segments = ended.segments
    last = {"row": segments["row"] + segments["length"], "length": np.ones_like(segments["length"])}
    return dataclasses.replace(ended, segments=segments | last)


def step_count(decided: Snapshot) -> int:
    return int(decided.segments["length"].sum(dtype=np.int64))


def column_kinds(decided: Snapshot) -> dict[str, Kind]:
    """The columns that hold one number or one text a step, in the step table's order."""
    return kinds_in(decided.blocks[n] for n in np.unique(decided.segments["block"]).tolist())


def kinds_in(blocks: Iterable[Block]) -> dict[str, Kind]:
    stored = {(p, column.layout): column for block in blocks for p, column in block.columns.items()}
    kinds: dict[str, Kind] = {}
    for group in GROUPS:
        for (path, _), column in stored.items():
            if path[0] == ("obs" if group == "next_obs" else group):
                source = path_name((group, *path[1:]))
                for suffix, part in spread(column):
                    earlier, holds = kinds.get(source + suffix), _holds(part)
                    if holds and (earlier is None or earlier.holds == "whole"):
                        kinds[source + suffix] = Kind(holds, source)
    return kinds | {"t": Kind("whole", "t")}


def require_column(name: object, known: Collection[str], wanted: str) -> None:
    if not isinstance(name, str) or name not in known:
        listed = ", ".join(list(known)[:30]) + (", …" if len(known) > 30 else ".")
        raise ArgumentError(
            f"{name!r} is not a column of these steps with {wanted} in each row."
            f"{suggestion(name, known)} Choose from {listed}"
        )


def read_columns(
    decided: Snapshot, names: Iterable[str], kinds: Mapping[str, Kind]
) -> dict[str, Array]:
    """Numbers as floats and texts as objects. NaN or None stands for absent, and for infinite."""
    columns = {
        name: np.full(step_count(decided), None if kinds[name].holds == "text" else np.nan)
        for name in names
    }
    for start, piece in step_pieces(decided):
        steps = piece.decisions()
        found: dict[str, Column] = {"t": Dense(steps.t())} if "t" in columns else {}
        for source in {kinds[name].source for name in columns} - {"t"}:
            # These steps may all lack a key that others have.
            with suppress(ArgumentError):
                found |= named_columns(steps, [source])
        for name in columns.keys() & found.keys():
            _fill(columns[name][start : start + len(steps)], found[name])
    return columns


def as_floats(column: Dense) -> Array:
    values = np.full(len(column), np.nan)
    _fill(values, column)
    return values


def _fill(target: Array, column: Column) -> None:
    holds = _holds(column)
    if holds == "text" and target.dtype == object:
        target[:] = column.tolist()
    elif holds and isinstance(column, Dense) and target.dtype != object:
        np.copyto(target, column.values, where=np.isfinite(column.values) & column.mask())


def _holds(column: Column) -> Literal["real", "whole", "text"] | None:
    if not isinstance(column, Dense):
        return "text" if column.codec == "text" else None
    if column.shape or column.values.dtype.kind == "c":
        return None
    return "real" if column.values.dtype.kind == "f" else "whole"


def step_pieces(decided: Snapshot) -> Iterator[tuple[int, Snapshot]]:
    lengths = decided.segments["length"].astype(np.int64)
    starts = np.cumsum(lengths) - lengths
    firsts = np.unique(starts // _STEPS_PER_PIECE, return_index=True)[1].tolist()
    for first, stop in zip(firsts, [*firsts[1:], None]):
        yield int(starts[first]), narrowed(decided, slice(first, stop))


def _iterations(given: Any) -> tuple[int, int]:
    ends = given if isinstance(given, (tuple, list)) else (given, given)
    whole = all(isinstance(end, numbers.Integral) and not isinstance(end, bool) for end in ends)
    if len(ends) != 2 or not whole or ends[0] > ends[1]:
        raise ArgumentError(
            f"iteration={given!r} is not understood. Give one iteration, such as 3, or the first "
            "and the last, such as (3, 8)."
        )
    return int(ends[0]), int(ends[1])


def _agent_code(snapshot: Snapshot, agent: Hashable) -> int:
    codes, agents = map(list, zip(*dict(snapshot.agents).items()))
    if agent not in agents:
        cure = f"The agents are {', '.join(map(repr, agents[1:31]))}." if agents[1:] else ""
        raise ArgumentError(
            f"These episodes have no agent {agent!r}. {cure or 'They are single-agent.'}"
        )
    return codes[agents.index(agent)]
