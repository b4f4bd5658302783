"""The hook on an EnvRunner of the new API stack.

RLlib's own episodes hold rewritten observations, actions, infos and rewards, so only their ids
and the model's view are taken from them.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ...store.packet import INFO, Packet
from ...store.values import Row
from .log import VectorLog, ongoing_episodes
from .multi_agent import MultiAgentLog
from .single_agent import SingleAgentLog
from .sub_envs import SubEnvs, has_sub_envs
from .tap import Delivery, Settings, Tap
from .true_infos import TrueInfos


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


class RunnerTap(Tap[VectorLog]):
    NEEDS = (
        "make_env",
        "_sample",
        "_module_to_env",
        "_needs_initial_reset",
        "_weights_seq_no",
    )

    def __init__(self, runner: Any, settings: Settings) -> None:
        self._envs = SubEnvs(None)
        super().__init__(runner, settings)
        self._overheard = _Overheard(None)
        self._noted_infos: TrueInfos | None = None
        # Each env's info of the step under way. None while Gymnasium merges a nested one.
        self._infos: list[Row | None] | None = None
        self._patches.wrap(runner, "_sample", self._around_sample)
        self._patches.wrap(runner, "make_env", self._around_make_env)
        self._hook_env()

    def remove(self) -> Delivery:
        delivery = super().remove()
        self._envs.close()
        return delivery

    def _new_log(self) -> VectorLog:
        kind = MultiAgentLog if self._runner.config.is_multi_agent else SingleAgentLog
        return kind(self._runner, self._copier, self._probe, self._envs)

    def _on_cut(self, packet: Packet) -> None:
        if self._noted_infos:
            self._noted_infos.note(packet)

    def _hook_env(self) -> None:
        env, multi_agent = self._runner.env, self._runner.config.is_multi_agent
        self._env_patches.undo()
        self._envs = SubEnvs(env.unwrapped)
        self._restart_log()
        self._no_infos: list[Row | None] = [None] * env.num_envs
        self._sees_own_infos = not multi_agent and has_sub_envs(env.unwrapped)
        self._env_patches.wrap(env, "reset", self._around_reset)
        self._env_patches.wrap(env, "step", self._around_step)
        if self._sees_own_infos:
            self._env_patches.wrap(env.unwrapped, "_add_info", self._around_add_info)

    def _around_make_env(self, make_env: Callable[[], None]) -> None:
        self._guard(self._cut, True)
        self._restart_log()
        make_env()
        self._guard(self._hook_env)

    def _around_sample(self, sample: Callable[..., Any], **kwargs: Any) -> Any:
        runner, pipeline = self._runner, self._runner._module_to_env
        runner._module_to_env = self._overheard = _Overheard(pipeline)
        if self._settings.options.true_infos and self._settings.phase == "train":
            self._noted_infos = TrueInfos()
        try:
            with self._lock:
                episodes = sample(**kwargs)
                if self._noted_infos and self._guard(self._cut):
                    self._guard(self._noted_infos.write, episodes)
            return episodes
        finally:
            runner._module_to_env, self._noted_infos = pipeline, None
            if runner._needs_initial_reset:
                self._guard(self._cut, True)
            self._end_sample()

    def _around_reset(self, reset: Callable[..., Any], **kwargs: Any) -> Any:
        self._guard(self._cut, True)
        self._restart_log()
        self._infos = rows = self._no_infos.copy()
        result = reset(**kwargs)
        self._guard(
            lambda: self._log.begin(
                result[0], rows if self._sees_own_infos else self._returned(result[1])
            )
        )
        return result

    def _around_step(self, step: Callable[[Any], Any], actions: Any) -> Any:
        # This runs at every step, so it spells out what `_guard` would do.
        log: VectorLog | None = self._log
        try:
            assert log is not None
            if self._copier.nbytes > self._max_log_bytes:
                self._spill()
            if not log.started:
                log.join()
            log.before_step(actions, self._overheard.outputs)
        except Exception as error:  # noqa: BLE001
            self._fail(error)
            log = None
        self._overheard.outputs = None
        self._infos = rows = self._no_infos.copy()
        result = step(actions)
        try:
            if log is not None:
                log.steps += log.after_step(
                    result, rows if self._sees_own_infos else self._returned(result[4])
                )
                return result
        except Exception as error:  # noqa: BLE001
            self._fail(error)
        self._dropped_steps += sum(episode.is_reset for episode in ongoing_episodes(self._runner))
        return result

    def _around_add_info(
        self, add_info: Callable[..., Any], merged: Any, info: Any, index: int
    ) -> Any:
        # Merging drops keys and casts values, so the info is copied on its way in.
        rows = self._infos
        if not info:
            return merged
        if rows is None:
            return add_info(merged, info, index)
        rows[index], self._infos = self._copy_info(info), None
        try:
            return add_info(merged, info, index)
        finally:
            self._infos = rows

    def _returned(self, infos: Sequence[Any]) -> Sequence[Any]:
        """The infos that a vector env returned, in the form that the log takes."""
        if self._runner.config.is_multi_agent:
            return infos
        return [self._copy_info(info) if info else None for info in infos]

    def _copy_info(self, info: Any) -> Row | None:
        try:
            return self._copier.copy(info, INFO, {})
        except Exception as error:  # noqa: BLE001 - infos hold the user's objects
            self._report.error("info", "An info could not be copied, so it is missing.", error)
            return None
