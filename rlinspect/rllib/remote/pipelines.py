"""What a runner's connector pipelines do to the module's view, and how its outputs are heard."""

from __future__ import annotations

from typing import Any, NamedTuple

from ray.rllib.callbacks.callbacks import RLlibCallback
from ray.rllib.connectors import env_to_module, module_to_env
from ray.rllib.core.columns import Columns

from .internals import (
    callbacks_of,
    env_to_module_of,
    module_to_env_of,
    next_module_input,
    set_module_to_env,
)


class Overheard:
    """Stands in for the module-to-env pipeline, to see what it returns."""

    def __init__(self, pipeline: Any) -> None:
        self._pipeline = pipeline
        self.outputs: dict[str, Any] | None = None

    def __call__(self, **kwargs: Any) -> Any:
        outputs = self._pipeline(**kwargs)
        self.outputs = dict(outputs)
        return outputs

    def __getattr__(self, name: str) -> Any:
        return getattr(self._pipeline, name)


# RLlib names its timers after the class.
class UnBatchToIndividualItems(module_to_env.UnBatchToIndividualItems):
    """Stands in for RLlib's piece, to see the outputs while they are still batches."""

    def __init__(self, piece: Any) -> None:
        self.__dict__.update(vars(piece))
        self._unbatch = piece.__call__
        self.outputs: dict[str, Any] | None = None

    def __call__(self, **kwargs: Any) -> Any:
        self.outputs = dict(kwargs["batch"])
        return self._unbatch(**kwargs)


_UNBATCH = module_to_env.UnBatchToIndividualItems
_KEEP_OUTPUTS = {
    _UNBATCH,
    module_to_env.GetActions,
    module_to_env.TensorToNumpy,
    module_to_env.RemoveSingleTsTimeRankFromBatch,
    module_to_env.NormalizeAndClipActions,
    module_to_env.ListifyDataForVectorEnv,
}
_KEEP_OBSERVATIONS = {
    env_to_module.AddObservationsFromEpisodesToBatch,
    env_to_module.AddTimeDimToBatchAndZeroPad,
    env_to_module.AddStatesFromEpisodesToBatch,
    env_to_module.AgentToModuleMapping,
    env_to_module.BatchIndividualItems,
    env_to_module.NumpyToTensor,
}


class Shortcuts(NamedTuple):
    """What RLlib's default pieces spare a runner's log, for each env at each step."""

    # The module sees what the envs show, so the two need not be compared.
    sees_as_shown: bool = False
    # Its outputs reach the episodes unchanged, so they need not be put together again.
    by_batch: bool = False

    @staticmethod
    def of(runner: Any) -> Shortcuts:
        before, after = _kinds(env_to_module_of(runner)), _kinds(module_to_env_of(runner))
        # A recurrent module's outputs lose their time axis only after they are taken apart.
        # Asking it `is_stateful` would make an initial state, which may draw random numbers.
        flat = (batch := next_module_input(runner)) is not None and Columns.STATE_IN not in batch
        # A runner of the user's own may change observations by itself.
        rllibs = type(runner).__module__.startswith("ray.rllib.")
        return Shortcuts(
            rllibs and bool(before) and before <= _KEEP_OBSERVATIONS and not _calls_back(runner),
            flat and after <= _KEEP_OUTPUTS and _UNBATCH in after,
        )


class Overhearing:
    """Inside, what it gives gets the module's `outputs` at each step.

    It is no generator, since DQN enters one for every step and that would show in the cost.
    """

    def __init__(self, runner: Any, *, by_batch: bool) -> None:
        self._runner, self._by_batch = runner, by_batch
        self._pipeline = module_to_env_of(runner)

    def __enter__(self) -> Overheard | UnBatchToIndividualItems:
        if not self._by_batch:
            set_module_to_env(self._runner, stand_in := Overheard(self._pipeline))
            return stand_in
        pieces = self._pipeline.connectors
        place = list(map(type, pieces)).index(_UNBATCH)
        self._own = pieces[place]
        self._heard = pieces[place] = UnBatchToIndividualItems(self._own)
        return self._heard

    def __exit__(self, *_: object) -> None:
        if not self._by_batch:
            set_module_to_env(self._runner, self._pipeline)
        elif self._heard in (pieces := self._pipeline.connectors):
            pieces[pieces.index(self._heard)] = self._own


def _calls_back(runner: Any) -> bool:
    """Whether a callback gets an episode after the env's answer, and could change what it shows."""
    if runner.config.callbacks_on_episode_start or runner.config.callbacks_on_episode_step:
        return True
    return any(
        getattr(getattr(callback, name), "__func__", None) is not getattr(RLlibCallback, name)
        for callback in callbacks_of(runner)
        for name in ("on_episode_start", "on_episode_step")
    )


def _kinds(pipeline: Any) -> set[type]:
    return set(map(type, getattr(pipeline, "connectors", ())))
