"""Runs an old-stack torch Policy's current weights over recorded steps, and leaves no mark."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from ray.rllib.policy.sample_batch import SampleBatch
from ray.rllib.utils.spaces.space_utils import batch as stack

from ..store.columns import Array
from .remote.capture import to_numpy
from .remote.prediction import probabilities


def predict(
    worker: Any, policy_id: Hashable, observations: list[Any], actions: list[Any], _: list[float]
) -> dict[str, Array]:
    """One row for each step. Observations and actions are in the policy's own units."""
    policy = worker.policy_map[policy_id]
    # Acting advances the clocks that exploration's schedules run on.
    timestep, exploring = policy.global_timestep, dict(vars(policy.exploration))
    was_training = policy.model.training
    try:
        with torch.no_grad(), torch.random.fork_rng():
            return _outputs(policy, observations, actions)
    finally:
        policy.global_timestep = timestep
        vars(policy.exploration).update(exploring)
        policy.model.train(was_training)


def _outputs(policy: Any, observations: list[Any], actions: list[Any]) -> dict[str, Array]:
    state = [np.asarray(part)[None] for part in policy.get_initial_state()]
    answers = []
    # A recurrent policy acts one step at a time.
    for group in [[obs] for obs in observations] if state else [observations]:
        given = {"obs": stack(group)} | {f"state_in_{i}": part for i, part in enumerate(state)}
        best, state, fetched = policy.compute_actions_from_input_dict(SampleBatch(given), False)
        answers.append({**fetched, "best": best})
    found = stack(answers, individual_items_already_have_batch_dim=True)
    if "q_values" in found:
        return {"q": found["q_values"]}
    outputs = {"value": found["vf_preds"]} if "vf_preds" in found else {}
    continuous = isinstance(policy.action_space, gym.spaces.Box)
    if hasattr(policy.model, "get_q_values"):
        obs, taken = (
            torch.as_tensor(stack(v), device=policy.device) for v in (observations, actions)
        )
        features, _ = policy.model(SampleBatch(obs=obs.float()), [], None)
        q, _ = policy.model.get_q_values(features, taken.float() if continuous else None)
        outputs["q"] = q[:, 0] if continuous else q
    outputs |= probabilities(torch.as_tensor(found["action_dist_inputs"]), policy.action_space)
    if continuous:
        outputs["mean"] = found["best"]
    return {name: to_numpy(values) for name, values in outputs.items()}
