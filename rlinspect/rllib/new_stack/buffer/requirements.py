"""The episode buffers that can be edited, and the private parts of RLlib that this takes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from ray.rllib.env.multi_agent_episode import MultiAgentEpisode
from ray.rllib.env.single_agent_episode import SingleAgentEpisode
from ray.rllib.env.utils.infinite_lookback_buffer import InfiniteLookbackBuffer
from ray.rllib.utils import replay_buffers

from ...buffers.trees import TREE_NEEDS
from ..buffer_internals import is_multi_agent, is_prioritized
from .hooks import hook

__all__ = ["KNOWN", "hook", "needs", "obstacle"]

KNOWN = (
    replay_buffers.EpisodeReplayBuffer,
    replay_buffers.PrioritizedEpisodeReplayBuffer,
    replay_buffers.MultiAgentEpisodeReplayBuffer,
    replay_buffers.MultiAgentPrioritizedEpisodeReplayBuffer,
)
_EPISODES = ("episodes", "episode_id_to_index", "_num_episodes_evicted", "_num_timesteps")
_PRIORITIES = (
    "_sum_segment",
    "_min_segment",
    "_free_nodes",
    "_max_idx",
    "_max_priority",
    "_last_sampled_indices",
    "_tree_idx_to_sample_idx",
)
_MODULES = (
    "_num_agent_timesteps",
    "_num_module_timesteps",
    "_num_module_episodes",
    "_evict_module_episodes",
)


def needs(algo: Any) -> Iterator[tuple[Any, Sequence[str]]]:
    """Objects of RLlib's, each with the attributes that it must have."""
    buffer = algo.local_replay_buffer
    lane = ("_indices", *_PRIORITIES * is_prioritized(buffer))
    yield buffer, (*_EPISODES, *lane, "_update_add_metrics")
    yield SingleAgentEpisode(), ("custom_data", "t_started", "multi_agent_episode_id")
    yield InfiniteLookbackBuffer(), ("data", "lookback", "finalized")
    if algo.env_runner is not None:
        yield algo.env_runner, ("_env_to_module",)
    if is_prioritized(buffer):
        yield buffer, ("_alpha",)
        yield buffer._sum_segment, TREE_NEEDS
    if is_multi_agent(buffer):
        yield buffer, (*_MODULES, *(f"_module_to{name}" for name in lane))
        yield MultiAgentEpisode(), ("_agent_to_module_mapping", "env_t_to_agent_t")


def obstacle(_: Any) -> None:
    """Every configuration of these buffers can be edited."""
