"""Calls on the single envs inside a vector env, in this process or in subprocesses."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import cloudpickle
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from ..tracebacks import Failure

_ANSWERING = "reset", "reset_wait", "step", "step_wait"


def as_vector(envs: Sequence[Any]) -> Any:
    """A stand-in for a vector env, which only lists these single ones."""
    return SimpleNamespace(envs=envs, num_envs=len(envs))


def has_sub_envs(vector: Any) -> bool:
    return hasattr(vector, "envs") or hasattr(vector, "parent_pipes")


def is_bare(env: Any) -> bool:
    """Whether its answers come from one of Gymnasium's own vector envs, and nothing changes them."""
    return any(
        all(getattr(type(env), name, None) is getattr(own, name, None) for name in _ANSWERING)
        for own in (SyncVectorEnv, AsyncVectorEnv)
    )


def autoreset_mode(vector: Any) -> str | None:
    """Gymnasium's "NextStep", "SameStep" or "Disabled". None if the env does not say."""
    # The attribute comes first, since all vector envs of one env class share their metadata.
    mode = getattr(vector, "autoreset_mode", None) or vector.metadata.get("autoreset_mode")
    return getattr(mode, "value", mode)


def _simulator_function() -> Callable[[Any], Any]:
    # A closure, so that it is pickled by value on its way to a subprocess.
    def simulator(env: Any) -> Any:
        """An unwrapped env, or the one inside it if it is RLlib's wrapper for PettingZoo."""
        if any(kind.__module__.endswith(".pettingzoo_env") for kind in type(env).__mro__):
            return (env.par_env if hasattr(env, "par_env") else env.env).unwrapped
        return env

    return simulator


simulator_of = _simulator_function()


class SubEnvs:
    def __init__(self, vector: Any) -> None:
        self._vector = vector
        self._caller = f"_rlinspect_call_{id(self)}"
        self._caller_sent = False

    def call(
        self, function: Callable[[Any], Any], wanted: Sequence[bool] | None = None
    ) -> list[Any]:
        """For each unwrapped env, the function's result or `Failure`; None where not wanted."""
        return self.call_wrapped(lambda env: function(env.unwrapped), wanted)

    def call_wrapped(
        self, function: Callable[[Any], Any], wanted: Sequence[bool] | None = None
    ) -> list[Any]:
        """The same for each env in all of its wrappers."""
        if wanted is None:
            wanted = [True] * self._vector.num_envs
        if hasattr(self._vector, "envs"):
            envs = zip(self._vector.envs, wanted)
            return [_guarded(function, env) if want else None for env, want in envs]
        try:
            pickled = cloudpickle.dumps(function)
        except Exception as error:  # noqa: BLE001 - pickling runs the user's code
            return [Failure.of(error) if want else None for want in wanted]
        if not self._caller_sent:
            self._vector.set_attr(self._caller, _ByValue(_subprocess_caller()))
            self._caller_sent = True
        answers = self._vector.call(self._caller, pickled, list(wanted))
        return [_guarded(cloudpickle.loads, a) if ok else Failure(*a) for ok, a in answers]

    def close(self) -> None:
        if self._caller_sent and not self._vector.closed:
            self._vector.call("__delattr__", self._caller)
        self._caller_sent = False


def _guarded(function: Callable[[Any], Any], argument: Any) -> Any:
    try:
        return function(argument)
    except Exception as error:  # noqa: BLE001 - the user's code
        return Failure.of(error)


class _ByValue:
    """Lets a closure through a pipe that uses the standard pickle."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._pickled = cloudpickle.dumps(function)

    def __reduce__(self) -> tuple[Any, ...]:
        return cloudpickle.loads, (self._pickled,)


def _subprocess_caller() -> Callable[[bytes, list[bool]], tuple[bool, Any]]:
    # A closure that names nothing of this package, which the subprocess cannot import. It never
    # raises, because Gymnasium ends a subprocess on any exception.
    def call(pickled: bytes, wanted: list[bool]) -> tuple[bool, Any]:
        import traceback

        try:
            # Gymnasium passes the env to no callable, so it is read from the worker loop's frame.
            worker = sys._getframe(1).f_locals
            if not wanted[worker["index"]]:
                return True, cloudpickle.dumps(None)
            return True, cloudpickle.dumps(cloudpickle.loads(pickled)(worker["env"]))
        except Exception as error:  # noqa: BLE001 - the user's code
            kind = next(c for c in type(error).__mro__ if c.__module__ == "builtins")
            return False, (
                f"{type(error).__name__}: {error}",
                traceback.format_exc().rstrip(),
                kind,
            )

    return call
