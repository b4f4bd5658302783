"""The pictures that make an episode's video."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from ..model.columns import Array
from ..tables.pictures import picture_sources
from ..tables.timeline import Timeline
from . import outer


def video_frames(episode: Any, timeline: Timeline, env: Any) -> Iterator[Array]:
    """Its recorded frames, or else its first image column, or else a replay. `env` asks for a replay."""
    first = episode.t_started
    sources = picture_sources(timeline, episode.frames, first) if env is None else {}
    for source in sources.values():
        times = range(first, first + len(episode) + 1)
        return (pixels for pixels in map(source, times) if pixels is not None)
    return iter(outer.replayed_frames(episode, env))
