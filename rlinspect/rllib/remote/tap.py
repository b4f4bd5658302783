"""The hook on one EnvRunner. It records at the vector env's boundary and never raises.

RLlib's own episodes hold rewritten observations, actions, infos and rewards, so only their ids
and the model's view are taken from them.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ...store.packet import INFO, Packet
from ...store.values import Copier, Row
from .log import Log
from .multi_agent import MultiAgentLog
from .patches import Patches
from .probe import Options, Probe
from .report import Message, Report
from .single_agent import SingleAgentLog
from .sub_envs import SubEnvs, has_sub_envs
from .true_infos import TrueInfos
from .wire import Failure

_MARKER = "_rlinspect_tap"
_MAX_LOG_BYTES = 8_000_000
# A runner holds this much, or `memory` if that is more, until the driver fetches it.
_MIN_BACKLOG_BYTES = 32_000_000
_NEEDED = (
    "env",
    "make_env",
    "_sample",
    "_module_to_env",
    "_needs_initial_reset",
    "_ongoing_episodes",
    "_weights_seq_no",
)


@dataclass(frozen=True)
class Settings:
    source: str
    options: Options
    phase: str
    iteration: int


@dataclass
class Delivery:
    packets: list[Packet]
    dropped_steps: int
    messages: list[Message]
    # The tap was put in by this very call.
    new_tap: bool = False


class _Overheard:
    """Stands in for the module-to-env pipeline during a sample, to see what it returns."""

    def __init__(self, pipeline: Any) -> None:
        self._pipeline = pipeline
        self.outputs: dict[str, Any] | None = None

    def __call__(self, **kwargs: Any) -> Any:
        outputs = self._pipeline(**kwargs)
        self.outputs = dict(outputs)
        return outputs

    def __getattr__(self, name: str) -> Any:
        return getattr(self._pipeline, name)


class Tap:
    def __init__(self, runner: Any, settings: Settings) -> None:
        # Only a runner in the driver's process has these: where to put a delivery at once, and
        # whether the end of a sample is a moment to do so.
        self.deliver: Callable[[Delivery], None] | None = None
        self.prompt = True
        self._runner, self._settings = runner, settings
        self._report = Report()
        self._copier = Copier(self._report.notice)
        self._probe = Probe(self._copier, self._report)
        self._backlog: deque[tuple[Packet, int]] = deque()
        self._backlog_bytes = self._dropped_steps = 0
        self._overheard: _Overheard | None = None
        self._noted_infos: TrueInfos | None = None
        self._patches, self._env_patches = Patches(), Patches()
        self._log = self._new_log()
        self.configure(settings)
        self._patches.wrap(runner, "_sample", self._around_sample)
        self._patches.wrap(runner, "make_env", self._around_make_env)
        self._hook_env()
        setattr(runner, _MARKER, self)

    def configure(self, settings: Settings) -> None:
        self._guard(self._cut)
        self._settings = settings
        self._max_log_bytes = min(_MAX_LOG_BYTES, settings.options.memory // 4)
        self._probe.configure(settings.options, settings.phase)

    def drain(self) -> Delivery:
        """Hand over everything recorded so far."""
        self._guard(self._cut)
        return self._take()

    def remove(self) -> Delivery:
        delivery = self.drain()
        self._patches.undo()
        self._env_patches.undo()
        delattr(self._runner, _MARKER)
        self._envs.close()
        return delivery

    def _new_log(self) -> Log:
        kind = MultiAgentLog if self._runner.config.is_multi_agent else SingleAgentLog
        self._copier.nbytes = 0
        return kind(self._runner, self._copier, self._look)

    def _look(self, starting: Sequence[bool], rows: list[Row | None]) -> None:
        if self._probe.active:
            self._probe.look(self._envs, starting, rows)

    def _hook_env(self) -> None:
        env = self._runner.env
        self._env_patches.undo()
        self._envs = SubEnvs(env.unwrapped)
        self._infos: list[Row | None] | None = None
        self._copies_infos = not self._runner.config.is_multi_agent
        self._sees_own_infos = self._copies_infos and has_sub_envs(env.unwrapped)
        self._env_patches.wrap(env, "reset", self._around_reset)
        self._env_patches.wrap(env, "step", self._around_step)
        if self._sees_own_infos:
            self._env_patches.wrap(env.unwrapped, "_add_info", self._around_add_info)

    def _guard(self, action: Callable[..., None], *arguments: Any) -> bool:
        try:
            action(*arguments)
        except Exception as error:  # noqa: BLE001 - nothing of ours may reach the runner
            self._report.error(
                f"hook:{type(error).__name__}",
                "rlinspect failed while recording; the steps it lost count in dropped_steps.",
                error,
            )
            self._dropped_steps += self._log.steps
            self._log = self._new_log()
            return False
        return True

    def _around_make_env(self, make_env: Callable[[], None]) -> None:
        self._guard(self._cut, True)
        self._log = self._new_log()
        make_env()
        self._guard(self._hook_env)

    def _around_sample(self, sample: Callable[..., Any], **kwargs: Any) -> Any:
        runner, pipeline = self._runner, self._runner._module_to_env
        runner._module_to_env = self._overheard = _Overheard(pipeline)
        if self._settings.options.true_infos and self._settings.phase == "train":
            self._noted_infos = TrueInfos()
        try:
            episodes = sample(**kwargs)
            if self._noted_infos and self._guard(self._cut):
                self._guard(self._noted_infos.write, episodes)
            return episodes
        finally:
            runner._module_to_env, self._overheard, self._noted_infos = pipeline, None, None
            if runner._needs_initial_reset:
                self._guard(self._cut, True)
            if self.deliver and self.prompt:
                self.deliver(self.drain())

    def _around_reset(self, reset: Callable[..., Any], **kwargs: Any) -> Any:
        self._guard(self._cut, True)
        self._log = self._new_log()
        self._infos = rows = [None] * self._runner.num_envs  # type: ignore[assignment]
        result = reset(**kwargs)
        self._guard(lambda: self._log.begin(result[0], self._true_infos(rows, result[1])))
        return result

    def _around_step(self, step: Callable[[Any], Any], actions: Any) -> Any:
        ready = self._guard(self._before_step, actions)
        self._infos = rows = [None] * self._runner.num_envs  # type: ignore[assignment]
        result = step(actions)
        if not (ready and self._guard(self._after_step, result, rows)):
            self._dropped_steps += sum(e.is_reset for e in self._runner._ongoing_episodes)
        return result

    def _before_step(self, actions: Any) -> None:
        if self._copier.nbytes > self._max_log_bytes:
            self._cut()
            if self.deliver:
                self.deliver(self._take())
        if not self._log.started:
            self._log.join()
        outputs = None
        if self._overheard:
            outputs, self._overheard.outputs = self._overheard.outputs, None
        self._log.before_step(actions, outputs)

    def _after_step(self, result: Sequence[Any], rows: Sequence[Row | None]) -> None:
        self._log.steps += self._log.after_step(result, self._true_infos(rows, result[4]))

    def _around_add_info(
        self, add_info: Callable[..., Any], merged: Any, info: Any, index: int
    ) -> Any:
        # Merging drops keys and casts values, so the info is copied on its way in.
        rows = self._infos
        if not info or rows is None:
            return add_info(merged, info, index)
        rows[index] = self._copy_info(info)
        # The original calls itself for nested dicts.
        self._infos = None
        try:
            return add_info(merged, info, index)
        finally:
            self._infos = rows

    def _true_infos(self, rows: Sequence[Row | None], returned: Sequence[Any]) -> Sequence[Any]:
        if self._sees_own_infos:
            return rows
        if self._copies_infos:
            return [self._copy_info(info) if info else None for info in returned]
        return returned

    def _copy_info(self, info: Any) -> Row | None:
        try:
            return self._copier.copy(info, INFO, {})
        except Exception as error:  # noqa: BLE001 - infos hold the user's objects
            self._report.error("info", "An info could not be copied, so it is missing.", error)
            return None

    def _cut(self, last: bool = False) -> None:
        log, settings = self._log, self._settings
        if not log.started or not (log.steps or last):
            return
        index = self._runner.worker_index or 0
        packet = Packet(settings.source, index, settings.phase, settings.iteration)
        log.cut(packet, last=last)
        if self._noted_infos:
            self._noted_infos.note(packet)
        self._dropped_steps += log.steps - packet.steps
        log.steps = self._copier.nbytes = 0
        size = packet.nbytes
        self._backlog.append((packet, size))
        self._backlog_bytes += size
        while self._backlog_bytes > (limit := max(settings.options.memory, _MIN_BACKLOG_BYTES)):
            oldest, size = self._backlog.popleft()
            self._backlog_bytes -= size
            self._dropped_steps += oldest.steps
            self._report.notice(
                "backlog",
                f"A runner recorded more than {limit // 10**6} MB before it could send any, so "
                "its oldest steps count in dropped_steps. Attach with more memory, or sample "
                "less at once.",
            )

    def _take(self) -> Delivery:
        delivery = Delivery([p for p, _ in self._backlog], self._dropped_steps, self._report.take())
        self._backlog.clear()
        self._backlog_bytes = self._dropped_steps = 0
        return delivery


def missing_attributes(runner: Any) -> list[str]:
    return [name for name in _NEEDED if not hasattr(runner, name)]


def tap_of(runner: Any) -> Tap | None:
    return getattr(runner, _MARKER, None)


def exchange(runner: Any, settings: Settings) -> Delivery:
    """Take what the runner has recorded and give it new settings, putting a tap in if need be."""
    tap = tap_of(runner)
    if tap is None:
        if runner.env is not None:
            Tap(runner, settings)
        return Delivery([], 0, [], new_tap=True)
    tap.configure(settings)
    return tap.drain()


def remove_tap(runner: Any) -> Delivery:
    tap = tap_of(runner)
    return tap.remove() if tap else Delivery([], 0, [])


def call_on_envs(runner: Any, function: Callable[[Any], Any]) -> list[Any | Failure] | None:
    """The function's result for each of the runner's envs, or None if they cannot be reached."""
    if runner.env is None:
        return []
    if not has_sub_envs(runner.env.unwrapped):
        return None
    envs = SubEnvs(runner.env.unwrapped)
    try:
        return envs.call(function)
    finally:
        envs.close()
