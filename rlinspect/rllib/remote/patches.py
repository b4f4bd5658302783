"""Wrappers around the methods of single objects. Classes and configs are never touched."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

_ABSENT = object()


class _Wrapper(partial[Any]):
    """A partial, because some run at every step and it adds no Python call of its own."""

    # What the object had under that name itself.
    own: Any
    retired = False

    def retire(self) -> None:
        """From now on, only pass calls on to the original."""
        self.retired = True
        self.__setstate__((self.args[-1], (), {}, vars(self)))  # type: ignore[attr-defined]


class Patches:
    def __init__(self) -> None:
        self._made: list[tuple[Any, str, _Wrapper]] = []

    def wrap(self, target: Any, name: str, around: Callable[..., Any]) -> None:
        """Make `target.name(...)` call `around(original, ...)`."""
        wrapper = _Wrapper(around, getattr(target, name))
        wrapper.own = vars(target).get(name, _ABSENT)
        setattr(target, name, wrapper)
        self._made.append((target, name, wrapper))

    def undo(self) -> None:
        while self._made:
            target, name, wrapper = self._made.pop()
            # One that has been wrapped in turn only passes calls on, until that wrapper goes too.
            wrapper.retire()
            while isinstance(top := vars(target).get(name), _Wrapper) and top.retired:
                if top.own is _ABSENT:
                    delattr(target, name)
                else:
                    setattr(target, name, top.own)
