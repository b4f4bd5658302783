"""Which algorithms have a buffer that can be edited."""

from __future__ import annotations

from typing import Any

from ray.rllib.utils import replay_buffers

_KNOWN = (
    replay_buffers.EpisodeReplayBuffer,
    replay_buffers.PrioritizedEpisodeReplayBuffer,
    replay_buffers.MultiAgentEpisodeReplayBuffer,
    replay_buffers.MultiAgentPrioritizedEpisodeReplayBuffer,
)


def obstacle(algo: Any) -> str | None:
    """Why the algorithm's buffer cannot be edited, or None if it can."""
    name, buffer = type(algo).__name__, algo.local_replay_buffer
    if algo.config.is_offline:
        return (
            f"This {name} trains on offline datasets, not on a replay buffer. Change them with "
            "ins.offline, and see what it trained on in ins.batches."
        )
    if getattr(algo, "replay_buffer", buffer) is not buffer:
        return (
            f"{name} keeps a replay buffer of its own, which rlinspect cannot edit. "
            "ins.episodes shows what goes into it."
        )
    if buffer is None:
        return (
            f"{name} has no replay buffer: it is on-policy, so it trains on each batch of fresh "
            "samples and then drops it. ins.batches shows those batches as the loss saw them."
        )
    if type(buffer) not in _KNOWN:
        return (
            f"rlinspect does not know the replay buffer {type(buffer).__name__}, and an edit could "
            f"corrupt it. It edits {', '.join(known.__name__ for known in _KNOWN)}: set one of "
            "them as the type in replay_buffer_config."
        )
    return None
