"""Lets the user's modules and connectors run without a mark on training."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import torch

from ...randomness import kept_random_state

T = TypeVar("T")


@contextmanager
def isolated() -> Iterator[None]:
    """No gradients are taken inside, and the global random generators end as they began."""
    with torch.no_grad(), kept_random_state():
        yield


def scratch_copy(whole: T, parts: Sequence[Any], shared: Iterable[Any] = ()) -> T:
    """A deep copy, but for the weights, `shared`, and attributes of `parts` that cannot be copied.

    `parts` are objects in `whole`, each ahead of those that hold it.
    """
    memo = {id(value): value for value in shared}
    for part in parts:
        layers = list(part.modules()) if isinstance(part, torch.nn.Module) else [part]
        for layer in reversed(layers):
            memo.update((id(own), own) for own in getattr(layer, "_parameters", {}).values())
            for value in list(vars(layer).values()):
                try:
                    copy.deepcopy(value, dict(memo))
                except Exception:  # noqa: BLE001 - a lock, a file, a tensor with a gradient
                    memo[id(value)] = value
    return copy.deepcopy(whole, memo)
