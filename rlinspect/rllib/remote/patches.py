"""Wrappers around the methods of single objects. Classes and configs are never touched."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

_ABSENT = object()


class _Wrapper:
    def __init__(self, target: Any, name: str, around: Callable[..., Any]) -> None:
        self.original, self.own = getattr(target, name), vars(target).get(name, _ABSENT)
        self.around: Callable[..., Any] | None = around

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if self.around is None:
            return self.original(*args, **kwargs)
        return self.around(self.original, *args, **kwargs)


class Patches:
    def __init__(self) -> None:
        self._made: list[tuple[Any, str, _Wrapper]] = []

    def wrap(self, target: Any, name: str, around: Callable[..., Any]) -> None:
        """Make `target.name(...)` call `around(original, ...)`."""
        wrapper = _Wrapper(target, name, around)
        setattr(target, name, wrapper)
        self._made.append((target, name, wrapper))

    def undo(self) -> None:
        while self._made:
            target, name, wrapper = self._made.pop()
            # One that has been wrapped in turn only passes calls on, until that wrapper goes too.
            wrapper.around = None
            while isinstance(top := vars(target).get(name), _Wrapper) and top.around is None:
                if top.own is _ABSENT:
                    delattr(target, name)
                else:
                    setattr(target, name, top.own)
