"""Checks what `learn` is to update on, before anything changes."""

from __future__ import annotations

import copy
from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np
from ray.rllib.algorithms.impala import IMPALA
from ray.rllib.algorithms.ppo import PPO
from ray.rllib.core import DEFAULT_MODULE_ID
from ray.rllib.env.multi_agent_episode import MultiAgentEpisode
from ray.rllib.env.single_agent_episode import SingleAgentEpisode
from ray.rllib.env.utils.infinite_lookback_buffer import InfiniteLookbackBuffer
from ray.rllib.policy.sample_batch import MultiAgentBatch, SampleBatch, concat_samples

from ...episodes import Episode, Episodes
from ...errors import ArgumentError
from ..remote.numbering import agent_episodes

_RLLIB_EPISODES = (SingleAgentEpisode, MultiAgentEpisode)
_PPO_NEEDS = ("action_logp", "action_dist_inputs")
_OLD_PPO_NEEDS = ("obs", "actions", "advantages", "value_targets", *_PPO_NEEDS)
_OLD_OFF_POLICY_NEEDS = ("obs", "actions", "rewards", "new_obs", "terminateds", "weights")


def learner_copies(given: Any, algo: Any, *, off_policy: bool) -> list[Any]:
    """Copies that are ready for the learner, which edits the episodes that it is given."""
    episodes = _listed(given, _RLLIB_EPISODES, "episodes")
    # Spaces are large, and nothing edits them.
    shared = {
        id(space): space
        for parts in agent_episodes(episodes)
        for part in parts
        for space in (part.observation_space, part.action_space)
        if space is not None
    }
    copies = [copy.deepcopy(episode, dict(shared)) for episode in episodes]
    needs = _PPO_NEEDS if isinstance(algo, (PPO, IMPALA)) else ()
    for agent in (agent for _, agent in agent_episodes(copies) if len(agent)):
        outputs = agent.extra_model_outputs
        if off_policy:
            # What a replay buffer adds to its samples: here, full weight and one-step targets.
            for name, dtype in (("weights", np.float32), ("n_step", np.int64)):
                if name not in outputs:
                    ones = np.ones(len(agent), dtype)
                    outputs[name] = InfiniteLookbackBuffer(list(ones))
                    if agent.is_numpy:
                        outputs[name].finalize()
        missing = [name for name in needs if name not in outputs]
        if missing and _is_trained(agent.module_id or DEFAULT_MODULE_ID, algo.config):
            raise ArgumentError(
                f"{type(algo).__name__} learns only from what a policy sampled, and episode "
                f"{agent.id_} lacks the model output {missing[0]!r}. Give what ins.sample() returns."
            )
    return copies


def batch_copy(given: Any, algo: Any, *, off_policy: bool) -> Any:
    """One MultiAgentBatch of its own, since learning edits the batch that it is given."""
    batches = _listed(given, (SampleBatch, MultiAgentBatch), "sample batches")
    joined = concat_samples([batch.as_multi_agent() for batch in batches]).copy()
    needs = _OLD_OFF_POLICY_NEEDS if off_policy else _OLD_PPO_NEEDS
    for policy_id, own in joined.policy_batches.items():
        if policy_id not in algo.env_runner.policy_map:
            problem = f"is for the policy {policy_id!r}, which this algorithm does not have"
        elif not _is_trained(policy_id, algo.config):
            continue
        elif missing := [name for name in needs if name not in own]:
            problem = f"lacks the column {missing[0]!r}"
        else:
            continue
        raise ArgumentError(
            f"The batch given to learn() {problem}. Give what ins.sample() returns."
        )
    return joined


def _is_trained(module_id: Hashable, config: Any) -> bool:
    trained = config.policies_to_train
    return (
        trained(module_id, None) if callable(trained) else trained is None or module_id in trained
    )


def _listed(given: Any, kinds: tuple[type, ...], name: str) -> list[Any]:
    """Those of the given episodes or batches that have steps."""
    if isinstance(given, (Episodes, Episode)):
        raise ArgumentError(
            f"learn() takes RLlib's {name}, as ins.sample() returns them, and was given recorded "
            "ones. To train DQN or SAC on those, call ins.replay.add(episodes) and then ins.learn()."
        )
    several = isinstance(given, Iterable) and not isinstance(given, (str, *kinds))
    items = list(given) if several else [given]
    for item in items:
        if not isinstance(item, kinds):
            what = type(given).__name__ + f" of {type(item).__name__}" * several
            raise ArgumentError(
                f"learn() takes a list of RLlib's {name}, as ins.sample() returns, and was given "
                f"a {what}."
            )
    if with_steps := [item for item in items if item.agent_steps()]:
        return with_steps
    raise ArgumentError(
        "learn() was given no steps. Give it at least one episode that has a step, or skip this "
        "update."
    )
