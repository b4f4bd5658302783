"""Notices when code other than RLlib's resets, steps, wraps or replaces a runner's env."""

from __future__ import annotations

from operator import is_not
from typing import Any

from ...model.report import Report
from .internals import awaits_reset, sampling_methods
from .runner_envs import env_layers

_REPLACED_IN_SAMPLE = (
    "A runner's vector env was replaced or wrapped in the middle of a sample, or its step method was "
    "overwritten. Steps of that sample are missing from the recording, or are not as RLlib got "
    "them. Replace or wrap the env between samples, such as in on_train_result."
)
_DISTURBED = (
    "Code other than RLlib's has reset, stepped or replaced a runner's env. RLlib does not know, so "
    "its running episodes go on from another state, and so do the recorded ones. To try an env out, "
    "make one of your own. To start afresh, call the runner's make_env()."
)


class EnvChanges:
    def __init__(self, runner: Any, report: Report) -> None:
        """`_sample` must have its hook by now."""
        self._runner, self._report = runner, report
        # Whether the env is no longer where RLlib left it.
        self.disturbed = False
        self._layers = env_layers(runner)
        # The runner's ways of sampling, if they are known to lead through the hook.
        self._hooked_methods: tuple[Any, Any] | None = None
        if getattr(runner.sample, "__module__", "").startswith("ray.rllib."):
            self.note_sample()

    def note_layers(self) -> None:
        self._layers = env_layers(self._runner)

    def note_sample(self) -> None:
        self._hooked_methods = sampling_methods(self._runner)

    def has_other_env(self) -> bool:
        """The user may give the runner another env, or other wrappers, without `make_env`."""
        return any(map(is_not, env_layers(self._runner), self._layers))

    def may_sample_unhooked(self) -> bool:
        """A `sample` or `_sample` of the user's own may step the env without passing the hook."""
        return sampling_methods(self._runner) != self._hooked_methods

    def is_rllibs_reset(self) -> bool:
        with self._report.guarded("resets", "A runner's episodes could not be read at a reset."):
            return awaits_reset(self._runner)
        return True

    def tell_of_replacement(self) -> None:
        self._report.notice("replaced-env", _REPLACED_IN_SAMPLE)

    def tell_of_disturbance(self) -> None:
        self.disturbed = False
        self._report.notice("disturbed-env", _DISTURBED)
