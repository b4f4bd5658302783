"""Looks into RLlib's episode buffers, also into those that cannot be edited."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ray.rllib.utils.replay_buffers import (
    MultiAgentEpisodeReplayBuffer,
    PrioritizedEpisodeReplayBuffer,
)


def is_multi_agent(buffer: Any) -> bool:
    return isinstance(buffer, MultiAgentEpisodeReplayBuffer)


def is_prioritized(buffer: Any) -> bool:
    return isinstance(buffer, PrioritizedEpisodeReplayBuffer)


def stored_episode(buffer: Any, episode_id: str) -> Any:
    """None if the buffer has no such episode, or is no episode buffer."""
    index = getattr(buffer, "episode_id_to_index", {}).get(episode_id)
    return None if index is None else buffer.episodes[index - buffer._num_episodes_evicted]


def drawn_from(buffer: Any, samples: Sequence[Any]) -> list[Any]:
    """The stored episode behind each sample of the last draw."""
    if is_prioritized(buffer) and not is_multi_agent(buffer):
        # This buffer gives its samples random ids.
        steps, of_leaf = buffer._indices, buffer._tree_idx_to_sample_idx
        indexes = [steps[of_leaf[leaf]][0] for leaf in buffer._last_sampled_indices]
    else:
        of_id = buffer.episode_id_to_index
        indexes = [of_id[sample.multi_agent_episode_id or sample.id_] for sample in samples]
    episodes, evicted = buffer.episodes, buffer._num_episodes_evicted
    return [episodes[index - evicted] for index in indexes]


def forget_draws(buffer: Any) -> None:
    """Call this when no TD errors will come for the last samples.

    A multi-agent buffer would add its next draw to them, and then refuse that draw's TD errors.
    """
    for leaves in getattr(buffer, "_module_to_last_sampled_indices", {}).values():
        leaves.clear()
