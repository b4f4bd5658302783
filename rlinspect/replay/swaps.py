"""Edits of which episodes the buffer holds."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from .history import Change

if TYPE_CHECKING:
    from ..rllib.buffers.contents import Contents
    from ..rllib.buffers.tracks import Held


def resize(contents: Contents, capacity: int) -> Change:
    before, helds = contents.capacity, list(contents.held.values())
    out = contents.victims(helds, contents.size - capacity)
    _hold(contents, _without(helds, out), capacity)
    return swapped(contents, out, [], before)._replace(changed=_rows(out))


def replace(contents: Contents, helds: Sequence[Held]) -> Change:
    """Put these in the place of all that the buffer holds."""
    out = list(contents.held.values())
    contents.replace(helds)
    return swapped(contents, out, helds, contents.capacity)


def swapped(contents: Contents, out: Sequence[Held], came: Sequence[Held], capacity: int) -> Change:
    """The change for episodes that were parked and others that came, and the capacity before."""
    additions, counts = contents.additions, {held: held.row_count for held in came}

    def undo() -> tuple[int, int]:
        leaving = [held for held in came if held.present]
        stale = sum(count for held, count in counts.items() if not held.present)
        changed = _rows(leaving)
        if not out and capacity == contents.capacity:
            contents.take_out(leaving, for_good=True)
            return changed, stale
        staying = _without(contents.held.values(), leaving)
        ids, trained = {held.whole.id_ for held in staying}, contents.additions != additions
        for held in out:
            # It has missed chunks, and could not take the next.
            if held.whole.id_ in ids or (trained and held.may_continue):
                held.rename()
        helds = [*out, *staying]
        excess = sum(held.size for held in helds) - capacity if trained else 0
        victims = contents.victims(helds, excess)
        _hold(contents, _without(helds, victims), capacity)
        returned = _rows(held for held in out if held.present)
        return (changed if came else returned), stale + _rows(out) - returned

    return Change(_rows(came or out), undo, kept=sum(held.size for held in out))


def _hold(contents: Contents, helds: Sequence[Held], capacity: int) -> None:
    contents.buffer.capacity = capacity
    contents.replace(helds)


def _without(helds: Iterable[Held], others: Iterable[Held]) -> list[Held]:
    unwanted = set(others)
    return [held for held in helds if held not in unwanted]


def _rows(helds: Iterable[Held]) -> int:
    return sum(held.row_count for held in helds)
