"""Edits of which episodes the buffer holds."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from .history import Change

if TYPE_CHECKING:
    from ..rllib.buffers.contents import AnyContents
    from ..rllib.buffers.tracks import Held


def resize(contents: AnyContents, capacity: int) -> Change:
    before, helds = contents.capacity, contents.helds()
    out = contents.victims(helds, capacity)
    contents.back_up_episodes()
    contents.replace(_without(helds, out), capacity)
    return swapped(contents, out, [], before)


def replace(contents: AnyContents, helds: Sequence[Held]) -> Change:
    """Put these in the place of all that the buffer holds."""
    out = contents.helds()
    contents.back_up_episodes()
    contents.replace(helds, contents.capacity)
    return swapped(contents, out, helds, contents.capacity)


def swapped(
    contents: AnyContents, out: Sequence[Held], came: Sequence[Held], capacity: int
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
        staying, late = _without(contents.helds(), leaving), contents.additions != additions
        contents.prepare_return(out, staying, late=late)
        helds = [*out, *staying]
        victims = contents.victims(helds, capacity) if late else []
        contents.replace(_without(helds, victims), capacity)
        returned = _rows(held for held in out if held.present)
        return (changed if came else returned), stale + _rows(out) - returned

    return Change(_rows(came or out), undo, kept=contents.room_for(out))


def _without(helds: Iterable[Held], others: Iterable[Held]) -> list[Held]:
    unwanted = set(others)
    return [held for held in helds if held not in unwanted]


def _rows(helds: Iterable[Held]) -> int:
    return sum(held.row_count for held in helds)
