"""RLlib's episodes to trajectories and back, value for value."""

from __future__ import annotations

import uuid
from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import numpy as np
from ray.rllib.env.multi_agent_episode import MultiAgentEpisode
from ray.rllib.env.single_agent_episode import SingleAgentEpisode
from ray.rllib.env.utils.infinite_lookback_buffer import InfiniteLookbackBuffer

from ...model.columns import Array
from ...model.trajectory import EpisodeData, Trajectory, arrival_times
from ..remote.internals import modules_of
from ..stacking import stacked
from .origins import RECORDED_AS

# A key of an RLlib episode's `custom_data`, on those that `ins.sample()` returned.
SAMPLED = "rlinspect_sampled"
# Every runner adds this model output, and nothing else does.
_RUNNERS_MARK = "weights_seq_no"


def is_sampled(value: Any) -> bool:
    is_episode = isinstance(value, (SingleAgentEpisode, MultiAgentEpisode))
    return is_episode and bool(value.custom_data.get(SAMPLED))


def parts_of(episode: Any) -> dict[Hashable, Any]:
    """An RLlib episode's single-agent episodes, by agent."""
    return episode.agent_episodes if hasattr(episode, "agent_episodes") else {None: episode}


def start_of(episode: Any) -> int:
    """The env step at which an RLlib episode, or chunk of one, begins."""
    return episode.env_t_started if hasattr(episode, "agent_episodes") else episode.t_started


def module_of(episode: Any, agent: Hashable) -> Hashable:
    """An episode that RLlib joined from chunks maps only the agents of the first."""
    return modules_of(episode).get(agent, episode.agent_episodes[agent].module_id)


def decision_times(episode: Any, agent: Hashable) -> Array:
    """The steps of an RLlib multi-agent episode at which the agent decided."""
    clock, start = episode.env_t_to_agent_t[agent], episode.env_t_started
    count = len(episode.agent_episodes[agent])
    shown = np.flatnonzero([own != episode.SKIP_ENV_TS_TAG for own in clock.data])
    # For an agent that joins within a chunk, a runner counts from the episode's reset. A buffer
    # that joins chunks leaves that clock short if the agent is done before the others.
    from_reset = (not start or len(clock.data) > episode.env_t) and (shown > clock.lookback).all()
    shown += 0 if from_reset else start - clock.lookback
    # A chunk may open with an observation from the chunk before it.
    times = [*shown[shown <= start][-1:], *shown[shown > start]]
    return np.array([*range(start + len(times) - count, start), *times][:count], int)


def from_rllib(episode: Any) -> EpisodeData:
    """Unchecked, and with lists for batches where the episode has those."""
    parts = parts_of(episode)
    processed = is_sampled(episode) or any(
        _RUNNERS_MARK in part.extra_model_outputs for part in parts.values()
    )
    trajectories = [
        Trajectory(
            part.get_observations(),
            part.get_actions(),
            part.get_rewards(),
            list(part.get_infos()),
            bool(part.is_terminated),
            bool(part.is_truncated),
            part.t_started,
            agent,
            None if agent is None else part.module_id,
            None if agent is None else decision_times(episode, agent),
            {key: part.get_extra_model_outputs(key) for key in part.extra_model_outputs},
        )
        for agent, part in parts.items()
        if len(part)
    ]
    return EpisodeData(str(episode.id_), trajectories, processed)


def with_runners_mark(data: EpisodeData) -> EpisodeData:
    """Where it is lacking, the steps count as sampled with the first weights."""
    trajectories = [
        replace(t, model_outputs={_RUNNERS_MARK: np.zeros(len(t), int), **t.model_outputs})
        for t in data.trajectories
    ]
    return replace(data, trajectories=trajectories)


def as_rllib(data: EpisodeData, episode_id: str | None = None) -> Any:
    """The episode starts at step 0, under a new id. Its `custom_data` says what it was."""
    episode_id = episode_id or uuid.uuid4().hex
    if data.trajectories[0].agent is None:
        return _single(data.trajectories[0], episode_id, data.id)
    whole = MultiAgentEpisode(episode_id)
    times = arrival_times(data.trajectories)
    whole.env_t = int(max(own[-1] for own in times))
    for trajectory, own in zip(data.trajectories, times):
        part = whole.agent_episodes[trajectory.agent] = _single(trajectory, None, data.id)
        part.multi_agent_episode_id = episode_id
        modules_of(whole)[trajectory.agent] = trajectory.module
        clock: list[Any] = [whole.SKIP_ENV_TS_TAG] * (whole.env_t + 1)
        for t, env_t in enumerate(own.tolist()):
            clock[env_t] = t
        whole.env_t_to_agent_t[trajectory.agent] = InfiniteLookbackBuffer(clock)
    whole.is_terminated = all(trajectory.terminated for trajectory in data.trajectories)
    whole.is_truncated = not whole.is_terminated and all(
        trajectory.terminated or trajectory.truncated for trajectory in data.trajectories
    )
    return whole


def _single(trajectory: Trajectory, episode_id: str | None, recorded_id: str) -> Any:
    episode = SingleAgentEpisode(
        episode_id,
        observations=InfiniteLookbackBuffer(trajectory.observations),
        infos=InfiniteLookbackBuffer(list(trajectory.infos)),
        actions=InfiniteLookbackBuffer(trajectory.actions),
        rewards=InfiniteLookbackBuffer(trajectory.rewards),
        extra_model_outputs={
            key: InfiniteLookbackBuffer(stacked(values))
            for key, values in trajectory.model_outputs.items()
        },
        observation_space=trajectory.spaces[0],
        action_space=trajectory.spaces[1],
        terminated=trajectory.terminated,
        truncated=trajectory.truncated,
        len_lookback_buffer=0,
        agent_id=trajectory.agent,
        module_id=trajectory.module,
    )
    episode.custom_data[RECORDED_AS] = (recorded_id, trajectory.t)
    return episode
