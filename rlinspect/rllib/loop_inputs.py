"""Checks what `learn` is to update on, before anything changes."""

from __future__ import annotations

import copy
from collections.abc import Iterable
from typing import Any

import numpy as np
from ray.rllib.env.multi_agent_episode import MultiAgentEpisode
from ray.rllib.env.single_agent_episode import SingleAgentEpisode
from ray.rllib.env.utils.infinite_lookback_buffer import InfiniteLookbackBuffer

from ..episodes import Episode, Episodes
from ..errors import ArgumentError, UnsupportedError

_RLLIB_EPISODES = (SingleAgentEpisode, MultiAgentEpisode)
_PPO_NEEDS = ("action_logp", "action_dist_inputs")


def learner_copies(given: Any, algo: Any, *, off_policy: bool) -> list[Any]:
    """Copies that are ready for the learner, which edits the episodes that it is given."""
    episodes = [episode for episode in _listed(given) if episode.agent_steps()]
    if not episodes:
        raise ArgumentError(
            "learn() was given no steps. Give it at least one episode that has a step, or skip "
            "this update."
        )
    # Spaces are large, and nothing edits them.
    shared = {
        id(space): space
        for episode in episodes
        for part in [episode, *_agents(episode)]
        for space in (part.observation_space, part.action_space)
        if space is not None
    }
    copies = [copy.deepcopy(episode, dict(shared)) for episode in episodes]
    for agent in (agent for episode in copies for agent in _agents(episode) if len(agent)):
        outputs = agent.extra_model_outputs
        if off_policy:
            # What a replay buffer adds to its samples: here, full weight and one-step targets.
            for name, dtype in (("weights", np.float32), ("n_step", np.int64)):
                if name not in outputs:
                    ones = np.ones(len(agent), dtype)
                    outputs[name] = InfiniteLookbackBuffer(list(ones))
                    if agent.is_numpy:
                        outputs[name].finalize()
        elif missing := [name for name in _PPO_NEEDS if name not in outputs]:
            raise ArgumentError(
                f"{type(algo).__name__} learns only from what a policy sampled, and episode "
                f"{agent.id_} lacks the model output {missing[0]!r}. Give what ins.sample() returns."
            )
    return copies


def require_samples(algo: Any) -> None:
    """Raise unless the replay buffer can fill a batch. RLlib's would keep looking for ever."""
    buffer, n_step = algo.local_replay_buffer, algo.config.get("n_step", 1)
    if buffer is None:
        raise UnsupportedError(
            f"{type(algo).__name__} has no replay buffer to draw from. Give learn() the episodes: "
            "ins.learn(ins.sample())."
        )
    shortest = min(n_step) if isinstance(n_step, (tuple, list)) else n_step
    if not any(len(agent) >= shortest for e in buffer.episodes for agent in _agents(e)):
        held = f"has no episode of n_step={shortest} steps" if buffer.episodes else "is empty"
        raise UnsupportedError(
            f"The replay buffer {held}, so learn() has nothing to draw. Fill it with "
            "ins.replay.add(ins.sample()), or give learn() the episodes."
        )


def _listed(given: Any) -> list[Any]:
    if isinstance(given, (Episodes, Episode)):
        raise ArgumentError(
            "learn() takes RLlib's episodes, as ins.sample() returns them, and was given recorded "
            "ones. To train DQN or SAC on those, call ins.replay.add(episodes) and then ins.learn()."
        )
    several = isinstance(given, Iterable) and not isinstance(given, (str, *_RLLIB_EPISODES))
    episodes = list(given) if several else [given]
    for episode in episodes:
        if not isinstance(episode, _RLLIB_EPISODES):
            what = type(given).__name__ + f" of {type(episode).__name__}" * several
            raise ArgumentError(
                "learn() takes a list of RLlib's episodes, as ins.sample() returns, and was given "
                f"a {what}."
            )
    return episodes


def _agents(episode: Any) -> list[Any]:
    several = isinstance(episode, MultiAgentEpisode)
    return list(episode.agent_episodes.values()) if several else [episode]
