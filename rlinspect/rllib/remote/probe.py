"""Reads the envs' hidden state and frames after each reset and step."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...store.columns import Path
from ...store.packet import FRAME, STATE
from ...store.values import Copier, Row
from .report import Report
from .rewards import RewardFunction
from .sub_envs import SubEnvs, has_sub_envs, vector_of
from .wire import Failure


@dataclass(frozen=True)
class Options:
    """What the user gave to `attach`."""

    memory: int
    state: Callable[[Any], Any] | None = None
    render: bool | int | str = False
    sample_rate: float = 1.0
    # Set while a batch column or a reward function needs the env's own infos.
    true_infos: bool = False
    # The reward function, if it is for the runners to apply.
    reward: RewardFunction | None = None

    def renders(self, phase: str) -> bool:
        return phase == "eval" if self.render == "eval" else bool(self.render)


def _env_functions() -> tuple[Callable[[Any], Any], Callable[[Any], str | None]]:  # noqa: C901
    # Closures, so that they are pickled by value on their way to a subprocess.
    def artist(env: Any) -> Any:
        # RLlib's PettingZoo wrappers call render() with an argument that it no longer takes.
        if any(kind.__module__.endswith(".pettingzoo_env") for kind in type(env).__mro__):
            return (env.par_env if hasattr(env, "par_env") else env.env).unwrapped
        return env

    def draw(env: Any) -> Any:
        env = artist(env)
        mode = getattr(env, "render_mode", None)
        switch = mode != "rgb_array" and "rgb_array" in env.metadata.get("render_modes", ())
        had_own = "render_mode" in vars(env)
        if switch:
            env.render_mode = "rgb_array"
        try:
            frame = env.render()
        finally:
            if switch and had_own:
                env.render_mode = mode
            elif switch:
                del env.render_mode
        if not isinstance(frame, np.ndarray) or frame.ndim not in (2, 3):
            raise NotImplementedError(f"render() returned {type(frame).__name__}, not an image")
        return frame

    def why_not(env: Any) -> str | None:
        env = artist(env)
        modes = list(env.metadata.get("render_modes", ()))
        if "rgb_array" in [*modes, getattr(env, "render_mode", None)]:
            return None
        if modes:
            return f"{type(env).__name__} has the render modes {modes}, and no 'rgb_array'"
        try:
            draw(env)
        except NotImplementedError:
            return f"{type(env).__name__} has no render() that returns an image"
        except Exception:  # noqa: BLE001 - it may only need a reset first
            return None
        return None

    return draw, why_not


_draw, _why_not_drawable = _env_functions()


def objection(runner: Any, options: Options, phase: str) -> str | None:
    """Why this runner's envs cannot give what `options` asks for, if they cannot."""
    if runner.env is None or not (options.state or options.renders(phase)):
        return None
    if not has_sub_envs(vector_of(runner)):
        return (
            "state= and render= need single envs, and a vector_entry_point env has none. Leave "
            "them out, or use gym_env_vectorize_mode='sync'."
        )
    if not options.renders(phase):
        return None
    envs = SubEnvs(vector_of(runner))
    reason = envs.call(_why_not_drawable, [i == 0 for i in range(vector_of(runner).num_envs)])[0]
    envs.close()
    return reason and (
        f"render={options.render!r} needs frames, but {reason}. Give the env a render() that "
        "returns an RGB array, or leave render out and record what matters with state=."
    )


class Probe:
    def __init__(self, copier: Copier, report: Report) -> None:
        self.active = False
        self._copier, self._report = copier, report
        self._episodes_seen = 0
        self._filming: dict[int, bool] = {}

    def configure(self, options: Options, phase: str) -> None:
        self._state = options.state
        self._render_every = 0
        if options.renders(phase):
            self._render_every = 1 if isinstance(options.render, str) else int(options.render)
        self.active = bool(self._state or self._render_every)

    def look(
        self,
        envs: SubEnvs,
        starting: Sequence[bool],
        rows: list[Row | None],
        only: Sequence[bool] | None = None,
    ) -> None:
        """Add each env's state and frame to its row. `starting` marks envs that were just reset."""
        if self._state:
            consequence = "The state= function failed, so those steps have no state."
            self._keep(envs.call(self._state, only), STATE, rows, consequence)
        if self._render_every:
            for index in np.flatnonzero(starting).tolist():
                self._filming[index] = self._episodes_seen % self._render_every == 0
                self._episodes_seen += 1
            asked = enumerate(only or [True] * len(rows))
            wanted = [
                on and (self._render_every == 1 or self._filming.get(i, False)) for i, on in asked
            ]
            if any(wanted):
                consequence = "The env's render() failed, so those steps have no frame."
                self._keep(envs.call(_draw, wanted), FRAME, rows, consequence)

    def _keep(
        self, results: list[Any], root: Path, rows: list[Row | None], consequence: str
    ) -> None:
        for index, result in enumerate(results):
            if isinstance(result, Failure):
                self._report.error(str(root[0]), consequence, result)
            elif result is not None:
                rows[index] = self._copier.copy(result, root, rows[index] or {})
