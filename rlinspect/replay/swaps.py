"""Edits of which episodes the buffer holds."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from .history import Change

if TYPE_CHECKING:
    from ..rllib.buffers.contents import AnyContents
    from ..rllib.buffers.episodes import BufferEpisode


def resize(contents: AnyContents, capacity: int) -> Change:
    before, episodes = contents.capacity, contents.episodes()
    out = contents.victims(episodes, capacity)
    contents.back_up_episodes()
    contents.replace(_without(episodes, out), capacity)
    return swapped(contents, out, [], before)


def replace(contents: AnyContents, episodes: Sequence[BufferEpisode]) -> Change:
    """Put these in the place of all that the buffer holds."""
    out = contents.episodes()
    contents.back_up_episodes()
    contents.replace(episodes, contents.capacity)
    return swapped(contents, out, episodes, contents.capacity)


def swapped(
    contents: AnyContents,
    out: Sequence[BufferEpisode],
    came: Sequence[BufferEpisode],
    capacity: int,
) -> Change:
    """The change for episodes that were parked and others that came, and the capacity before."""
    additions, counts = contents.additions, {held: held.row_count for held in came}

    def undo() -> tuple[int, int]:
        leaving = [held for held in came if held.present]
        changed = _rows(leaving)
        stale = max(sum(counts.values()) - changed, 0)
        contents.back_up_episodes(out)
        if not out and capacity == contents.capacity:
            contents.discard(leaving)
            return changed, stale
        staying, late = _without(contents.episodes(), leaving), contents.additions != additions
        contents.prepare_return(out, staying, late=late)
        episodes = [*out, *staying]
        victims = contents.victims(episodes, capacity) if late else []
        contents.replace(_without(episodes, victims), capacity)
        returned = _rows(held for held in out if held.present)
        return (changed if came else returned), stale + _rows(out) - returned

    return Change(_rows(came or out), undo, kept=contents.room_for(out))


def _without(
    episodes: Iterable[BufferEpisode], others: Iterable[BufferEpisode]
) -> list[BufferEpisode]:
    unwanted = set(others)
    return [held for held in episodes if held not in unwanted]


def _rows(episodes: Iterable[BufferEpisode]) -> int:
    return sum(held.row_count for held in episodes)
