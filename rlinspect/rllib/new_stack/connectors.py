"""Tells a runner's connectors apart by what they do."""

from __future__ import annotations

from typing import Any

from ray.rllib.connectors import env_to_module

# These build the module's batch, and leave the episodes as they are.
_BATCHING = (
    env_to_module.AddObservationsFromEpisodesToBatch,
    env_to_module.AddStatesFromEpisodesToBatch,
    env_to_module.AddTimeDimToBatchAndZeroPad,
    env_to_module.AgentToModuleMapping,
    env_to_module.BatchIndividualItems,
    env_to_module.NumpyToTensor,
)


def rewriting(pipeline: Any) -> list[Any]:
    """Those of an env-to-module pipeline that may change an episode's observations."""
    return [connector for connector in pipeline.connectors if type(connector) not in _BATCHING]
