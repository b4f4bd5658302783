"""Runs a learner's current weights over an episode, on copies of its modules and connectors."""

from __future__ import annotations

import copy
from collections import defaultdict
from collections.abc import Callable, Hashable
from contextlib import suppress
from itertools import takewhile
from typing import Any

import gymnasium as gym
import numpy as np
import torch
import tree
from ray.rllib.connectors.learner import GeneralAdvantageEstimation
from ray.rllib.core import DEFAULT_MODULE_ID
from ray.rllib.env.utils.infinite_lookback_buffer import InfiniteLookbackBuffer
from ray.rllib.utils.spaces.space_utils import batch as stack
from ray.rllib.utils.torch_utils import convert_to_torch_tensor

from ...model.columns import Array
from ...model.values import to_numpy
from .batch_space import space_of
from .isolation import isolated, scratch_copy
from .numbering import agent_episodes

# Each step's number, from 1 and agent after agent. It finds the step's row in the batch.
_STEP = "rlinspect_step"
_ENV_STEPS_AT_ONCE = 256
_BUILT_IN = ("ray.rllib.core.", "ray.rllib.models.")

Batch = dict[str, Any]


def module_ids(learner: Any) -> list[Hashable]:
    return list(learner.module.keys())


def described(module: Any) -> tuple[Any, Any, Any]:
    """Its class, its arguments and its weights, from which it can be built again on any device."""
    return type(module), module.get_ctor_args_and_kwargs(), module.get_state()


def described_modules(learner: Any) -> tuple[Any, Any, Any]:
    return described(learner.module)


def predict(
    learner: Any, episode: Any, env_times: list[Array], explore_at: int | None, processed: bool
) -> list[dict[str, Array]]:
    """Each agent's outputs, with one row for each step.

    `env_times` has the env step of each agent's decisions. `explore_at` is the count of sampled
    steps to explore at, or None for inference. `processed` says that a runner's connectors have
    rewritten the observations.
    """
    agents = [agent for _, agent in agent_episodes([episode])]
    owners = np.repeat(np.arange(len(agents)), [len(agent) for agent in agents])
    homes = [agent.module_id or DEFAULT_MODULE_ID for agent in agents]
    with isolated():
        ready = processed and all(
            _fits(agent.get_observations(0), learner.module[home].unwrapped().observation_space)
            for agent, home in zip(agents, homes)
        )
        forward, columns, rows = _connect(learner, episode, explore_at, ready=ready)
        states = {
            owner: convert_to_torch_tensor(module.get_initial_state(), device=learner.device)
            for owner, home in enumerate(homes)
            if (module := forward.modules[home]).is_stateful()
        }
        # State passes from step to step, and a scripted module may expect one observation.
        at_once = _ENV_STEPS_AT_ONCE if forward.batchable and not states else 1
        calls: dict[int, dict[Hashable, list[int]]] = defaultdict(lambda: defaultdict(list))
        for step, env_t in enumerate(np.concatenate(env_times).tolist()):
            calls[env_t // at_once][homes[owners[step]]].append(step)
        found: list[dict[str, list[Array]]] = [defaultdict(list) for _ in agents]
        for _, steps in sorted(calls.items()):
            batches = {}
            for home, own in steps.items():
                batches[home] = _take(columns[home], rows[own])
                if owners[own[0]] in states:
                    batches[home] = _take(batches[home], (slice(None), None))
                    carried = (states[owner] for owner in owners[own])
                    batches[home]["state_in"] = tree.map_structure(_joined, *carried)
            for home, (outputs, state) in forward(batches).items():
                for row, owner in enumerate(owners[steps[home]]):
                    for name, values in outputs.items():
                        found[owner][name].append(values[row])
                    if state is not None:
                        states[owner] = _take(state, row)
    return [{name: np.stack(values) for name, values in own.items()} for own in found]


def probabilities(logits: Any, space: gym.Space[Any], logp: Callable[[Any], Any] | None) -> Batch:
    """Each action's probability, if the space is discrete. Without `logp`, it is the softmax."""
    if isinstance(space, gym.spaces.Discrete):
        if logp is None:
            return {"prob": logits.softmax(-1)}
        actions = (torch.full(logits.shape[:-1], i, device=logits.device) for i in range(space.n))
        return {"prob": torch.stack([logp(action) for action in actions], -1).exp()}
    # A distribution of the user's own gives only the probability of all parts together.
    if isinstance(space, gym.spaces.MultiDiscrete) and logp is None:
        parts = logits.split(space.nvec.ravel().tolist(), -1)
        return {f"prob[{i}]": part.softmax(-1) for i, part in enumerate(parts)}
    return {}


def has_critic(module: Any) -> bool:
    """A runner's module drops what only the learner needs. DQN acts by its critic, and keeps it."""
    if not (module.inference_only and hasattr(module, "get_non_inference_attributes")):
        return True
    return not any(name.startswith(("vf", "qf")) for name in module.get_non_inference_attributes())


def gaussian_spread(distribution: Any) -> Batch:
    """The standard deviation, if this is torch's Gaussian. It holds before any squashing."""
    is_gaussian = isinstance(distribution, torch.distributions.Normal)
    return {"std": distribution.scale} if is_gaussian else {}


def is_built_in(kind: Any) -> bool:
    """RLlib's own distributions over discrete actions take the softmax of their inputs."""
    return kind is None or getattr(kind, "__module__", "").startswith(_BUILT_IN)


def _connect(
    learner: Any, episode: Any, explore_at: int | None, *, ready: bool
) -> tuple[_Forward, dict[Hashable, Batch], Array]:
    """Run the connectors that make the modules' input. `ready` observations need only be batched."""

    def through(pipeline: Any, episode: Any) -> tuple[_Forward, dict[Hashable, Batch], Array]:
        forward = _Forward(learner, pipeline, explore_at)
        return forward, *forward.inputs(episode)

    config, own = learner.config, learner._learner_connector
    if ready and config.is_offline:
        # No runner comes before an offline learner, so its connectors repeat what a runner's did.
        return through(_default_pipeline(config), episode)
    if own is None:
        own = config.build_learner_connector(None, None)
    if config._learner_connector is None or config._env_to_module_connector is not None:
        return through(own, episode)
    # The user's connectors may need what no recording has, such as an episode's `custom_data`.
    # These runners have only RLlib's connectors, so RLlib's give the input that the modules acted on.
    with suppress(Exception):
        return through(own, copy.deepcopy(episode))
    return through(_default_pipeline(config), episode)


def _default_pipeline(config: Any) -> Any:
    config = copy.copy(config)
    vars(config).update(_learner_connector=None, add_default_connectors_to_learner_pipeline=True)
    return config.build_learner_connector(None, None)


def _fits(observation: Any, space: gym.Space[Any]) -> bool:
    return space.shape is None or np.shape(observation) == space.shape


class _Forward:
    """Copies of a learner's connectors and modules, called as RLlib calls them."""

    def __init__(self, learner: Any, pipeline: Any, explore_at: int | None) -> None:
        self._config, self._device, self._explore_at = learner.config, learner.device, explore_at
        # With several learners, each module is in a wrapper that talks to the others.
        bare = copy.copy(learner.module)
        bare._rl_modules = {name: module.unwrapped() for name, module in learner.module.items()}
        own = list(bare.values())
        self.modules = scratch_copy(bare, [*own, bare])
        self.batchable = all(isinstance(module, torch.nn.Module) for module in own)
        # Advantages are made from the modules' outputs, so the input is complete before them.
        pieces = list(
            takewhile(lambda p: not isinstance(p, GeneralAdvantageEstimation), pipeline.connectors)
        )
        self._values_come_first = len(pieces) < len(pipeline.connectors)
        self._pipeline = copy.copy(pipeline)
        self._pipeline.connectors = scratch_copy(pieces, pieces, own)
        self._eval()

    def inputs(self, episode: Any) -> tuple[dict[Hashable, Batch], Array]:
        """Each module's columns without a time axis, and each step's row in them."""
        count = 0
        for _, agent in agent_episodes([episode]):
            module = self.modules[agent.module_id or DEFAULT_MODULE_ID]
            # Connectors pad by these. A module's own space counts what they add to the batch.
            space, seen = module.observation_space, agent.get_observations(0)
            agent.observation_space = space if space.contains(seen) else space_of(stack([seen]))
            agent.action_space = module.action_space
            numbers = np.arange(count, count := count + len(agent)) + 1
            agent.extra_model_outputs[_STEP] = InfiniteLookbackBuffer(numbers)
        if self._config.episodes_to_numpy:
            episode.to_numpy()
        batch = self._pipeline(rl_module=self.modules, batch={}, episodes=[episode], shared_data={})
        columns, rows = {}, np.full(count + 1, -1)
        for name, own in batch.items():
            numbers = to_numpy(own.pop(_STEP))
            # Padding has number 0, and a bootstrap row repeats the number before it.
            steps, firsts = np.unique(numbers, return_index=True)
            rows[steps] = firsts
            columns[name] = convert_to_torch_tensor(_by_row(own, numbers.shape), self._device)
        if (rows[1:] < 0).any():
            raise ValueError("The learner connectors leave some steps out of the batch.")
        return columns, rows[1:]

    def __call__(self, batches: dict[Hashable, Batch]) -> dict[Hashable, tuple[Batch, Any]]:
        """By module, its outputs with one row for each of the batch's, and its next state."""
        said: dict[Hashable, Batch] = {name: {} for name in batches}
        for name, values in self._values(batches):
            said[name]["value"] = values
        for name, batch in batches.items():
            if hasattr(self.modules[name], "compute_q_values") and has_critic(self.modules[name]):
                with suppress(NotImplementedError):
                    q = self.modules[name].compute_q_values(_for_training(batch))
                    said[name]["q"] = q["qf_preds"] if isinstance(q, dict) else q
        unacted = {name: _fresh(batch, "actions") for name, batch in batches.items()}
        if self._explore_at is None:
            acted = self.modules.forward_inference(unacted)
        else:
            acted = self.modules.forward_exploration(unacted, t=self._explore_at)
            # Exploring turns on the noise of noisy layers.
            self._eval()
        results = {}
        for name, batch in batches.items():
            outputs = said[name] | self._policy(name, acted[name].get("action_dist_inputs"))
            shape = tree.flatten(batch["obs"])[0].shape[: 1 + ("state_in" in batch)]
            state = acted[name].get("state_out")
            results[name] = (
                {k: a for k, v in outputs.items() if (a := _as_rows(v, shape)) is not None},
                None if state is None else convert_to_torch_tensor(state, self._device),
            )
        return results

    def _values(self, batches: dict[Hashable, Batch]) -> list[tuple[Hashable, Any]]:
        """PPO asks a module for its values before any forward pass, and IMPALA after one."""
        asked = {
            name: _for_training(batch)
            for name, batch in batches.items()
            if hasattr(self.modules[name], "compute_values") and has_critic(self.modules[name])
        }
        passed, values = {}, []
        if asked and not self._values_come_first:
            with suppress(NotImplementedError):
                passed = self.modules.forward_train(asked)
        for name, batch in asked.items():
            given = {k: v for k, v in passed.get(name, {}).items() if k == "embeddings"}
            with suppress(NotImplementedError):
                values.append((name, self.modules[name].compute_values(batch, **given)))
        return values

    def _policy(self, name: Hashable, inputs: Any) -> Batch:
        if inputs is None:
            return {}
        module, inputs = self.modules[name], convert_to_torch_tensor(inputs)
        try:
            if self._explore_at is None:
                kind = module.get_inference_action_dist_cls()
            else:
                kind = module.get_exploration_action_dist_cls()
        except (NotImplementedError, ValueError):
            # A module that picks its own actions needs no distribution.
            kind = None
        if isinstance(module.action_space, gym.spaces.Box):
            if kind is None:
                return {}
            distribution = kind.from_logits(inputs)
            spread = gaussian_spread(getattr(distribution, "_dist", None))
            return {"mean": distribution.to_deterministic().sample()} | spread
        logp = None if is_built_in(kind) else kind.from_logits(inputs).logp
        return probabilities(inputs, module.action_space, logp)

    def _eval(self) -> None:
        for module in self.modules.values():
            if isinstance(module, torch.nn.Module):
                module.eval()


def _by_row(batch: Batch, shape: tuple[int, ...]) -> Batch:
    """The columns that have an entry for each step of [B] or [B, T], with those axes as one."""
    return {
        name: tree.map_structure(lambda leaf: leaf.reshape(-1, *leaf.shape[len(shape) :]), column)
        for name, column in batch.items()
        if name not in ("state_in", "next_state_in")
        and all(np.shape(leaf)[: len(shape)] == shape for leaf in tree.flatten(column))
    }


def _as_rows(output: Any, shape: tuple[int, ...]) -> Array | None:
    """A module's output for a batch of [B] or [B, 1] steps, or None if it has no such rows."""
    values = to_numpy(output) if torch.is_tensor(output) else np.asarray(output)
    if values.dtype.kind not in "fiu":
        return None
    if values.shape[: len(shape)] == shape:
        return values.reshape(shape[0], *values.shape[len(shape) :])
    # A head that squeezes its output drops the axes of length 1.
    return values.reshape(shape[0]) if values.size == shape[0] else None


def _fresh(batch: Batch, *left_out: str) -> Batch:
    """A module may edit the batch that it is given, and the tensors in it."""
    return {name: copy.deepcopy(column) for name, column in batch.items() if name not in left_out}


def _for_training(batch: Batch) -> Batch:
    """A learner's batch of sequences says how long they are, and a runner's does not."""
    fresh = _fresh(batch)
    if "state_in" in batch:
        obs = tree.flatten(batch["obs"])[0]
        fresh["seq_lens"] = torch.ones(len(obs), dtype=torch.int64, device=obs.device)
    return fresh


def _take(nested: Any, index: Any) -> Any:
    return tree.map_structure(lambda leaf: leaf[index], nested)


def _joined(*tensors: Any) -> Any:
    return torch.stack(tensors)
