"""The pictures that an episode has at each step."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ..model.columns import is_image_column
from .steps import within
from .timeline import Timeline

FRAME_SOURCE = "frame"
_MAX_AGENTS = 300


def picture_sources(timeline: Timeline, frames: Any, first: int) -> dict[str, Callable[[int], Any]]:
    """By name, a function from an env step to its image or None: the frames, and then the columns.

    `first` is the step of the first frame.
    """
    sources: dict[str, Callable[[int], Any]] = {}
    if frames is not None:
        last = len(frames) - 1
        sources[FRAME_SOURCE] = lambda time: frames[min(max(time - first, 0), last)]
    for name, column in timeline.columns.items():
        if is_image_column(column) and name != FRAME_SOURCE and not within(name, "next_obs"):
            for index in np.unique(timeline.agent[column.mask()]).tolist()[:_MAX_AGENTS]:
                agent = timeline.agents[index]
                title = name if agent is None else f"{agent}: {name}"
                sources[title] = partial(_image_at, timeline, name, index)
    return sources


def _image_at(timeline: Timeline, name: str, agent: int, time: int) -> Any:
    row = np.flatnonzero((timeline.agent == agent) & (timeline.time <= time))[-1:]
    column = timeline.columns.get(f"next_{name}" if time > timeline.time[-1] else name)
    return column.take(row).tolist()[0] if column is not None and len(row) else None
