"""Segments with no step, for an env that raised and for a reset that showed a NaN."""

from __future__ import annotations

import traceback
from collections.abc import Hashable, Mapping
from typing import Any

from ..model.copier import Copier
from ..model.non_finite import non_finite_rows
from ..model.packet import CRASH, CRASHED, OBS, Block, Segment, under
from ..model.rows import Row, to_columns
from ..tracebacks import summary, traceback_text
from .episode_rows import shapes
from .log import Position


def who_raised(vector: Any, error: Exception) -> tuple[list[int], bool]:
    """The envs that may have raised inside a vector env, and whether that was in their `reset`."""
    indexes = {id(env): index for index, env in enumerate(getattr(vector, "envs", ()))}
    for frame, _ in traceback.walk_tb(error.__traceback__):
        if (index := indexes.get(id(frame.f_locals.get("self")))) is not None:
            return [index], frame.f_code.co_name == "reset"
    # Gymnasium closes the pipe to a subprocess that raised.
    closed = [i for i, pipe in enumerate(getattr(vector, "parent_pipes", ())) if pipe is None]
    return closed or list(range(vector.num_envs)), False


def with_crash(position: Position, error: Exception, action: Any, copier: Copier) -> Position:
    told = {"error": summary(error), "traceback": traceback_text(error), "action": action}
    row = copier.copy(told, CRASH, dict(position.start.get(None, {})))
    return Position(position.t, {**position.start, None: row})


def starts_non_finite(position: Position) -> bool:
    shown = (
        {p: leaf for p, leaf in row.items() if under(p, OBS)} for row in position.start.values()
    )
    return any(non_finite_rows(c).any() for row in shown for c in to_columns([row]).values())


def without_steps(
    episodes: Mapping[str, tuple[int, Position]], *, crashed: bool
) -> tuple[list[Block], list[Segment]]:
    """`episodes` has each one's `env_index` and position, by its id."""
    groups: dict[Hashable, tuple[int, list[Row]]] = {}
    segments = []
    for episode_id, (index, position) in episodes.items():
        for agent, row in position.start.items():
            block, rows = groups.setdefault((agent is None, shapes(row, OBS)), (len(groups), []))
            end = CRASHED if crashed and agent is None else 0
            segments.append(
                Segment(episode_id, index, block, len(rows), 0, position.t, 0.0, end, agent)
            )
            rows.append(row)
    return [Block.of(to_columns(rows), len(rows)) for _, rows in groups.values()], segments
