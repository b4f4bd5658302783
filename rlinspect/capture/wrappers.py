"""The wrappers that `record` returns. They pass each call and its answer on unchanged."""

from __future__ import annotations

from typing import Any, ClassVar

import gymnasium as gym

from ..interrupts import uninterrupted
from .env_group import EnvGroup
from .env_recorder import EnvRecorder
from .options import Options
from .single_env import SingleEnvRecorder
from .vector_env import VectorEnvRecorder

_HALF_CALLS = "step_async", "step_wait", "reset_async", "reset_wait", "async_reset"


class Recorded:
    """What the wrappers of all kinds of env share. It comes before the library's wrapper class.

    Unlike Gymnasium's wrappers it stands for the env, so code that worked on the env works on it.
    """

    env: Any
    recorder_class: ClassVar[type[EnvRecorder[Any]]]

    def __init__(self, env: Any, inspector: Any, group: EnvGroup, options: Options) -> None:
        super().__init__(env)  # type: ignore[call-arg]
        self.inspector = inspector
        self._recorder = self.recorder_class(env, group, options)

    def __getattr__(self, name: str) -> Any:
        if name in _HALF_CALLS:
            raise AttributeError(
                f"A recorded env has no {name}(), since it would pass the recording by. Call "
                "step() and reset(), which wait for the envs."
            )
        return getattr(self.env, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if not self._keeps(name):
            setattr(self.env, name, value)
            return
        # Any wrapper steps whatever its `env` is, and some code puts a wrapper in that way.
        if name == "env" and "_recorder" in vars(self) and value is not self.env:
            self._record_instead(value)
        super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        if self._keeps(name):
            super().__delattr__(name)
        else:
            delattr(self.env, name)

    def _keeps(self, name: str) -> bool:
        """A method's replacement stays here, since it may call the wrapper's own."""
        own = vars(self)
        return "_recorder" not in own or name in own or callable(getattr(type(self), name, None))

    def _record_instead(self, env: Any) -> None:
        group, options = self._recorder.group, self._recorder.options
        if group.closed:
            return
        with uninterrupted():
            self._recorder.leave()
            try:
                self._recorder = self.recorder_class(env, group, options)
            except Exception:
                self._recorder = self.recorder_class(self.env, group, options)
                raise

    def reset(self, *args: Any, **kwargs: Any) -> Any:
        if self._recorder.group.closed:
            self._recorder.group.tell_if_forked()
            return self.env.reset(*args, **kwargs)
        return self._recorder.reset(args, kwargs)

    def step(self, *args: Any, **kwargs: Any) -> Any:
        if self._recorder.group.closed:
            self._recorder.group.tell_if_forked()
            return self.env.step(*args, **kwargs)
        return self._recorder.step(args, kwargs)

    def render(self, *args: Any, **kwargs: Any) -> Any:
        return self.env.render(*args, **kwargs)

    def close(self, *args: Any, **kwargs: Any) -> Any:
        self._recorder.end()
        return self.env.close(*args, **kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        # A copy, such as one that a planner steps ahead, is of the env alone.
        self._recorder.note_copy()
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
