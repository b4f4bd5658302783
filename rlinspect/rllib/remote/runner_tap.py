"""The hook on an EnvRunner of the new API stack.

RLlib's own episodes hold rewritten observations, actions, infos and rewards, so only their ids
and the model's view are taken from them.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from ...capture.crashes import who_raised
from ...capture.recorder import Settings
from ...capture.resets import BeforeReset, hear_resets
from ...capture.sub_envs import SubEnvs, autoreset_mode
from ...capture.vector_batches import of_env
from ...capture.vector_infos import VectorInfos
from ...interrupts import interruptible, uninterrupted
from ...model.events import Dropped
from ...model.outbox import Events
from ...model.packet import Packet
from .env_changes import EnvChanges
from .internals import ongoing_episodes
from .log import RunnerLog
from .multi_agent import MultiAgentLog
from .pipelines import Overheard, Overhearing, Shortcuts
from .runner_envs import users_vector
from .same_step import SameStepLog
from .single_agent import SingleAgentLog
from .tap import Tap
from .true_infos import TrueInfos

_MISREAD = {
    "SameStep": "takes the first step of each later episode for its reset, and does not learn from "
    "it. It also ends an episode with the next one's first observation. The recording has the "
    "env's own steps",
    "Disabled": "never resets it, and takes the step after an episode's end for a reset. So does "
    "the recording",
}


class RunnerTap(Tap[RunnerLog]):
    NEEDS = (
        "make_env",
        "_sample",
        "_callbacks",
        "_env_to_module",
        "_module_to_env",
        "_needs_initial_reset",
        "_weights_seq_no",
    )

    def __init__(self, runner: Any, settings: Settings) -> None:
        self._envs = SubEnvs(runner.env.unwrapped)
        # They hold for a whole sample, in which the log may be replaced.
        self._shortcuts = Shortcuts()
        self._saw_as_shown = True
        super().__init__(runner, settings)
        self._overheard: Any = Overheard(None)
        self._noted_infos: TrueInfos | None = None
        self._between_samples = True
        self._hook_runner()
        self._changes = EnvChanges(runner, self._report)
        self._hook_env()

    def configure(self, settings: Settings) -> None:
        super().configure(settings)
        if self._runner._sample is not self._sample_hook:
            self._guard(self._hook_runner)

    def remove(self) -> Events:
        events = super().remove()
        self._envs.close()
        return events

    def _new_log(self) -> RunnerLog:
        parts = self._runner, self._copier, self._probe, self._envs
        multi_agent = self._runner.config.is_multi_agent
        if not multi_agent and autoreset_mode(self._runner.env.unwrapped) == "SameStep":
            return SameStepLog(*parts, self._report)
        log = MultiAgentLog(*parts) if multi_agent else SingleAgentLog(*parts)
        log.take_shortcuts(self._shortcuts)
        return log

    def _before_sample(self) -> None:
        """The runner's env and pipelines may have been changed since the last sample."""
        self._shortcuts = Shortcuts()
        self._changes.note_sample()
        if self._changes.has_other_env():
            self._follow_env()
        self._forget_infos()
        if not isinstance(self._log, SameStepLog):
            sees_as_shown, by_batch = Shortcuts.of(self._runner)
            # A sample's first observation has passed the pieces of the one before.
            self._shortcuts = Shortcuts(sees_as_shown and self._saw_as_shown, by_batch)
            self._saw_as_shown = sees_as_shown
            self._log.take_shortcuts(self._shortcuts)

    def _after_sample(self) -> None:
        # The hook on `step` takes the module's outputs away, unless it was passed by.
        if self._overheard.outputs is not None or self._changes.has_other_env():
            self._changes.tell_of_replacement()
            self._cut()
            self._hook_env()
        if self._changes.disturbed:
            self._changes.tell_of_disturbance()

    def _episode_id_of(self, env_index: int) -> str:
        return ongoing_episodes(self._runner)[env_index].id_

    def _on_cut(self, packet: Packet) -> None:
        if self._noted_infos:
            self._noted_infos.note(packet, observations=self._settings.options.true_observations)

    def _hook_runner(self) -> None:
        self._patches.undo()
        self._patches.wrap(self._runner, "_sample", self._around_sample)
        self._patches.wrap(self._runner, "make_env", self._around_make_env)
        self._sample_hook = self._runner._sample

    def _hook_env(self) -> None:
        self._vector = self._runner.env.unwrapped
        self._envs = SubEnvs(self._vector)
        self._restart_log()
        self._hook_calls()

    def _follow_env(self) -> None:
        self._cut()
        if self._runner.env.unwrapped is self._vector:
            self._log.note_wrappers()
            self._hook_calls()
        else:
            self._changes.disturbed = True
            self._hook_env()

    def _hook_calls(self) -> None:
        env = self._runner.env
        self._changes.note_layers()
        self._env_patches.undo()
        self._env_patches.wrap(env, "reset", self._around_reset)
        self._env_patches.wrap(env, "step", self._around_step)
        # These turn the infos that the env returned into the form that the log takes.
        self._infos: Callable[[Any], Any] = lambda by_env: by_env
        self._step_infos: Callable[[Any], Any] = self._infos
        self._forget_infos: Callable[[], None] = lambda: None
        if self._runner.config.is_multi_agent:
            self._follow_sub_envs = hear_resets(
                env.unwrapped, self._env_patches, self._note_reset, self._report
            )
        else:
            vector, flat = users_vector(self._runner), isinstance(self._log, SingleAgentLog)
            infos = VectorInfos(vector, self._env_patches, self._copier, self._report, flat=flat)
            self._infos, self._forget_infos = infos.take, infos.forget
            self._step_infos = infos.take_apart if flat else infos.take
            self._follow_sub_envs = infos.follow_envs
            # This is the env that callbacks get. A user's wrapper may have its reasons to reset it.
            if vector is self._vector:
                self._env_patches.wrap(vector, "reset", self._around_inner_reset)
            if misread := _MISREAD.get(mode := autoreset_mode(env.unwrapped) or "NextStep"):
                self._report.notice(
                    "autoreset",
                    f"The vector env's autoreset_mode is {mode}, but RLlib {misread}. Build the "
                    "env with autoreset_mode=AutoresetMode.NEXT_STEP.",
                )

    def _note_reset(self, index: int, noted: BeforeReset) -> None:
        assert isinstance(self._log, MultiAgentLog)
        self._log.note_reset(index, noted)

    def _around_make_env(self, make_env: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        self._guard(self._end_log)
        made = make_env(*args, **kwargs)
        self._guard(self._hook_env)
        return made

    def _around_sample(self, sample: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        with uninterrupted():
            runner = self._runner
            wanted = self._settings.options.true_infos and self._settings.phase == "train"
            self._noted_infos = (self._noted_infos or TrueInfos()) if wanted else None
            self._between_samples = False
            try:
                with self._lock:
                    self._guard(self._before_sample)
                    by_batch = self._shortcuts.by_batch
                    with Overhearing(runner, by_batch=by_batch) as self._overheard, interruptible():
                        episodes = sample(*args, **kwargs)
                    if self._noted_infos and self._guard(self._cut):
                        self._guard(self._noted_infos.write, episodes, ongoing_episodes(runner))
                    self._guard(self._after_sample)
                return episodes
            except BaseException as error:
                self._sample_raised(error)
                self._guard(self._after_exception)
                raise
            finally:
                self._between_samples = True
                if runner._needs_initial_reset:
                    self._guard(self._cut, True)
                self._end_sample()

    def _after_exception(self) -> None:
        self._forget_infos()
        # RLlib may not have replaced an episode that is over, and would then add steps to it.
        if self._log.started and any(e and e.is_done for e in ongoing_episodes(self._runner)):
            self._cut()
            self._restart_log()

    def _env_raised(self, error: Exception, actions: Any) -> None:
        indexes, in_reset = who_raised(self._runner.env.unwrapped, error)
        reset = in_reset or actions is None
        self._note_crash(error, {i: None if reset else of_env(actions, i) for i in indexes})

    def _unrecorded(self, call: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """A call that is not RLlib's has no place in the episodes, which have its ids and `t`."""
        self._changes.disturbed = True
        try:
            return call(*args, **kwargs)
        finally:
            self._forget_infos()

    def _around_inner_reset(self, reset: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        call = reset if self._changes.is_rllibs_reset() else partial(self._unrecorded, reset)
        return call(*args, **kwargs)

    def _around_reset(self, reset: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if not self._changes.is_rllibs_reset():
            return self._unrecorded(reset, *args, **kwargs)
        self._changes.disturbed = False
        self._guard(self._end_log)
        self._forget_infos()
        self._guard(self._follow_sub_envs)
        try:
            result = reset(*args, **kwargs)
        except Exception as error:
            self._guard(self._env_raised, error, None)
            raise
        self._guard(lambda: self._log.begin(result[0], self._infos(result[1])))
        return result

    def _around_step(self, step: Callable[[Any], Any], actions: Any) -> Any:
        if self._between_samples and not self._changes.may_sample_unhooked():
            return self._unrecorded(step, actions)
        # This runs at every step, so it spells out what `_guard` would do.
        log: RunnerLog | None = self._log
        try:
            assert log is not None
            self._follow_sub_envs()
            if self._copier.nbytes > self._max_log_bytes:
                self._spill()
            if not log.started:
                with uninterrupted():
                    log.join()
            log.before_step(actions, self._overheard.outputs)
        except Exception as error:  # noqa: BLE001
            self._fail(error)
            log = None
        self._overheard.outputs = None
        try:
            result = step(actions)
        except Exception as error:
            self._guard(self._env_raised, error, actions)
            raise
        try:
            infos = self._step_infos(result[4])
            if log is not None:
                log.steps += log.after_step(result, infos)
                return result
        except Exception as error:  # noqa: BLE001
            self._fail(error)
        self._outbox.take(Dropped(sum(e.is_reset for e in ongoing_episodes(self._runner))))
        return result
