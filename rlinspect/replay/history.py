"""The edits so far, each with the way back."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from ..errors import NotFoundError

_MAX_EDITS = 200
# Undoing a clear, load, resize or add needs the steps that it took out of the buffer.
_MAX_KEPT_CAPACITIES = 2


@dataclass(frozen=True)
class Edit:
    """What an edit did: its line of Python, the rows that it `changed`, and those that were `stale`."""

    code: str
    changed: int
    stale: int = 0

    def __repr__(self) -> str:
        code = self.code if len(self.code) <= 700 else f"{self.code[:700]}…"
        return f"<Edit {code}: {self.changed:,} changed, {self.stale:,} stale>"


class Change(NamedTuple):
    changed: int
    # Returns how many rows it changed, and how many had left the buffer.
    undo: Callable[[], tuple[int, int]]
    stale: int = 0
    # The steps that only `undo` still holds.
    kept: int = 0


class History:
    """Its list is replaced and never changed, so a reader or a backup may hold on to it."""

    def __init__(self) -> None:
        self._entries: list[tuple[Edit, Change]] = []

    @property
    def edits(self) -> tuple[Edit, ...]:
        return tuple(edit for edit, _ in self._entries)

    def record(self, code: str, change: Change, capacity: int) -> Edit:
        edit = Edit(code, change.changed, change.stale)
        entries = [*self._entries, (edit, change)][-_MAX_EDITS:]
        limit = _MAX_KEPT_CAPACITIES * max(capacity, *(each.kept for _, each in entries))
        while sum(each.kept for _, each in entries) > limit:
            del entries[0]
        self._entries = entries
        return edit

    def undo(self) -> Edit:
        if not self._entries:
            raise NotFoundError(
                "There is no edit to undo. ins.replay.history lists those that can be undone."
            )
        changed, stale = self._entries[-1][1].undo()
        self._entries = self._entries[:-1]
        return Edit("ins.replay.undo()", changed, stale)

    def clear(self) -> None:
        self._entries = []
