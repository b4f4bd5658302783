"""What the driver asks of a runner, on either API stack."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from ...capture.recorder import Settings
from ...capture.sub_envs import SubEnvs, has_sub_envs
from ...model.outbox import Events
from ...tracebacks import Failure
from ..old_stack.remote.worker_tap import WorkerTap
from .internals import missing_episodes
from .runner_envs import vector_of
from .runner_tap import RunnerTap
from .tap import MARKER, Tap


def _kind_of_tap(runner: Any) -> type[RunnerTap | WorkerTap]:
    return WorkerTap if hasattr(runner, "policy_map") else RunnerTap


def missing_attributes(runner: Any) -> list[str]:
    """The private parts of RLlib that a tap needs and this runner lacks."""
    if getattr(runner, "env", True) is None:
        return []
    missing = []
    for name in ("env", *_kind_of_tap(runner).NEEDS):
        try:
            operator.attrgetter(name)(runner)
        except AttributeError:
            missing.append(name)
    missing += missing_episodes(runner)
    if not missing and _kind_of_tap(runner) is WorkerTap and not has_sub_envs(vector_of(runner)):
        missing.append("single envs in its own process")
    return missing


def tap_of(runner: Any) -> Tap[Any] | None:
    return getattr(runner, MARKER, None)


def exchange(runner: Any, settings: Settings) -> Events | None:
    """Take what the runner has recorded and give it new settings. None if it had no tap till now."""
    tap = tap_of(runner)
    if tap is None:
        if runner.env is not None:
            _kind_of_tap(runner)(runner, settings)
        return None
    tap.configure(settings)
    return tap.drain()


def remove_tap(runner: Any) -> Events:
    tap = tap_of(runner)
    return tap.remove() if tap else Events()


def call_on_envs(runner: Any, function: Callable[[Any], Any]) -> list[Any | Failure] | None:
    """The function's result for each of the runner's envs, or None if they cannot be reached."""
    if runner.env is None:
        return []
    if not has_sub_envs(vector_of(runner)):
        return None
    envs = SubEnvs(vector_of(runner))
    try:
        return envs.call(function)
    finally:
        envs.close()
