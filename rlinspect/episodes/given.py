"""The `data` argument of `replay.add` and `offline.add`, as checked plain episodes."""

from __future__ import annotations

import os
import sys
from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from .. import formats
from ..errors import ArgumentError
from ..model.columns import Array
from .collection import Episodes
from .episode import AgentEpisode, Episode
from .fitting import fit, fit_rewards
from .given_table import table_episodes
from .plain import PlainEpisode, PlainTrack, SpacesOf

# A key of an RLlib episode's `custom_data`, on those that `ins.sample()` returned.
SAMPLED = "rlinspect_sampled"
# Every runner adds this model output, and nothing else does.
_RUNNERS_MARK = "weights_seq_no"


def listed(data: Any) -> list[Any]:
    """The separate things in `data`."""
    single = (str, bytes, os.PathLike, pd.DataFrame, Episodes, Mapping, np.ndarray)
    if isinstance(data, single) or is_rllib_episode(data) or not isinstance(data, Iterable):
        return [data]
    return list(data)


def is_rllib_episode(value: object) -> bool:
    return _is_rllib(value, "single_agent_episode", "SingleAgentEpisode") or _is_multi_agent(value)


def is_sampled(value: Any) -> bool:
    return is_rllib_episode(value) and bool(value.custom_data.get(SAMPLED))


def parts_of(episode: Any) -> dict[Hashable, Any]:
    """An RLlib episode's single-agent episodes, by agent."""
    return episode.agent_episodes if hasattr(episode, "agent_episodes") else {None: episode}


def start_of(episode: Any) -> int:
    """The env step at which an RLlib episode, or chunk of one, begins."""
    return episode.env_t_started if hasattr(episode, "agent_episodes") else episode.t_started


def plain_episodes(data: Any, env_spaces: SpacesOf, module_spaces: SpacesOf) -> list[PlainEpisode]:
    """Read and check `data`. Episodes without steps are left out.

    All is taken to be in the env's units, except RLlib episodes that a runner made: those are
    checked against `module_spaces`, and come back marked as `processed`.
    """
    episodes: list[PlainEpisode] = []
    for item in listed(data):
        if isinstance(item, (str, os.PathLike)):
            read = Episodes(formats.read_store(item))
            episodes += [_recorded(episode, env_spaces) for episode in read]
        elif isinstance(item, Episodes):
            episodes += [_recorded(episode, env_spaces) for episode in item]
        elif isinstance(item, (Episode, AgentEpisode)):
            episodes.append(_recorded(item, env_spaces))
        elif isinstance(item, pd.DataFrame):
            episodes += table_episodes(item, env_spaces)
        elif is_rllib_episode(item):
            episodes.append(_from_rllib(item, env_spaces, module_spaces))
        else:
            raise ArgumentError(
                f"A {type(item).__name__} is not data that can be added. Give Episodes such as "
                "ins.episodes.best(5), RLlib episodes, a step table as a DataFrame, or a path."
            )
    return [episode for episode in episodes if episode.tracks]


def _is_rllib(value: object, module: str, name: str) -> bool:
    # Whoever holds an RLlib episode has imported its class already.
    return isinstance(value, getattr(sys.modules.get(f"ray.rllib.env.{module}"), name, ()))


def _is_multi_agent(value: object) -> bool:
    return _is_rllib(value, "multi_agent_episode", "MultiAgentEpisode")


def _where(episode_id: str, agent: Hashable) -> str:
    return f"episode {episode_id}" + ("" if agent is None else f", agent {agent!r},")


def _recorded(episode: Episode | AgentEpisode, spaces_of: SpacesOf) -> PlainEpisode:
    records: list[Any] = [episode]
    if isinstance(episode, Episode) and episode.agents:
        records = list(episode.agents.values())
    tracks = [_recorded_track(record, spaces_of) for record in records if len(record)]
    return PlainEpisode(episode.id, [track for track in tracks if track is not None])


def _recorded_track(record: Episode | AgentEpisode, spaces_of: SpacesOf) -> PlainTrack | None:
    agent = module = env_t = None
    observations, count = record.observations, len(record)
    shown = np.arange(count + 1)
    if isinstance(record, AgentEpisode):
        agent, module = record.agent_id, record.module_id
        if observations[-1] is None or np.ma.is_masked(observations[-1]):
            # An agent that ends unseen stays where it was. A decision still open is no step yet.
            count -= record.status not in ("terminated", "truncated")
            shown = np.minimum(shown, len(record) - 1)[: count + 1]
        env_t = record.to_dataframe(["reward"])["env_t"].to_numpy()[:count]
    if not count:
        return None
    observation_space, action_space = spaces_of(agent)
    where = _where(record.id, agent)
    seen = (
        [observations[i] for i in shown] if isinstance(observations, list) else observations[shown]
    )
    return PlainTrack(
        fit(seen, observation_space, "obs", where, bounded=False),
        fit(record.actions[:count], action_space, "action", where, bounded=True),
        fit_rewards(record.rewards[:count], where),
        record.infos[: count + 1],
        record.status == "terminated",
        record.status == "truncated",
        int(record._steps.segments["t"][0]),
        agent,
        module,
        env_t,
    )


def _from_rllib(episode: Any, env_spaces: SpacesOf, module_spaces: SpacesOf) -> PlainEpisode:
    parts = parts_of(episode)
    processed = is_sampled(episode) or any(
        _RUNNERS_MARK in part.extra_model_outputs for part in parts.values()
    )
    tracks = []
    for agent, part in parts.items():
        if len(part):
            observation_space, action_space = (module_spaces if processed else env_spaces)(agent)
            where = _where(episode.id_, agent)
            seen, acted = _steps(part.observations), _steps(part.actions)
            tracks.append(
                PlainTrack(
                    fit(seen, observation_space, "obs", where, bounded=False),
                    fit(acted, action_space, "action", where, bounded=not processed),
                    fit_rewards(part.get_rewards(), where),
                    list(part.get_infos()),
                    bool(part.is_terminated),
                    bool(part.is_truncated),
                    part.t_started,
                    agent,
                    None if agent is None else part.module_id,
                    None if agent is None else decision_times(episode, agent),
                    {key: part.get_extra_model_outputs(key) for key in part.extra_model_outputs},
                )
            )
    return PlainEpisode(str(episode.id_), tracks, processed)


def _steps(values: Any) -> Any:
    """The contents of one of RLlib's lookback buffers, step by step."""
    whole = values.get()
    return (
        whole if isinstance(whole, (list, np.ndarray)) else [values[i] for i in range(len(values))]
    )


def decision_times(episode: Any, agent: Hashable) -> Array:
    """The steps of an RLlib multi-agent episode at which the agent decided."""
    clock = episode.env_t_to_agent_t[agent].get()
    shown = [step for step, own in enumerate(clock) if own != episode.SKIP_ENV_TS_TAG]
    count = len(episode.agent_episodes[agent])
    # A chunk may open with an observation from the chunk before it.
    times = np.array([*range(len(shown) - count - 1, 0), *shown][:count], int)
    return times + episode.env_t_started
