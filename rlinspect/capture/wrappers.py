"""The wrappers that `record` returns. They pass each call and its answer on unchanged."""

from __future__ import annotations

from typing import Any, ClassVar

import gymnasium as gym

from .env_group import EnvGroup
from .env_recorder import EnvRecorder
from .options import Options
from .single_env import SingleEnvRecorder
from .vector_env import VectorEnvRecorder


class Recorded:
    """What the wrappers of all kinds of env share. It comes before the library's wrapper class."""

    env: Any
    recorder_class: ClassVar[type[EnvRecorder[Any]]]

    def __init__(self, env: Any, inspector: Any, group: EnvGroup, options: Options) -> None:
        super().__init__(env)  # type: ignore[call-arg]
        self.inspector = inspector
        self._recorder = self.recorder_class(env, group, options)

    def reset(self, seed: Any = None, options: Any = None, **more: Any) -> Any:
        return self._recorder.reset({"seed": seed, "options": options, **more})

    def step(self, action: Any) -> Any:
        return self._recorder.step(action)

    def close(self, **arguments: Any) -> Any:
        self._recorder.end()
        return self.env.close(**arguments)

    def __reduce__(self) -> tuple[Any, ...]:
        # A copy, such as one that a planner steps ahead, is of the env alone.
        return next, (iter([self.env]),)


class RecordedEnv(Recorded, gym.Wrapper):
    """A `gymnasium.Env` whose episodes go to its `inspector`."""

    recorder_class = SingleEnvRecorder

    @property
    def spec(self) -> Any:
        """The env's own, so that `gymnasium.make(spec)` goes on working."""
        return self.env.spec


class RecordedVectorEnv(Recorded, gym.vector.VectorWrapper):
    """A `gymnasium.vector.VectorEnv` whose episodes go to its `inspector`."""

    recorder_class = VectorEnvRecorder

    def __del__(self) -> None:
        """Gymnasium's wrappers would close the env here, though its owner may still be using it."""
