"""The old API stack's buffers that can be edited, and the private parts of RLlib that this takes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from ray.rllib.utils import replay_buffers

from ...buffers.trees import TREE_NEEDS
from .hooks import hook
from .rows import NEEDED_COLUMNS

__all__ = ["KNOWN", "hook", "needs", "obstacle"]

KNOWN = (replay_buffers.MultiAgentReplayBuffer, replay_buffers.MultiAgentPrioritizedReplayBuffer)
_RINGS = (replay_buffers.ReplayBuffer, replay_buffers.PrioritizedReplayBuffer)
_RING = (
    "_storage",
    "_next_idx",
    "_hit_count",
    "_eviction_started",
    "_est_size_bytes",
    "_num_timesteps_added",
    "_num_timesteps_added_wrap",
    "_num_timesteps_sampled",
    "_add_single_batch",
    "_encode_sample",
)
# The columns that RLlib takes from other steps, and that an edit keeps right.
_SHIFTED = ("new_obs",)


def needs(algo: Any) -> Iterator[tuple[Any, Sequence[str]]]:
    """Objects of RLlib's, each with the attributes that it must have."""
    buffer = algo.local_replay_buffer
    yield buffer, ("replay_buffers", "replay_mode", "storage_unit")
    yield buffer.replay_buffers, ("default_factory",)
    ring = _a_ring(buffer)
    yield ring, _RING
    if isinstance(ring, replay_buffers.PrioritizedReplayBuffer):
        yield ring, ("_alpha", "_it_sum", "_it_min", "_max_priority")
        yield ring._it_sum, TREE_NEEDS
    for policy in algo.env_runner.policy_map.cache.values():
        yield policy, ("agent_connectors", "view_requirements")


def obstacle(algo: Any) -> str | None:
    buffer = algo.local_replay_buffer
    if buffer.replay_mode.value != "independent":
        return (
            "This replay buffer stores the rows of all agents in lockstep, so that one agent's "
            "cannot be edited alone. Set replay_mode='independent' in replay_buffer_config."
        )
    if buffer.storage_unit.value != "timesteps":
        return (
            f"This replay buffer stores and draws whole {buffer.storage_unit.value}, whose steps "
            "cannot be edited one by one. Set storage_unit='timesteps' in replay_buffer_config."
        )
    if (kind := type(_a_ring(buffer))) not in _RINGS:
        return (
            f"rlinspect does not know each policy's buffer, a {kind.__name__}, and an edit could "
            "corrupt it. Leave underlying_buffer_config out of replay_buffer_config."
        )
    policies = algo.env_runner.policy_map.cache.items()
    return next(filter(None, (_policy_obstacle(*each) for each in policies)), None)


def _a_ring(buffer: Any) -> Any:
    rings = buffer.replay_buffers
    return next(iter(rings.values())) if rings else rings.default_factory()


def _policy_obstacle(policy_id: str, policy: Any) -> str | None:
    views = {
        name: view for name, view in policy.view_requirements.items() if view.used_for_training
    }
    if missing := [name for name in NEEDED_COLUMNS if name not in views]:
        return (
            f"The batches of the policy {policy_id} lack {', '.join(missing)}, by which replay "
            "editing tells their steps apart. Keep those among its view_requirements."
        )
    shifted = [name for name, view in views.items() if view.shift != 0 and name not in _SHIFTED]
    if shifted:
        return (
            f"The policy {policy_id} trains on {', '.join(shifted)}, which repeat other steps' "
            "values where an edit would not reach them. Use a model without memory, or the new "
            "API stack."
        )
    return None
