"""What an edit is about to overwrite, so that one that fails can be rolled back."""

from __future__ import annotations

import copy
import traceback
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

import numpy as np


class Backup:
    """It keeps nothing outside a `transaction`, so code that training also runs may call it."""

    def __init__(self) -> None:
        self.active = False
        self._restores: list[Callable[[], None]] = []
        self._kept: set[int] = set()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """If the block raises, all that was kept in it is put back. Hold interrupts around it."""
        self.active = True
        try:
            yield
        except BaseException as error:
            if isinstance(error, MemoryError):
                # Its frames hold whatever was half built.
                traceback.clear_frames(error.__traceback__)
            for restore in reversed(self._restores):
                restore()
            raise
        finally:
            self.active, self._restores, self._kept = False, [], set()

    def keep(self, *things: Any) -> None:
        """Keep the items of containers and the attributes of other objects, one level deep."""
        for thing in things if self.active else ():
            if id(thing) not in self._kept:
                self._restores.append(_restorer(thing))
                self._kept.add(id(thing))

    def keep_items(self, values: Any, places: Sequence[int]) -> None:
        """Keep a few items of a list or an array that is too long to copy for each edit."""
        if self.active and id(values) not in self._kept:
            items = [values[place] for place in places]
            self._restores.append(partial(_assign, values.__setitem__, places, items))


def attributes_of(thing: Any) -> dict[str, Any]:
    """Like `vars`, with those in `__slots__` too. RLlib's episodes and buffers have both kinds."""
    slots = {name: getattr(thing, name) for name in _slots(thing.__class__) if hasattr(thing, name)}
    return slots | getattr(thing, "__dict__", {})


def _restorer(thing: Any) -> Callable[[], None]:
    if isinstance(thing, (list, np.ndarray)):
        return partial(thing.__setitem__, slice(None), thing.copy())
    if isinstance(thing, dict):
        return partial(_refill, thing, thing.update, dict(thing))
    if isinstance(thing, (set, deque)):
        fill = thing.update if isinstance(thing, set) else thing.extend
        return partial(_refill, thing, fill, copy.copy(thing))
    own = attributes_of(thing)
    return partial(_assign, thing.__setattr__, tuple(own), tuple(own.values()))


@cache
def _slots(kind: type) -> tuple[str, ...]:
    return tuple(name for base in kind.__mro__ for name in vars(base).get("__slots__", ()))


def _assign(put: Callable[[Any, Any], None], keys: Sequence[Any], values: Sequence[Any]) -> None:
    for key, value in zip(keys, values):
        put(key, value)


def _refill(container: Any, fill: Callable[[Any], None], items: Any) -> None:
    container.clear()
    fill(items)
