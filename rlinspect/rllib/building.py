"""Hears of the algorithms and the sweeps that code which is not ours builds in this process."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any


def on_each_algorithm(algorithm_class: Any, built: Callable[[Any], None]) -> Callable[[], None]:
    """`built` gets each new algorithm, and must not raise. Returns what takes the hook out."""
    original = algorithm_class.__init__

    # Under the original's name, it is pickled by reference, and so stays in this process.
    @functools.wraps(original)
    def build(algo: Any, *args: Any, **kwargs: Any) -> None:
        original(algo, *args, **kwargs)
        built(algo)

    algorithm_class.__init__ = build
    return functools.partial(setattr, algorithm_class, "__init__", original)


def on_each_sweep(controller_class: Any, more: Callable[[list[Any]], list[Any]]) -> None:
    """`more` gets a sweep's callbacks, and gives those to add."""
    original = controller_class.__init__

    @functools.wraps(original)
    def build(controller: Any, *args: Any, callbacks: Any = None, **kwargs: Any) -> None:
        given = list(callbacks or ())
        original(controller, *args, callbacks=given + more(given), **kwargs)

    controller_class.__init__ = build
