"""Wrappers around the methods of single objects. Classes and configs are never touched."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

_ABSENT = object()


class Patches:
    def __init__(self) -> None:
        self._undos: list[Callable[[], None]] = []

    def wrap(self, target: Any, name: str, around: Callable[..., Any]) -> None:
        """Make `target.name(...)` call `around(original, ...)`."""
        original, own = getattr(target, name), vars(target).get(name, _ABSENT)
        active: Callable[..., Any] | None = around

        def wrapper(*args: Any, **kwargs: Any) -> Any:
            return active(original, *args, **kwargs) if active else original(*args, **kwargs)

        def undo() -> None:
            nonlocal active
            # If someone has wrapped ours in turn, it has to stay, and only passes calls on.
            active = None
            if vars(target).get(name) is wrapper:
                if own is _ABSENT:
                    delattr(target, name)
                else:
                    setattr(target, name, own)

        setattr(target, name, wrapper)
        self._undos.append(undo)

    def undo(self) -> None:
        while self._undos:
            self._undos.pop()()
