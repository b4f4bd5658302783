"""The hooks on a live Algorithm: they label what is sampled, and fetch it into a sink."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from math import isnan
from typing import Any

import ray

from ..capture.options import Options
from ..capture.patches import Patches
from ..interrupts import interruptible, uninterrupted
from ..model.events import IterationEnded, Metrics, ModuleSettings, RunSettings, Sink
from ..model.report import Report
from ..tracebacks import failure_text
from .gap import Gap
from .learners import Learners
from .remote.internals import local_learner
from .remote.overwritten import tell_if_overwritten
from .run_settings import as_json, facts_of, metrics_of, settings_of
from .runners import Runners

# Within a long iteration, steps are fetched this often.
_POLL_SECONDS = 2.0
# And this often among the many short iterations of a loop of one's own.
_BRIEF_POLL_SECONDS = 3.0
# The end of a train step waits this long for a busy runner, and a read waits for the rest.
_TRAINING_PATIENCE = 2.0
_READING_PATIENCE = 60.0


class AlgorithmTap:
    def __init__(self, algo: Any, sink: Sink, options: Options) -> None:
        self.new_stack: bool = algo.config.enable_env_runner_and_connector_v2
        self.algo, self._sink, self.report = algo, sink, Report(sink)
        # `guarded()` without the hold on Ctrl-C, for code that runs at each train step.
        self.guard = self.report.guarded(
            "driver", "rlinspect failed, and the recording may lack data."
        )
        # The iteration under way, or the last one finished.
        self.iteration: int = algo.iteration
        # Held while the algorithm trains or evaluates. Take it to act between two steps.
        self.gap = Gap()
        self.closed = False
        # The traceback of the exception that the last train step ended with.
        self.failure = ""
        self._metrics: dict[str, float] = {}
        self._catching_up = threading.RLock()
        # Called, newest first, when the tap closes.
        self.on_close: list[Callable[[], None]] = []
        self.in_iteration = False
        # Runners and learners hold something that they have not been asked for.
        self._behind = False
        self._last_poll = 0.0
        self._parts = _hooked_parts(algo)
        groups = {"train": algo.env_runner_group, "eval": algo.eval_env_runner_group}
        self._runners = {
            role: Runners(group, role, sink, self.report)
            for role, group in groups.items()
            if group is not None
        }
        self._obstacles: dict[str, str] = {}
        for role, runners in list(self._runners.items()):
            if obstacle := runners.obstacle():
                self.report.notice(f"unrecorded:{role}", obstacle)
                del self._runners[role]
                self._obstacles[role] = obstacle
        self._hooks: list[Patches] = []
        self.patches = self.new_patches()
        self.learners = Learners(algo, sink, self.report)
        try:
            self._hook(options)
        except BaseException:
            self.close(patience=0)
            raise

    @property
    def title(self) -> str:
        env = self.algo.config.env
        name = env if isinstance(env, str) else getattr(env, "__name__", None)
        return type(self.algo).__name__ + (f" on {name}" if name else "")

    @property
    def is_inside_iteration(self) -> bool:
        """Whether the caller is, as a callback is. Another thread would wait for the gap."""
        return self.in_iteration and self.gap._is_owned()

    def config_values(self) -> dict[str, Any] | None:
        with self.guard:
            return as_json(self.algo.config.to_dict())
        return None

    def new_patches(self) -> Patches:
        """For hooks that their owner undoes. The user is told if one of them is overwritten."""
        self._hooks.append(patches := Patches())
        return patches

    def on_close_if_actors_live(self, action: Callable[[], None]) -> None:
        """For an action that may call the actors. After `ray.shutdown()` it would start a new Ray."""

        def act() -> None:
            if not any(group.mailbox.has_ended for group in self._groups):
                action()

        self.on_close.append(act)

    def _hook(self, options: Options) -> None:
        algo = self.algo
        self.set_options(options)
        with self.guarded():
            self._sink.take(RunSettings(facts_of(algo, self._runners)))
        self.patches.wrap(algo, "step", self._around_step)
        self.patches.wrap(algo, "log_result", self._around_logging)
        self.patches.wrap(algo, "training_step", self._around_training_step)
        self.patches.wrap(algo, "evaluate", self._around_evaluate)
        self.patches.wrap(algo, "restore_env_runners", self._around_restore)
        # Older versions of Ray close the result logger in stop(), before they clean up.
        for ending in ("stop", "cleanup"):
            self.patches.wrap(algo, ending, self._around_cleanup)
        for group in self._groups:
            group.mailbox.watch_calls(self.patches, self._on_remote_call)

    def set_options(self, options: Options) -> None:
        with self.gap, uninterrupted():
            for role, runners in self._runners.items():
                evaluates_too = options.render == "eval" and "eval" not in self._runners
                runners.check(options, "eval" if evaluates_too else role)
            self._adopt(options)
            self._label_all(prompt=True)
            self._collect(_READING_PATIENCE)

    def catch_up(self, patience: float = _READING_PATIENCE) -> None:
        """Wait for steps still on their way, unless another thread is training."""

        def collect() -> None:
            if not (self.closed or self.in_iteration):
                with self.guarded():
                    if self._behind:
                        self._label_all(prompt=True)
                    else:
                        self._fetch_news()
                    self._collect(patience)

        # A read must not mistake the dashboard's catching up for training.
        with self._catching_up:
            self.gap.run_if_free(collect)

    def catch_up_if_behind(self) -> None:
        """For a thread that must not wait, and that may outlive Ray, which a call would restart."""
        if ray.is_initialized() and self._catching_up.acquire(blocking=False):
            try:
                awaited = any(runners.is_awaited for runners in self._runners.values())
                if self._behind or awaited or any(group.has_news for group in self._groups):
                    self.catch_up(patience=0)
            finally:
                self._catching_up.release()

    @contextmanager
    def iterating(self, iteration: int, *, brief: bool = False) -> Iterator[None]:
        """Label all that is sampled inside with `iteration`, and have it stored by the end.

        A `brief` one that closely follows another only labels, and leaves its data to a later one,
        or to the next read. Enter it between `uninterrupted()` and `interruptible()`.
        """
        with self.gap:
            self.iteration, self.in_iteration = iteration, True
            with self.guarded():
                if brief:
                    for group in self._groups:
                        group.relabel(iteration)
                else:
                    self._label_all(prompt=False)
            try:
                yield
            finally:
                self.in_iteration, self.gap.helper = False, None
                with self.guarded():
                    self._behind = (
                        brief and time.monotonic() < self._last_poll + _BRIEF_POLL_SECONDS
                    )
                    if not (self.closed or self._behind):
                        self._label_all(prompt=True)
                        self._collect(_TRAINING_PATIENCE)
                    self._end_iteration()

    @contextmanager
    def guarded(self) -> Iterator[None]:
        """Keeps a fault of ours out of the user's training, and Ctrl-C out of our changes."""
        with uninterrupted(), self.guard:
            yield

    def close(self, patience: float = _READING_PATIENCE) -> None:
        # The stack runs all of its callbacks, last one first, also if Ctrl-C ends a wait in one.
        with self.gap, uninterrupted(), ExitStack() as steps:
            if self.closed:
                return
            self.closed = True
            with self.guard:
                tell_if_overwritten(self.report, self._hooks)
            self.patches.undo()
            steps.callback(self._sink.take, IterationEnded(self.iteration))
            while self.on_close:
                steps.callback(self.guarded()(self.on_close.pop(0)))
            for group in reversed(self._groups):
                steps.callback(self.guarded()(group.close), patience)

    @property
    def _groups(self) -> list[Runners | Learners]:
        return [*self._runners.values(), self.learners]

    def _adopt(self, options: Options) -> None:
        self.options = options

    def _on_remote_call(self) -> None:
        """RLlib has called its runners or learners, in an iteration or for the user's own code."""

    def _end_iteration(self) -> None:
        self._sink.take(IterationEnded(self.iteration))

    def _label_all(self, *, prompt: bool) -> None:
        self._last_poll, self._behind = time.monotonic(), False
        for role, runners in self._runners.items():
            runners.configure(self.options, role, self.iteration, prompt=prompt)
        self.learners.fetch(self.iteration, self.options.memory)

    def _fetch_news(self) -> None:
        """The user's own code may sample and update outside any iteration."""
        for runners in self._runners.values():
            if runners.has_news:
                runners.fetch()
        if self.learners.has_news:
            self.learners.fetch(self.iteration, self.options.memory)

    def _collect(self, timeout: float) -> None:
        with self.guarded():
            self._sink.take(ModuleSettings(settings_of(self.algo)))
            self._warn_of_replaced_parts()
            tell_if_overwritten(self.report, self._hooks)
        for group in self._groups:
            group.collect(timeout)

    def _warn_of_replaced_parts(self) -> None:
        parts = _hooked_parts(self.algo)
        if names := [name for name, part in parts.items() if part is not self._parts[name]]:
            self.report.notice(
                f"replaced:{names}",
                f"The algorithm has a new {' and a new '.join(names)}, as after algo.setup(). What "
                "is new is not recorded, and may lack your batch columns and reward function. Call "
                "ins.detach(), then rlinspect.attach(algo), to work on it.",
            )

    def _around_step(self, step: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        with uninterrupted(), self.iterating(self.algo.iteration + 1):
            try:
                with interruptible():
                    result = step(*args, **kwargs)
            except Exception as error:
                self.failure = failure_text(error)
                raise
            with self.guard:
                self.failure, self._metrics = "", metrics_of(result)
                self._sink.take(Metrics(self.iteration, self._metrics))
            return result

    def _around_logging(
        self, log: Callable[..., Any], /, result: Any, *args: Any, **kwargs: Any
    ) -> Any:
        """By its end, the result also has the timings and what the user's callbacks put in."""
        logged = log(result, *args, **kwargs)
        with self.guarded():
            found = metrics_of({key: value for key, value in result.items() if key != "config"})
            more = {n: v for n, v in found.items() if v != self._metrics.get(n) and not isnan(v)}
            self._sink.take(Metrics(self.iteration, more))
            # This hook runs also if the one on `step` was passed by.
            tell_if_overwritten(self.report, self._hooks)
        return logged

    def _around_training_step(self, step: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if not self.in_iteration:
            with uninterrupted(), self.iterating(self.algo.iteration, brief=True), interruptible():
                return step(*args, **kwargs)
        if not self.gap._is_owned():
            self.gap.helper = threading.current_thread()
        if time.monotonic() - self._last_poll > _POLL_SECONDS and "train" in self._runners:
            self._last_poll = time.monotonic()
            with self.guarded():
                self._runners["train"].collect(0)
                self._runners["train"].fetch(only_idle=True)
        return step(*args, **kwargs)

    def _around_evaluate(self, evaluate: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if not self.in_iteration:
            with uninterrupted(), self.iterating(self.algo.iteration), interruptible():
                return self._around_evaluate(evaluate, *args, **kwargs)
        training = self._runners.get("train")
        if training is None or self.algo.config.evaluation_parallel_to_training:
            return evaluate(*args, **kwargs)
        with self.guarded():
            # This stores the iteration's training episodes ahead of its evaluation. Without
            # evaluation runners, RLlib evaluates on the training runner.
            phase = "train" if "eval" in self._runners else "eval"
            training.configure(self.options, phase, self.iteration, prompt=False)
            training.collect(_TRAINING_PATIENCE)
        try:
            return evaluate(*args, **kwargs)
        finally:
            with self.guarded():
                training.configure(self.options, "train", self.iteration, prompt=False)

    def _around_restore(
        self, restore: Callable[..., Any], /, env_runner_group: Any, *args: Any, **kwargs: Any
    ) -> Any:
        restored = restore(env_runner_group, *args, **kwargs)
        if restored:
            with self.guarded():
                role = "train" if env_runner_group is self.algo.env_runner_group else "eval"
                self._runners[role].fetch()
        return restored

    def _around_cleanup(self, cleanup: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        self.close()
        return cleanup(*args, **kwargs)


def _hooked_parts(algo: Any) -> dict[str, Any]:
    return {
        "env_runner_group": algo.env_runner_group,
        "eval_env_runner_group": algo.eval_env_runner_group,
        "learner": local_learner(algo) or algo.learner_group,
    }
