"""`attach`."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Callable
from typing import Any

from .disk.folder import claimed
from .inspector import Inspector
from .interrupts import uninterrupted
from .options import UNSET, checked_options, of_capture, with_defaults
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
    path: str | os.PathLike[str] | None = UNSET["path"],
    disk: int | str = UNSET["disk"],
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
        path: A folder, or a URI that pyarrow.fs takes, to write the recording to as it grows.
        disk: The most that the folder may take. Past it, old episodes are thinned.

    Returns:
        The inspector. In a notebook it shows as the dashboard.

    Raises:
        ArgumentError: `algo` is no built Algorithm, or an option is not understood.
        UnsupportedError: The env cannot give the state or the frames that were asked for.

    Examples:
        >>> ins = rlinspect.attach(algo, memory="200MB", state=lambda env: env.state)
        >>> algo.train()
        >>> ins.episodes.best(5).to_dataframe()
    """
    options = checked_options(
        "attach",
        memory=memory,
        state=state,
        render=render,
        sample_rate=sample_rate,
        path=path,
        disk=disk,
        **unknown,
    )
    require_algorithm(algo)
    folder = claimed(options.get("path"))

    # Imported here, so that importing rlinspect loads neither Ray nor torch.
    from .rllib.connection import Connection

    inspector = attached_to(algo)
    if inspector is not None:
        connection = inspector._live("attach")
        if changes := of_capture(options):
            connection.set_options(dataclasses.replace(connection.options, **changes))
    else:
        first = with_defaults(options)
        with uninterrupted():
            connection = Connection(algo, Store(first.memory), first)
            inspector = Inspector(connection.store, title=connection.title)
            inspector._workspace.attach(connection)
            setattr(algo, _ATTACHED, inspector)
            connection.on_close.append(lambda: delattr(algo, _ATTACHED))
    inspector._workspace.set_writing(options, folder)
    return inspector


def attached_to(algo: Any) -> Inspector | None:
    return vars(algo).get(_ATTACHED)
