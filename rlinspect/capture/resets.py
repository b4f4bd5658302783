"""What it takes to reset a fresh env as a recorded one was: its seed, options and generator."""

from __future__ import annotations

import struct
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from functools import partial
from operator import is_not
from typing import Any

import numpy as np
from gymnasium.vector import SyncVectorEnv

from ..interrupts import interruptible, uninterrupted
from ..model.copier import Copier
from ..model.packet import RESET_GENERATOR, RESET_OPTIONS, RESET_SEED
from ..model.report import Report
from ..model.rows import Row
from .arguments import SEED_AND_OPTIONS, reset_defaults
from .patches import Patches, first_call
from .sub_envs import SubEnvs, autoreset_mode, simulator_of

# The state of the env's generator or None, the seed, and the options.
BeforeReset = tuple[Any, Any, Any]
Note = Callable[[int, BeforeReset], None]
# The key under which a subprocess sends one with a reset's info. No user's code sees it.
FROM_SUBPROCESS = "_rlinspect_reset"
# The state of a PCG64, which is the generator that Gymnasium makes.
_PACKED = struct.Struct("<16s16s?I")
# Noting a step's resets together costs half of what it does between the envs' own steps, but takes
# a hook at every step. So it is done only from this many envs on.
_MANY_ENVS = 32


def _env_functions() -> tuple[Callable[..., Any], ...]:
    # Closures, so that they are pickled by value on their way to a subprocess.
    def bit_generator(simulator: Any) -> Any:
        # Gymnasium makes the generator when it is first asked for, just as the reset would.
        return getattr(getattr(simulator, "np_random", None), "bit_generator", None)

    def noted(simulator: Any, arguments: Mapping[str, Any]) -> BeforeReset:
        state = getattr(bit_generator(simulator), "state", None)
        return state, arguments.get("seed"), arguments.get("options")

    def before(env: Any, arguments: Mapping[str, Any]) -> BeforeReset:
        return noted(simulator_of(env.unwrapped), arguments)

    def hook(env: Any) -> None:
        original = env.reset

        def reset(*args: Any, **kwargs: Any) -> Any:
            earlier = before(env, kwargs)
            shown, info = original(*args, **kwargs)
            return shown, {**info, FROM_SUBPROCESS: earlier}

        env.reset = reset

    def unhook(env: Any) -> None:
        vars(env).pop("reset", None)

    return bit_generator, noted, before, hook, unhook


_bit_generator, _noted, before_reset, _hook, _unhook = _env_functions()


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
    # Not every env takes both.
    wanted = recorded.keys() | reset_defaults(env).keys()
    usual = {name: recorded.get(name) for name in SEED_AND_OPTIONS if name in wanted}
    return env.reset(**usual, **recorded.get("arguments", {}))


def set_generator(env: Any, bits: np.random.PCG64) -> None:
    """In place where it can be, since parts of the env may hold the generator too."""
    simulator = simulator_of(env.unwrapped)
    own = _bit_generator(simulator)
    if isinstance(own, np.random.PCG64):
        own.state = bits.state
    elif own is None:
        simulator.np_random = np.random.Generator(bits)


def guarding_resets(report: Report) -> AbstractContextManager[None]:
    return report.guarded("resets", "A reset could not be noted, so its episode has no branches.")


def hear_resets(vector: Any, patches: Patches, note: Note, report: Report) -> Callable[[], None]:
    """Tell `note` before each single env's reset. A subprocess tells it through the info.

    Call the result before each reset and step, since the user may replace a single env.
    """
    guard = guarding_resets(report)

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
    elif hasattr(vector, "envs"):
        with guard:
            resets = _LocalResets(vector, patches, note, guard)
            resets.hook()
            return resets.follow_envs
    return lambda: None


class _LocalResets:
    """The resets of a vector env's single envs, where those are in this process."""

    def __init__(
        self, vector: Any, patches: Patches, note: Note, guard: AbstractContextManager[None]
    ) -> None:
        self._vector, self._patches, self._note, self._guard = vector, patches, note, guard
        self._independent, self._each_hooked = True, False
        self._env_patches = Patches()
        patches.on_undo.append(self._env_patches.undo)
        self._look_at_envs()

    def hook(self) -> None:
        vector = self._vector
        foreseeable = type(vector) is SyncVectorEnv and autoreset_mode(vector) == "NextStep"
        if foreseeable and len(getattr(vector, "_autoreset_envs", ())) >= _MANY_ENVS:
            self._compare_generators()
            self._patches.wrap(vector, "reset", self._around_any_call)
            self._patches.wrap(vector, "step", self._around_step)
        else:
            self._hook_each_env()

    def follow_envs(self) -> None:
        if not self._each_hooked:
            return
        # With one small env, a call of `_envs_changed` at each step would add 0.2% to sampling.
        for env, hooked in zip(self._vector.envs, self._envs):
            if env is not hooked:
                with self._guard:
                    self._hook_each_env()
                return

    def _envs_changed(self) -> bool:
        return any(map(is_not, self._vector.envs, self._envs))

    def _hook_each_env(self) -> None:
        with uninterrupted():
            self._each_hooked = True
            self._env_patches.undo()
            self._look_at_envs()
            for index, env in enumerate(self._envs):
                self._env_patches.wrap(env, "reset", partial(self._around_env_reset, index))

    def _look_at_envs(self) -> None:
        self._envs = list(self._vector.envs)
        self._simulators = [simulator_of(env.unwrapped) for env in self._envs]

    def _compare_generators(self) -> None:
        generators = {id(_bit_generator(simulator)) for simulator in self._simulators}
        self._independent = len(generators) == len(self._simulators)

    def _around_env_reset(
        self, index: int, reset: Callable[..., Any], *args: Any, **kwargs: Any
    ) -> Any:
        with self._guard:
            self._note(index, _noted(self._simulators[index], kwargs))
        return reset(*args, **kwargs)

    def _around_step(self, step: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """If no env draws from another's generator, a step's resets can be noted ahead of it."""
        if not self._independent or self._envs_changed():
            return self._around_any_call(step, *args, **kwargs)
        with self._guard:
            for index in self._vector._autoreset_envs.nonzero()[0].tolist():
                self._note(index, _noted(self._simulators[index], {}))
        return step(*args, **kwargs)

    def _around_any_call(self, call: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """Once the envs are seen to share a generator, each keeps a hook of its own."""
        if not self._each_hooked:
            with self._guard:
                if self._envs_changed():
                    self._look_at_envs()
                if not self._independent:
                    self._hook_each_env()
        if self._each_hooked:
            return call(*args, **kwargs)
        try:
            hooked = first_call(self._envs, "reset", self._around_env_reset)
            with uninterrupted(), hooked, interruptible():
                return call(*args, **kwargs)
        finally:
            with self._guard:
                self._compare_generators()
