"""`attach`."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any

from .inspector import Inspector
from .interrupts import uninterrupted
from .options import UNSET, checked_options, with_defaults
from .rllib.recognise import require_algorithm
from .store.store import Store

_ATTACHED = "_rlinspect_inspector"


def attach(
    algo: Any,
    *,
    memory: int | str = UNSET["memory"],
    state: Callable[[Any], Any] | None = UNSET["state"],
    render: bool | int | str = UNSET["render"],
    sample_rate: float = UNSET["sample_rate"],
    **unknown: Any,
) -> Inspector:
    """Record all that a built RLlib Algorithm samples from now on.

    Attaching again returns the same inspector, and changes only the options that are given.

    Args:
        algo: The algorithm, trained or not. Neither it nor its config needs any change.
        memory: The most that the recording may take: bytes, or a size such as "200MB".
        state: Gets the unwrapped env after each reset and step; a copy of its result is kept.
        render: Which episodes get frames: False, "eval", True, or N for every Nth.
        sample_rate: The share of episodes to record, chosen on the runners.
    """
    options = checked_options(
        "attach", memory=memory, state=state, render=render, sample_rate=sample_rate, **unknown
    )
    require_algorithm(algo)

    # Imported here, so that importing rlinspect loads neither Ray nor torch.
    from .rllib.connection import Connection

    inspector = attached_to(algo)
    if inspector is not None:
        connection = inspector._live("attach")
        if options:
            connection.set_options(dataclasses.replace(connection.options, **options))
        return inspector
    first = with_defaults(options)
    with uninterrupted():
        connection = Connection(algo, Store(first.memory), first)
        inspector = Inspector(connection.store, title=connection.title)
        inspector._workspace.attach(connection)
        setattr(algo, _ATTACHED, inspector)
        connection.on_close.append(lambda: delattr(algo, _ATTACHED))
    return inspector


def attached_to(algo: Any) -> Inspector | None:
    return vars(algo).get(_ATTACHED)
