"""Gets a frame from an env, whatever render mode it was made with."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from .sub_envs import simulator_of


def _env_functions() -> tuple[Callable[[Any], Any], Callable[[Any], str | None]]:
    # Closures, so that they are pickled by value on their way to a subprocess.
    def draw(env: Any) -> Any:
        # RLlib's PettingZoo wrappers call render() with an argument that it no longer takes.
        env = simulator_of(env)
        mode = getattr(env, "render_mode", None)
        switch = mode != "rgb_array" and "rgb_array" in env.metadata.get("render_modes", ())
        had_own = "render_mode" in vars(env)
        if switch:
            env.render_mode = "rgb_array"
        # pygame's first frame starts SDL, which complains of each sound card and screen that it lacks.
        screenless = sys.platform == "linux" and not any(
            map(os.getenv, ("DISPLAY", "WAYLAND_DISPLAY"))
        )
        drivers = {"SDL_AUDIODRIVER", *["SDL_VIDEODRIVER"] * screenless}
        unset = [name for name in drivers if name not in os.environ]
        os.environ.update(dict.fromkeys(unset, "dummy"))
        try:
            frame = env.render()
        finally:
            for name in unset:
                os.environ.pop(name, None)
            if switch and had_own:
                env.render_mode = mode
            elif switch:
                del env.render_mode
        if not isinstance(frame, np.ndarray) or frame.ndim not in (2, 3):
            raise NotImplementedError(f"render() returned {type(frame).__name__}, not an image")
        return frame

    def why_not(env: Any) -> str | None:
        env = simulator_of(env)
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


draw, why_not_drawable = _env_functions()
