"""A recorded episode as a script to play."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..model.packet import RESET, TERMINATED, TRUNCATED, Block
from ..model.rows import to_values
from ..model.trajectory import Trajectory
from ..play.script import Script
from ..store.index import ENV_CLOCK
from ..store.trajectories import ending_of, model_outputs
from .episode import AgentEpisode, Episode


def script_of(episode: Episode) -> Script:
    if episode.agents:
        acting = [agent for agent in episode.agents.values() if len(agent)]
        trajectories = [_trajectory(agent, agent.agent_id, agent.module_id) for agent in acting]
        times = [agent._times for agent in acting]
    else:
        trajectories = [_trajectory(episode, None, None)]
        times = [episode.t_started + np.arange(len(episode) + 1)]
    return Script(trajectories, times, reset_of(episode), episode.states)


def _trajectory(record: Episode | AgentEpisode, agent: Any, module: Any) -> Trajectory:
    steps = record._steps
    ending = ending_of(steps)
    return Trajectory(
        record.observations,
        record.actions,
        record.rewards,
        record.infos,
        bool(ending & TERMINATED),
        bool(ending & TRUNCATED),
        int(steps.segments["t"][0]),
        agent,
        module,
        model_outputs=model_outputs(steps, len(steps)),
    )


def reset_of(episode: Episode) -> dict[str, Any]:
    snapshot = episode._snapshot
    segments = snapshot.segments
    for place in np.flatnonzero((segments["agent"] == ENV_CLOCK) & (segments["t"] == 0)):
        block: Block = snapshot.blocks[segments["block"][place]]
        if found := to_values(block.take(segments["row"][[place]]).with_resets(), RESET, 1)[0]:
            return found
    return {}
