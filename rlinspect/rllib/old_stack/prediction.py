"""Runs a copy of an old-stack Policy over one agent's recorded steps."""

from __future__ import annotations

from typing import Any

import gymnasium as gym
import numpy as np
import torch
from ray.rllib.connectors.agent.clip_reward import ClipRewardAgentConnector
from ray.rllib.evaluation.collectors.agent_collector import AgentCollector
from ray.rllib.models.torch.torch_action_dist import TorchDiagGaussian
from ray.rllib.policy.sample_batch import SampleBatch, concat_samples
from ray.rllib.utils.torch_utils import convert_to_torch_tensor
from ray.rllib.utils.typing import AgentConnectorDataType

from ...model.columns import Array
from ...model.trajectory import Trajectory, take
from ...model.values import to_numpy
from ..remote.isolation import isolated, scratch_copy
from ..remote.prediction import gaussian_spread, is_built_in, probabilities

# Large attributes of a Policy that acting leaves alone.
_SHARED = ("config", "agent_connectors", "action_connectors", "_optimizers", "_loaded_batches")
_FETCHES = ("vf_preds", "q_values", "action_dist_inputs")
_STEPS_AT_ONCE = 256


def predict(original: Any, trajectory: Trajectory) -> dict[str, Array]:
    """One row for each step. The trajectory is in the policy's own units."""
    models = [value for value in vars(original).values() if isinstance(value, torch.nn.Module)]
    with isolated():
        shared = [getattr(original, name, None) for name in _SHARED]
        policy = scratch_copy(original, [*models, original], shared)
        found = _act(policy, trajectory)
        if "q_values" in found:
            return {"q": found["q_values"]}
        outputs = {"value": found["vf_preds"]} if "vf_preds" in found else {}
        if hasattr(getattr(policy, "model", None), "get_q_values"):
            outputs["q"] = _q_values(policy, trajectory)
        if "action_dist_inputs" in found:
            outputs |= _policy(policy, found)
    return {name: to_numpy(values) for name, values in outputs.items()}


def _act(policy: Any, trajectory: Trajectory) -> dict[str, Any]:
    """What the policy fetches, given the views that a worker would collect for it."""
    collector = AgentCollector(
        policy.view_requirements,
        max_seq_len=policy.config["model"]["max_seq_len"],
        intial_states=policy.get_initial_state(),
        disable_action_flattening=policy.config.get("_disable_action_flattening", False),
        is_policy_recurrent=policy.is_recurrent(),
        is_training=False,
    )
    # Otherwise it takes the next id from a counter that all collectors share.
    collector.unroll_id = 0
    collector.add_init_obs(
        0, 0, 0, take(trajectory.observations, 0), trajectory.infos[0], trajectory.t - 1
    )
    at_once = 1 if policy.get_initial_state() else _STEPS_AT_ONCE
    waiting, answers, states = [], [], list[Any]()
    for t in range(len(trajectory)):
        waiting.append(collector.build_for_inference())
        if len(waiting) == at_once or t == len(trajectory) - 1:
            given, waiting = concat_samples(waiting), []
            best, states, fetched = policy.compute_actions_from_input_dict(given, explore=False)
            answers.append({name: fetched[name] for name in _FETCHES if name in fetched})
            if isinstance(policy.action_space, gym.spaces.Box):
                answers[-1]["best"] = best
        step = {name: take(values, t) for name, values in trajectory.model_outputs.items()}
        step |= {f"state_out_{i}": state[0] for i, state in enumerate(states)}
        step |= {
            "actions": take(trajectory.actions, t),
            "rewards": trajectory.rewards[t],
            "new_obs": take(trajectory.observations, t + 1),
            "infos": trajectory.infos[t + 1],
        }
        for connector in policy.agent_connectors[ClipRewardAgentConnector]:
            step = connector.transform(AgentConnectorDataType("", "", step)).data
        collector.add_action_reward_next_obs(step)
    return {name: np.concatenate([answer[name] for answer in answers]) for name in answers[0]}


def _policy(policy: Any, found: dict[str, Any]) -> dict[str, Any]:
    logits = torch.as_tensor(found["action_dist_inputs"])
    kind: Any = getattr(policy, "dist_class", None)
    if isinstance(policy.action_space, gym.spaces.Box):
        # SAC chooses its distribution at each call, and its inputs are laid out as a Gaussian's.
        distribution = (kind or TorchDiagGaussian)(logits, policy.model)
        return {"mean": found["best"]} | gaussian_spread(getattr(distribution, "dist", None))
    # RLlib binds the sizes of a MultiDiscrete space to its class with a partial.
    logp = None if is_built_in(getattr(kind, "func", kind)) else kind(logits, policy.model).logp
    return probabilities(logits, policy.action_space, logp)


def _q_values(policy: Any, trajectory: Trajectory) -> Any:
    """SAC's, which it does not fetch when it acts."""
    obs, taken = convert_to_torch_tensor(
        [take(trajectory.observations, slice(-1)), trajectory.actions], policy.device
    )
    features, _ = policy.model(SampleBatch(obs=obs), [], None)
    if isinstance(policy.action_space, gym.spaces.Box):
        return policy.model.get_q_values(features, taken)[0][:, 0]
    return policy.model.get_q_values(features)[0]
