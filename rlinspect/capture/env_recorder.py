"""The recorder behind a wrapper that `record` returns."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from ..errors import UnsupportedError
from ..model.events import Dropped, RunSettings
from ..model.outbox import Events
from .arguments import by_name, first_keyword
from .copies import independent_copy
from .crashes import who_raised
from .env_group import EnvGroup
from .misfits import reset_misfit, step_misfit
from .options import Options
from .probe import probe_obstacle
from .recorder import AnyLog, Recorder, Settings
from .spaces import described
from .sub_envs import SubEnvs, has_sub_envs

_PHASE = "train"


class EnvRecorder(Recorder[AnyLog]):
    """Its subclasses say how one kind of env starts, steps and ends episodes."""

    def __init__(self, env: Any, group: EnvGroup, options: Options) -> None:
        self._env, self.group = env, group
        self._vector = self._as_vector()
        self._require(options)
        self._envs = SubEnvs(self._vector)
        self._first_index = group.reserve(self._vector.num_envs)
        # A call has reached the env, and its answer has not been logged. If that is still so at
        # the next call, the env raised or was interrupted, and may be in any state.
        self._unanswered = False
        self._news = self._closed = self._was_reset = False
        super().__init__(Settings(f"env {self._first_index}", options, _PHASE, group.iteration))
        env_id = getattr(getattr(env.unwrapped, "spec", None), "id", None)
        with self._report.guarded("spaces", "The env's spaces could not be read for the checks."):
            self._outbox.take(RunSettings({"spaces": described(self._spaces()), "env_id": env_id}))
        group.add(self)

    @property
    def options(self) -> Options:
        return self._settings.options

    @property
    def is_closed(self) -> bool:
        return self._closed

    def twin(self, env_index: int) -> Any:
        if not 0 <= (index := env_index - self._first_index) < self._vector.num_envs:
            return None
        if not hasattr(self._vector, "envs"):
            return self._vector.env_fns[index]() if has_sub_envs(self._vector) else None
        if (twin := independent_copy(env := self._vector.envs[index])) is not None:
            return twin
        spec = getattr(env, "spec", None)
        # Gymnasium cannot make a wrapper again that has not kept its arguments.
        if spec is None or any(each.kwargs is None for each in spec.additional_wrappers):
            return None
        return spec.make()

    def set_options(self, options: Options) -> None:
        self._require(options)
        self.configure(replace(self._settings, options=options))

    def reset(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        self._was_reset = True
        self._before_call(self._before_reset, by_name(self._env.reset, args, kwargs))
        try:
            answer = self._env.reset(*args, **kwargs)
        except Exception as error:
            self._after_exception(error, None)
            raise
        self._after_call(self._after_reset, answer, reset_misfit)
        self._tell_group()
        return answer

    def step(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        self.group.count_call()
        action = args[0] if args else first_keyword(self._env.step, kwargs)
        self._before_call(self._before_step, action)
        try:
            answer = self._env.step(*args, **kwargs)
        except Exception as error:
            self._after_exception(error, action)
            raise
        if not self._after_call(self._after_step, answer, self._step_misfit):
            self._outbox.take(Dropped(self._vector.num_envs))
        self._tell_group()
        return answer

    def note_copy(self) -> None:
        """A planner copies an env in the middle of an episode. An earlier copy may take its place."""
        if not (self._was_reset or self.group.closed):
            self._report.notice(
                "copy",
                "The env was copied or pickled before its first reset, and a copy is not recorded. "
                "If your library trains on such copies, call record() in the function that makes "
                "each env.",
            )
            self._tell_group()

    def end(self) -> None:
        """The env is being closed, so its running episodes are abandoned.

        Gymnasium closes vector envs from `__del__`, which may run anywhere, so this takes no lock.
        """
        if not self.group.closed:
            self._closed = self._unanswered = self._news = True
            self.group.note_closed(self)

    def leave(self) -> None:
        """Another recorder takes over, so this one's running episodes are abandoned."""
        with self._lock:
            self._guard(self._end_log)
        self.group.remove(self)

    def remove(self) -> Events:
        events = super().remove()
        self._envs.close()
        return events

    @abstractmethod
    def _as_vector(self) -> Any:
        """What `SubEnvs` reaches the single envs through."""

    @abstractmethod
    def _spaces(self) -> Mapping[str, tuple[Any, Any]]: ...

    def _before_reset(self, arguments: Mapping[str, Any]) -> None:
        """Note what the env may take out of the arguments."""

    @abstractmethod
    def _after_reset(self, answer: Any) -> None: ...

    @abstractmethod
    def _before_step(self, action: Any) -> None: ...

    @abstractmethod
    def _after_step(self, answer: Any) -> None: ...

    def _action_of(self, action: Any, index: int) -> Any:  # noqa: ARG002
        """One env's part of what `step` was given."""
        return action

    def _after_exception(self, error: Exception, action: Any) -> None:
        def note() -> None:
            indexes, in_reset = who_raised(self._vector, error)
            reset = in_reset or action is None
            first = self._first_index
            actions = {first + i: None if reset else self._action_of(action, i) for i in indexes}
            self._note_crash(error, actions)

        with self._lock:
            self._guard(note)
        self._tell_group()

    def _skip(self, steps: int) -> None:
        """Count steps that belong to no episode whose start is known."""
        self._outbox.take(Dropped(steps))
        self._report.notice(
            "no-episode",
            "Steps are recorded only from a reset on, so those before the first reset, past an "
            "episode's end, or after a step that raised or was interrupted count in dropped_steps. "
            "Recording resumes with the next episode.",
        )

    def _step_misfit(self, answer: Any) -> str | None:
        return step_misfit(answer, self._vector.num_envs)

    # Neither of these two uses `_guard`. Holding Ctrl-C back costs more than a small env's step.
    def _before_call(self, log: Callable[[Any], None], given: Any) -> None:
        with self._lock:
            try:
                if self._unanswered:
                    self._guard(self._end_log)
                self._news, self._unanswered, self._closed = True, True, False
                log(given)
            except Exception as error:  # noqa: BLE001 - nothing of ours may reach the env's caller
                self._fail(error)
                self._unanswered = False

    def _after_call(
        self, log: Callable[[Any], None], answer: Any, misfit: Callable[[Any], str | None]
    ) -> bool:
        """Whether the answer was logged. If not, `misfit` says what may be wrong with it."""
        logged = True
        with self._lock:
            try:
                self._news, self._unanswered, self._closed = True, True, False
                log(answer)
            except Exception as error:  # noqa: BLE001 - nothing of ours may reach the env's caller
                self._fail(error, misfit(answer))
                logged = False
            self._unanswered = False
        return logged

    def _tell_group(self) -> None:
        # A fault must not wait for the next read.
        used = 1 if self._outbox else self._copier.nbytes / max(self._max_log_bytes, 1)
        self.group.note(self, used)

    def _require(self, options: Options) -> None:
        if obstacle := probe_obstacle(self._vector, options, _PHASE):
            raise UnsupportedError(obstacle)

    def _has_news(self) -> bool:
        return self._news

    def _cut(self, last: bool = False) -> None:
        if self._settings.iteration != self.group.iteration:
            self._settings = replace(self._settings, iteration=self.group.iteration)
        # A closed env's last reset is looked at too, before its episode is given up.
        if self._news and (self._closed or not self._unanswered):
            super()._cut()
            self._note_non_finite_starts()
            self._news = False
        super()._cut(last or self._closed)
        self._news = False
