"""Plain episodes as RLlib's own, value for value."""

from __future__ import annotations

import uuid
from collections.abc import Sequence
from typing import Any

import numpy as np
from ray.rllib.env.multi_agent_episode import MultiAgentEpisode
from ray.rllib.env.single_agent_episode import SingleAgentEpisode
from ray.rllib.env.utils.infinite_lookback_buffer import InfiniteLookbackBuffer
from ray.rllib.utils.spaces.space_utils import batch

from ..episodes.plain import PlainEpisode, PlainTrack
from ..model.columns import Array
from .origins import RECORDED_AS


def stacked(values: Any) -> Any:
    """Values of an RLlib episode as a batch, whether or not `to_numpy()` has made them one."""
    return batch(values) if isinstance(values, list) else values


def arrival_times(tracks: Sequence[PlainTrack]) -> list[Array]:
    """For each track, the env steps of its T + 1 observations, counted from 0 without gaps."""
    decisions = [np.arange(len(t)) if t.env_t is None else t.env_t for t in tracks]
    rising = [d if (np.diff(d) > 0).all() else np.arange(len(d)) for d in decisions]
    times = [np.append(d, d[-1] + 1) for d in rising]
    every = np.unique(np.concatenate(times))
    return [np.searchsorted(every, own) for own in times]


def as_rllib(plain: PlainEpisode, episode_id: str | None = None) -> Any:
    """The episode starts at step 0, under a new id. Its `custom_data` says what it was."""
    episode_id = episode_id or uuid.uuid4().hex
    if plain.tracks[0].agent is None:
        return _single(plain.tracks[0], episode_id, plain.id)
    whole = MultiAgentEpisode(episode_id)
    times = arrival_times(plain.tracks)
    whole.env_t = int(max(own[-1] for own in times))
    for track, own in zip(plain.tracks, times):
        part = whole.agent_episodes[track.agent] = _single(track, None, plain.id)
        part.multi_agent_episode_id = episode_id
        whole._agent_to_module_mapping[track.agent] = track.module
        clock: list[Any] = [whole.SKIP_ENV_TS_TAG] * (whole.env_t + 1)
        for t, env_t in enumerate(own.tolist()):
            clock[env_t] = t
        whole.env_t_to_agent_t[track.agent] = InfiniteLookbackBuffer(clock)
    whole.is_terminated = all(track.terminated for track in plain.tracks)
    whole.is_truncated = not whole.is_terminated and all(
        track.terminated or track.truncated for track in plain.tracks
    )
    return whole


def _single(track: PlainTrack, episode_id: str | None, recorded_id: str) -> Any:
    episode = SingleAgentEpisode(
        episode_id,
        observations=InfiniteLookbackBuffer(track.observations),
        infos=InfiniteLookbackBuffer(list(track.infos)),
        actions=InfiniteLookbackBuffer(track.actions),
        rewards=InfiniteLookbackBuffer(track.rewards),
        extra_model_outputs={
            key: InfiniteLookbackBuffer(stacked(values))
            for key, values in track.model_outputs.items()
        },
        observation_space=track.spaces[0],
        action_space=track.spaces[1],
        terminated=track.terminated,
        truncated=track.truncated,
        len_lookback_buffer=0,
        agent_id=track.agent,
        module_id=track.module,
    )
    episode.custom_data[RECORDED_AS] = (recorded_id, track.t)
    return episode
