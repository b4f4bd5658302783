"""Runs a learner's current weights over recorded observations, and leaves no mark."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import gymnasium as gym
import numpy as np
import torch
import tree
from ray.rllib.connectors.common import AddObservationsFromEpisodesToBatch
from ray.rllib.env.single_agent_episode import SingleAgentEpisode
from ray.rllib.utils.spaces.space_utils import batch as stack
from ray.rllib.utils.torch_utils import convert_to_torch_tensor

from ...store.columns import Array
from .capture import to_numpy


def predict(
    learner: Any,
    module_id: Hashable,
    observations: list[Any],
    actions: list[Any],
    rewards: list[float],
) -> dict[str, Array]:
    """One row for each step. Observations and actions are in the module's own units."""
    module = learner.module[module_id].unwrapped()
    obs = stack(observations)
    if isinstance(obs, np.ndarray) and obs.shape[1:] != module.observation_space.shape:
        obs = _through_own_connectors(learner, observations, actions, rewards)
    batch = {"obs": obs, "actions": stack(actions)}
    if module.is_stateful():
        batch["state_in"] = module.get_initial_state()
        batch = tree.map_structure(lambda leaf: leaf[None], batch)
    modes = [(part, part.training) for part in module.modules()]
    try:
        module.eval()
        with torch.no_grad(), torch.random.fork_rng():
            outputs = _outputs(module, convert_to_torch_tensor(batch, device=learner.device))
    finally:
        for part, training in modes:
            part.training = training
    return {
        name: to_numpy(out[0] if module.is_stateful() else out) for name, out in outputs.items()
    }


def _through_own_connectors(
    learner: Any, observations: list[Any], actions: list[Any], rewards: list[float]
) -> Any:
    """Pieces such as frame stacking build the module's input without writing it to the episode."""
    episode = SingleAgentEpisode(
        observations=[*observations, observations[-1]],
        actions=actions,
        rewards=rewards,
        observation_space=gym.spaces.Box(-np.inf, np.inf, observations[0].shape),
        len_lookback_buffer=0,
    ).to_numpy()
    batch: dict[str, Any] = {}
    for piece in learner.config.build_learner_connector(None, None).connectors:
        batch = piece(rl_module=learner.module, batch=batch, episodes=[episode], shared_data={})
        if isinstance(piece, AddObservationsFromEpisodesToBatch):
            break
    (items,) = batch["obs"].values()
    return np.asarray(stack(items, individual_items_already_have_batch_dim="auto"))[: len(actions)]


def _outputs(module: Any, batch: dict[str, Any]) -> dict[str, Any]:
    outputs, space = {}, module.action_space
    if hasattr(module, "compute_values"):
        outputs["value"] = module.compute_values(dict(batch))
    if hasattr(module, "compute_q_values"):
        q = module.compute_q_values(dict(batch))
        outputs["q"] = q["qf_preds"] if isinstance(q, dict) else q
    given = {name: tensor for name, tensor in batch.items() if name != "actions"}
    inputs = module.forward_inference(given).get("action_dist_inputs")
    if inputs is None:
        return outputs
    outputs.update(probabilities(inputs, space))
    if isinstance(space, gym.spaces.Box):
        distribution = module.get_inference_action_dist_cls().from_logits(inputs)
        outputs["mean"] = distribution.to_deterministic().sample()
    return outputs


def probabilities(logits: Any, space: gym.Space[Any]) -> dict[str, Any]:
    """Each action's probability, if the space is discrete."""
    if isinstance(space, gym.spaces.Discrete):
        return {"prob": logits.softmax(-1)}
    if isinstance(space, gym.spaces.MultiDiscrete):
        parts = logits.split(space.nvec.ravel().tolist(), -1)
        return {f"prob[{i}]": part.softmax(-1) for i, part in enumerate(parts)}
    return {}
