"""What it takes to reset a fresh env as a recorded one was: its seed, options and generator."""

from __future__ import annotations

import struct
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from ..model.copier import Copier
from ..model.packet import RESET_GENERATOR, RESET_OPTIONS, RESET_SEED
from ..model.report import Report
from ..model.rows import Row
from .patches import Patches
from .sub_envs import SubEnvs, simulator_of

# The state of the env's generator or None, the seed, and the options.
BeforeReset = tuple[Any, Any, Any]
# The key under which a subprocess sends one with a reset's info. No user's code sees it.
FROM_SUBPROCESS = "_rlinspect_reset"
# The state of a PCG64, which is the generator that Gymnasium makes.
_PACKED = struct.Struct("<16s16s?I")


def _env_functions() -> tuple[Callable[..., Any], ...]:
    # Closures, so that they are pickled by value on their way to a subprocess.
    def noted(simulator: Any, arguments: Mapping[str, Any]) -> BeforeReset:
        # Gymnasium makes the generator when it is first asked for, just as the reset would.
        generator = getattr(simulator, "np_random", None)
        state = getattr(getattr(generator, "bit_generator", None), "state", None)
        return state, arguments.get("seed"), arguments.get("options")

    def before(env: Any, arguments: Mapping[str, Any]) -> BeforeReset:
        return noted(simulator_of(env.unwrapped), arguments)

    def hook(env: Any) -> None:
        original = env.reset

        def reset(**arguments: Any) -> Any:
            earlier = before(env, arguments)
            shown, info = original(**arguments)
            return shown, {**info, FROM_SUBPROCESS: earlier}

        env.reset = reset

    def unhook(env: Any) -> None:
        vars(env).pop("reset", None)

    return noted, before, hook, unhook


_noted, before_reset, _hook, _unhook = _env_functions()


def reset_row(copier: Copier, noted: BeforeReset, row: Row) -> Row:
    """Add what was noted to `row`, and return the row."""
    state, seed, options = noted
    if state is not None and state["bit_generator"] == "PCG64":
        words = state["state"]
        position, step = words["state"].to_bytes(16, "little"), words["inc"].to_bytes(16, "little")
        packed = _PACKED.pack(position, step, state["has_uint32"], state["uinteger"])
        row[RESET_GENERATOR] = np.frombuffer(packed, np.uint8)
    if seed is not None:
        copier.copy(seed, RESET_SEED, row)
    return copier.copy(options, RESET_OPTIONS, row) if options else row


def reset_as_recorded(env: Any, recorded: Mapping[str, Any]) -> Any:
    """`recorded` is what a first row has under RESET. Returns what the env's `reset` does."""
    if (packed := recorded.get("generator")) is not None:
        state, inc, has_uint32, uinteger = _PACKED.unpack(packed.tobytes())
        bits = np.random.PCG64()
        bits.state = {
            "bit_generator": "PCG64",
            "state": {
                "state": int.from_bytes(state, "little"),
                "inc": int.from_bytes(inc, "little"),
            },
            "has_uint32": int(has_uint32),
            "uinteger": uinteger,
        }
        set_generator(env, bits)
    return env.reset(seed=recorded.get("seed"), options=recorded.get("options"))


def set_generator(env: Any, bits: np.random.PCG64) -> None:
    """In place where it can be, since parts of the env may hold the generator too."""
    simulator = simulator_of(env.unwrapped)
    own = getattr(getattr(simulator, "np_random", None), "bit_generator", None)
    if isinstance(own, np.random.PCG64):
        own.state = bits.state
    elif own is None:
        simulator.np_random = np.random.Generator(bits)


def hear_resets(
    vector: Any, patches: Patches, note: Callable[[int, BeforeReset], None], report: Report
) -> None:
    """Tell `note` just before each single env's reset. A subprocess tells it through the info."""
    guard = report.guarded("resets", "A reset could not be noted, so its episode has no branches.")

    def around(
        index: int, simulator: Any, reset: Callable[..., Any], *args: Any, **kwargs: Any
    ) -> Any:
        # Entering the guard at each reset would show in the cost of short episodes.
        try:
            note(index, _noted(simulator, kwargs))
        except Exception:
            with guard:
                raise
        return reset(*args, **kwargs)

    def in_subprocesses(function: Callable[[Any], None]) -> None:
        with guard:
            # Gymnasium closes the pipe to a subprocess that raised.
            if not vector.closed and all(vector.parent_pipes):
                envs = SubEnvs(vector)
                envs.call_wrapped(function)
                envs.close()

    if hasattr(vector, "parent_pipes"):
        in_subprocesses(_hook)
        patches.on_undo.append(partial(in_subprocesses, _unhook))
    for index, env in enumerate(getattr(vector, "envs", ())):
        with guard:
            patches.wrap(env, "reset", partial(around, index, simulator_of(env.unwrapped)))
