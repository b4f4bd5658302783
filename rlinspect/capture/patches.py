"""Wrappers around the methods of single objects. Classes and configs are never touched."""

from __future__ import annotations

import inspect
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
    # Puts its like around the present method. None if it is retired, or only watches the class.
    renew: Callable[[], None] | None = None

    @classmethod
    def put(cls, target: Any, name: str, around: Callable[..., Any]) -> _Wrapper:
        wrapper = cls(around, getattr(target, name))
        wrapper.own = vars(target).get(name, _ABSENT)
        wrapper.__doc__ = wrapper.__wrapped__.__doc__
        setattr(target, name, wrapper)
        return wrapper

    def retire(self) -> None:
        """From now on, only pass calls on to the original."""
        self.renew = None
        self.__setstate__((self.__wrapped__, (), {}, vars(self)))

    @property
    def __wrapped__(self) -> Callable[..., Any]:
        return self.args[-1] if self.args else self.func

    @property
    def __signature__(self) -> inspect.Signature:
        # The one that Ray leaves on a method has `self` in it.
        return inspect.signature(self.__wrapped__)

    def __getattr__(self, name: str) -> Any:
        """A user's decorator may ask a method for its `__name__`, `__self__` or `__func__`."""
        return getattr(self.__wrapped__, name)

    def __reduce__(self) -> tuple[Any, ...]:
        # For an object that copies its attributes by itself, or a method that is held elsewhere.
        return partial, (self.__wrapped__,)


class Patches:
    """A wrapped object is copied and pickled as if it had no wrappers."""

    def __init__(self) -> None:
        self._made: list[tuple[Any, str, _Wrapper]] = []
        # These take out the hooks that are kept elsewhere, such as in other processes.
        self.on_undo: list[Callable[[], None]] = []

    def wrap(
        self, target: Any, name: str, around: Callable[..., Any], *, watch_class: bool = True
    ) -> None:
        """Make `target.name(...)` call `around(original, ...)`.

        A wrapper would hide a method that the user puts on the class later, and so change what
        runs. Watching for that costs one Python call.
        """
        with uninterrupted():
            if not any(target is wrapped for wrapped, _, _ in self._made):
                self._wrap(target, "__reduce_ex__", _reduce_unwrapped)
            if watch_class and name not in vars(target):
                _watch_class(target, name)
            self._wrap(target, name, around)

    def overwritten(self) -> list[tuple[Any, str]]:
        """The objects and names where other code has since replaced or deleted a wrapper."""
        return [
            (target, name)
            for target, name, wrapper in self._made
            if wrapper.renew and wrapper not in _wrappers_on(target, name)
        ]

    def undo(self) -> None:
        with uninterrupted():
            while self.on_undo:
                self.on_undo.pop()()
            while self._made:
                target, name, wrapper = self._made.pop()
                # One that has been wrapped in turn only passes calls on, until that wrapper goes.
                wrapper.retire()
                while isinstance(top := vars(target).get(name), _Wrapper) and not top.renew:
                    top.retire()
                    if top.own is _ABSENT:
                        delattr(target, name)
                    else:
                        setattr(target, name, top.own)

    def _wrap(self, target: Any, name: str, around: Callable[..., Any]) -> None:
        wrapper = _Wrapper.put(target, name, around)
        wrapper.renew = partial(self.wrap, target, name, around)
        self._made.append((target, name, wrapper))


def _wrappers_on(target: Any, name: str) -> list[_Wrapper]:
    """Outermost first, down to the first method that is not a wrapper."""
    wrappers, own = [], vars(target).get(name)
    while isinstance(own, _Wrapper):
        wrappers.append(own)
        own = own.own
    return wrappers


def _watch_class(target: Any, name: str) -> None:
    function = getattr(type(target), name, _ABSENT)

    def around(method: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if getattr(type(target), name, _ABSENT) is not function:
            method = _renew_wrappers(target, name) or method
        return method(*args, **kwargs)

    # Some descriptors give a new object at each look, which would pass for a change.
    if getattr(type(target), name, _ABSENT) is function:
        _Wrapper.put(target, name, around)


def _renew_wrappers(target: Any, name: str) -> Callable[..., Any] | None:
    """Wrap the class's present method and return it, unless the object has one of its own.

    The old wrappers lead to the old method from now on, since the new one may call them.
    """
    wrappers = _wrappers_on(target, name)
    if not wrappers or wrappers[-1].own is not _ABSENT:
        return None
    with uninterrupted():
        delattr(target, name)
        method: Callable[..., Any] = getattr(target, name)
        for wrapper in reversed(wrappers):
            if wrapper.renew:
                wrapper.renew()
            wrapper.retire()
    return method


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
