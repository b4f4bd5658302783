"""Plays with RLModules and their connectors, in the order in which an EnvRunner calls them."""

from __future__ import annotations

import copy
import hashlib
from collections.abc import Callable, Hashable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from types import SimpleNamespace
from typing import Any

import gymnasium as gym
import numpy as np
import torch
import tree
from gymnasium.vector.utils import concatenate, create_empty_array
from ray.rllib.core import DEFAULT_MODULE_ID
from ray.rllib.env.multi_agent_episode import MultiAgentEpisode
from ray.rllib.env.single_agent_episode import SingleAgentEpisode
from ray.rllib.env.vector.sync_vector_multi_agent_env import SyncVectorMultiAgentEnv

from ...capture.episode_rows import Decision
from ...errors import ArgumentError
from ...model.columns import Array
from ...model.trajectory import EpisodeData, take
from ...play.envs import is_multi_agent, is_pettingzoo, spaces_of
from ...play.policy import Answer, Decisions, Player, deciding
from ..actions import module_action
from ..policies.configured import ConfiguredPolicy, require_fit
from ..policies.gradients import chosen_output, integrated_gradients
from ..prediction import predict
from ..remote.numbering import is_rllibs
from ..remote.prediction import has_critic
from .connectors import rewriting

_CPU = torch.device("cpu")


class ModulePolicy(ConfiguredPolicy):
    def __init__(
        self, config: Any, iteration: int, modules: Any, states: Mapping[str, Any], steps: int
    ) -> None:
        """`states` are those of a runner's two pipelines, and `steps` is how many were sampled."""
        super().__init__(config, iteration)
        self.modules, self.states, self.steps = modules, states, steps
        for module in modules.values():
            if isinstance(module, torch.nn.Module):
                module.to(_CPU)

    def player(self, env: Any) -> Player:
        if is_pettingzoo(env) or is_multi_agent(env) != self.config.is_multi_agent:
            kind = "RLlib's MultiAgentEnv" if self.config.is_multi_agent else "a single-agent env"
            raise ArgumentError(
                f"This policy plays {kind}, and was given a {type(env.unwrapped).__name__}. Give an "
                "env= that is made and wrapped as in training."
            )
        return (
            _MultiAgentPlayer(self, env) if is_multi_agent(env) else _SingleAgentPlayer(self, env)
        )


class _ModulePlayer(Player):
    _episode: Any
    # The latest step's batch, and the connectors that it has yet to go through.
    _batch: Any
    _left: list[Any]

    def __init__(self, policy: ModulePolicy, env: Any, vector: Any, module: Any) -> None:
        self._policy, self._config, self._env, self._module = policy, policy.config, env, module
        # The user's connectors are made for a vector env. It is never stepped, and must not close
        # the env when it is collected.
        self._vector, vector.closed = vector, True
        self._pipelines = {
            "env_to_module": _built(
                self._config.build_env_to_module_connector, vector, device=_CPU
            ),
            "module_to_env": _built(self._config.build_module_to_env_connector, vector),
        }
        self._to_module, self._to_env = self._pipelines.values()
        for name, pipeline in self._pipelines.items():
            pipeline.set_state(copy.deepcopy(policy.states.get(name, {})))
        self._states = {name: pipeline.get_state() for name, pipeline in self._pipelines.items()}
        self._rewriting = rewriting(self._to_module)
        self._batching = [c for c in self._to_module.connectors if c not in self._rewriting]
        connectors = [*self._to_module.connectors, *self._to_env.connectors]
        own = not all(map(is_rllibs, connectors))
        # Otherwise nothing that comes later depends on what the module made of a given step.
        self._remembers = own or any(each.is_stateful() for each in policy.modules.values())

    def begin(self, answer: Answer, number: int, modules: Mapping[Hashable, Hashable]) -> None:
        for name, pipeline in self._pipelines.items():
            pipeline.set_state(copy.deepcopy(self._states[name]))
        self._shared: dict[str, Any] = {}
        self._answer = answer
        self._start(hashlib.sha256(str(number).encode()).hexdigest()[:32], answer, modules)

    def decide(self, given: Decisions, *, explore: bool) -> Decisions:
        agents, chosen = deciding(self._answer), dict[Hashable, dict[str, Any]]()
        if self._remembers or any(agent not in given for agent in agents):
            chosen = self._forward(self._inputs(explore=explore), explore=explore)
        else:
            self._batch, self._left = self._through(self._rewriting, {}), self._batching
        self._decisions, self._outputs = {}, {}
        for agent in agents:
            part, outputs = self._part(agent), chosen.get(agent, {})
            if agent in given:
                action, told = given[agent].action, dict(given[agent].outputs)
                if "actions" not in told:
                    space = spaces_of(self._env, agent)[1]
                    told["actions"] = module_action(action, space, self._config)
            else:
                action, told = outputs.pop("actions_for_env", outputs["actions"]), outputs
            kept = {k: v for k, v in outputs.items() if k not in ("actions", "actions_for_env")}
            self._outputs[agent] = kept if self._remembers else {}
            module_id = None if agent is None else part.module_id
            self._decisions[agent] = Decision(action, module_id, part.get_observations(-1), told)
        return self._decisions

    def predict(self, episode: EpisodeData) -> list[dict[str, Array]]:
        return predict(lambda call, *more: call(self._learner, *more), episode, new_stack=True)

    def explain(self, agent: Hashable, decision: Decision, target: str) -> Any:
        batch = self._batch = self._through(self._left, self._batch)
        self._left = []
        module_id = decision.module or DEFAULT_MODULE_ID
        module, own = self._policy.modules[module_id], self._own_row(batch, agent)
        action = tree.map_structure(torch.as_tensor, decision.outputs["actions"])
        leading = (0, 0) if module.is_stateful() else 0
        actions = tree.map_structure(lambda a: a[None, None] if leading else a[None], action)

        def output(obs: Any) -> torch.Tensor:
            return _output(module, {**own, "obs": obs}, actions, target)

        return take(integrated_gradients(output, own["obs"]), leading)

    @cached_property
    def _learner(self) -> Any:
        """All that `predict` needs of one."""
        config = self._policy.training_config
        return SimpleNamespace(
            module=self._policy.modules,
            config=config,
            device=_CPU,
            _learner_connector=_built(
                config.build_learner_connector,
                self._vector.single_observation_space,
                self._vector.single_action_space,
            ),
        )

    def _context(self, *, explore: bool) -> dict[str, Any]:
        shared = {"rl_module": self._module, "episodes": [self._episode]}
        return shared | {"explore": explore, "shared_data": self._shared}

    def _through(self, connectors: list[Any], batch: Any) -> Any:
        for connector in connectors:
            batch = connector(**self._context(explore=False), batch=batch)
        return batch

    def _inputs(self, *, explore: bool) -> dict[Any, Any]:
        self._batch, self._left = self._to_module(**self._context(explore=explore), batch={}), []
        # A module may take its batch apart.
        return tree.map_structure(lambda leaf: leaf, self._batch)

    def _forward(self, batch: dict[Any, Any], *, explore: bool) -> dict[Hashable, dict[str, Any]]:
        if not batch:
            return {}
        forward = self._module.forward_inference
        if explore:
            forward = partial(self._module.forward_exploration, t=self._policy.steps)
        try:
            with torch.no_grad():
                to_env = self._to_env(**self._context(explore=explore), batch=forward(batch))
        except Exception as error:
            for agent in deciding(self._answer):
                shown = self._to_module.observation_space
                module = self._policy.modules[self._part(agent).module_id or DEFAULT_MODULE_ID]
                require_fit(
                    module.observation_space, shown if agent is None else shown[agent], error
                )
            raise
        return self._by_agent(to_env)

    def _start(self, id_: str, answer: Answer, modules: Mapping[Hashable, Hashable]) -> None:
        raise NotImplementedError

    def _part(self, agent: Hashable) -> Any:
        """The agent's own SingleAgentEpisode."""
        raise NotImplementedError

    def _by_agent(self, to_env: Mapping[str, Any]) -> dict[Hashable, dict[str, Any]]:
        raise NotImplementedError

    def _own_row(self, batch: dict[Any, Any], agent: Hashable) -> dict[str, Any]:
        raise NotImplementedError


class _SingleAgentPlayer(_ModulePlayer):
    def __init__(self, policy: ModulePolicy, env: Any) -> None:
        vector = gym.vector.SyncVectorEnv([lambda: env])
        super().__init__(policy, env, vector, policy.modules[DEFAULT_MODULE_ID])

    def observe(self, answer: Answer) -> None:
        self._answer = answer
        self._episode.add_env_step(
            self._as_in_vector(answer.shown[None]),
            self._decisions[None].outputs["actions"],
            answer.rewards[None],
            answer.infos[None],
            extra_model_outputs=self._outputs[None],
        )

    def _start(self, id_: str, answer: Answer, _: Mapping[Hashable, Hashable]) -> None:
        shown, taken = self._env.observation_space, self._env.action_space
        self._episode = SingleAgentEpisode(id_, observation_space=shown, action_space=taken)
        self._episode.add_env_reset(self._as_in_vector(answer.shown[None]), answer.infos[None])

    def _as_in_vector(self, obs: Any) -> Any:
        """A copy in the types of the space."""
        space = self._env.observation_space
        if isinstance(space, gym.spaces.Box):
            return np.array(obs, space.dtype)
        return take(concatenate(space, [obs], create_empty_array(space, 1)), 0)

    def _part(self, _: Hashable) -> Any:
        return self._episode

    def _by_agent(self, to_env: Mapping[str, Any]) -> dict[Hashable, dict[str, Any]]:
        return {None: {k: v[0] if type(v) is list else take(v, 0) for k, v in to_env.items()}}

    def _own_row(self, batch: dict[Any, Any], _: Hashable) -> dict[str, Any]:
        return batch


class _MultiAgentPlayer(_ModulePlayer):
    def __init__(self, policy: ModulePolicy, env: Any) -> None:
        super().__init__(policy, env, SyncVectorMultiAgentEnv([lambda: env]), policy.modules)

    def observe(self, answer: Answer) -> None:
        self._answer = answer
        # RLlib's episodes keep what they are given, and connectors write into it.
        shown, rewards, terminated, truncated, infos = (dict(part) for part in answer)
        self._episode.add_env_step(
            observations=copy.deepcopy(shown),
            actions={agent: each.outputs["actions"] for agent, each in self._decisions.items()},
            rewards=rewards,
            infos=infos,
            terminateds=terminated,
            truncateds=truncated,
            extra_model_outputs=self._outputs,
        )

    def _start(self, id_: str, answer: Answer, modules: Mapping[Hashable, Hashable]) -> None:
        def module_of(agent: Hashable, episode: Any, **more: Any) -> Hashable:
            if (known := modules.get(agent)) is not None and known in self._module:
                return known
            return self._config.policy_mapping_fn(agent, episode, **more)

        spaces = {a: spaces_of(self._env, a) for a in self._env.unwrapped.possible_agents}
        self._episode = MultiAgentEpisode(
            id_,
            observation_space={agent: own[0] for agent, own in spaces.items()},
            action_space={agent: own[1] for agent, own in spaces.items()},
            agent_to_module_mapping_fn=module_of,
        )
        self._episode.add_env_reset(
            observations=copy.deepcopy(dict(answer.shown)), infos=dict(answer.infos)
        )

    def _part(self, agent: Hashable) -> Any:
        return self._episode.agent_episodes[agent]

    def _by_agent(self, to_env: Mapping[str, Any]) -> dict[Hashable, dict[str, Any]]:
        agents = to_env["actions"][0]
        return {a: {k: v[0][a] for k, v in to_env.items() if a in v[0]} for a in agents}

    def _own_row(self, batch: dict[Any, Any], agent: Hashable) -> dict[str, Any]:
        module_id = self._part(agent).module_id
        rows = self._shared["memorized_map_structure"][module_id]
        row = [each[1] for each in rows].index(agent)
        return take(batch[module_id], slice(row, row + 1))


def _built(build: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    """A pipeline, made on a thread of its own.

    Each of RLlib's connectors calls `inspect.stack()`, which searches all modules for a frame such as
    a notebook cell's. That adds up to 0.3 s, and a new thread's stack has no such frame.
    """
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(build, *arguments, **options).result()


def _output(module: Any, batch: dict[str, Any], actions: Any, target: str) -> torch.Tensor:
    """The one number, or the mean action, that `explain` attributes."""
    value = q = None
    if "state_in" in batch:
        batch["seq_lens"] = torch.ones(1, dtype=torch.int64)
    # A module with a policy head acts by that, and not by its Q-values.
    wants_critic = has_critic(module) and (target == "value" or not hasattr(module, "pi"))
    if wants_critic and hasattr(module, "compute_q_values"):
        q = module.compute_q_values({**batch, "actions": actions})
        q = q["qf_preds"] if isinstance(q, dict) else q
    elif wants_critic and target == "value" and hasattr(module, "compute_values"):
        value = module.compute_values(batch)
    distribution = None
    if target == "action" and q is None:
        inputs = module.forward_inference(batch).get("action_dist_inputs")
        if inputs is not None:
            distribution = module.get_inference_action_dist_cls().from_logits(inputs)
    mean = distribution and (lambda: distribution.to_deterministic().sample())
    logp = distribution and distribution.logp
    return chosen_output(
        target, module.action_space, actions, value=value, q=q, logp=logp, mean=mean
    )
