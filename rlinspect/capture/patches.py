"""Wrappers around the methods of single objects. Classes and configs are never touched."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from ..interrupts import uninterrupted

_ABSENT = object()
# What the names of the attributes that rlinspect gives to RLlib's objects start with.
_MARKER_PREFIX = "_rlinspect"


class _Wrapper(partial[Any]):
    """A partial, because some run at every step and it adds no Python call of its own."""

    # What the object had under that name itself.
    own: Any
    retired = False

    def retire(self) -> None:
        """From now on, only pass calls on to the original."""
        self.retired = True
        self.__setstate__((self.args[-1], (), {}, vars(self)))  # type: ignore[attr-defined]

    def __reduce__(self) -> tuple[Any, ...]:
        # For an object that copies its attributes by itself, or a method that is held elsewhere.
        return partial, (self.args[-1] if self.args else self.func,)


class Patches:
    """A wrapped object is copied and pickled as if it had no wrappers."""

    def __init__(self) -> None:
        self._made: list[tuple[Any, str, _Wrapper]] = []
        # These take out the hooks that are kept elsewhere, such as in other processes.
        self.on_undo: list[Callable[[], None]] = []

    def wrap(self, target: Any, name: str, around: Callable[..., Any]) -> None:
        """Make `target.name(...)` call `around(original, ...)`."""
        with uninterrupted():
            if not any(target is wrapped for wrapped, _, _ in self._made):
                self._wrap(target, "__reduce_ex__", _reduce_unwrapped)
            self._wrap(target, name, around)

    def undo(self) -> None:
        with uninterrupted():
            while self.on_undo:
                self.on_undo.pop()()
            while self._made:
                target, name, wrapper = self._made.pop()
                # One that has been wrapped in turn only passes calls on, until that wrapper goes.
                wrapper.retire()
                while isinstance(top := vars(target).get(name), _Wrapper) and top.retired:
                    if top.own is _ABSENT:
                        delattr(target, name)
                    else:
                        setattr(target, name, top.own)

    def _wrap(self, target: Any, name: str, around: Callable[..., Any]) -> None:
        wrapper = _Wrapper(around, getattr(target, name))
        wrapper.own = vars(target).get(name, _ABSENT)
        setattr(target, name, wrapper)
        self._made.append((target, name, wrapper))


@contextmanager
def first_call(targets: Sequence[Any], name: str, around: Callable[..., Any]) -> Iterator[None]:
    """Inside, the first `targets[i].name(...)` calls `around(i, original, ...)`.

    The wrapper is gone before the method runs, so that a user's object never sees it.
    """
    owns = {index: vars(target).get(name, _ABSENT) for index, target in enumerate(targets)}

    def unwrap(index: int) -> None:
        if (own := owns.pop(index)) is _ABSENT:
            vars(targets[index]).pop(name, None)
        else:
            vars(targets[index])[name] = own

    def call(index: int, *args: Any, **kwargs: Any) -> Any:
        with uninterrupted():
            unwrap(index)
        return around(index, getattr(targets[index], name), *args, **kwargs)

    for index, target in enumerate(targets):
        vars(target)[name] = partial(call, index)
    try:
        yield
    finally:
        for index in list(owns):
            unwrap(index)


def _reduce_unwrapped(reduce: Callable[[int], Any], protocol: int) -> Any:
    """`copy` and `pickle` both look for `__reduce_ex__` on the object, and not only on its class."""
    reduced = reduce(protocol)
    if isinstance(reduced, str) or len(reduced) < 3:
        return reduced
    return *reduced[:2], _unwrapped(reduced[2]), *reduced[3:]


def _unwrapped(attributes: Any) -> Any:
    # An object with `__slots__` gives a pair, with its `__dict__` first.
    if type(attributes) is tuple and len(attributes) == 2:
        return _unwrapped(attributes[0]), attributes[1]
    if not isinstance(attributes, dict):
        return attributes
    state = {}
    for name, value in attributes.items():
        own = value
        while isinstance(own, _Wrapper):
            own = own.own
        if own is not _ABSENT and not str(name).startswith(_MARKER_PREFIX):
            state[name] = own
    return state
