"""Plays with old-stack Policies and their connectors, in the order in which a worker calls them."""

from __future__ import annotations

import copy
import zlib
from collections.abc import Callable, Hashable, Mapping
from types import SimpleNamespace
from typing import Any

import gymnasium as gym
import torch
import tree
from ray.rllib.policy.policy import Policy as RLlibPolicy
from ray.rllib.policy.sample_batch import DEFAULT_POLICY_ID, SampleBatch
from ray.rllib.utils.spaces.space_utils import get_original_space
from ray.rllib.utils.torch_utils import convert_to_torch_tensor
from ray.rllib.utils.typing import ActionConnectorDataType, AgentConnectorDataType

from ...capture.episode_rows import Decision
from ...capture.patches import Patches
from ...model.columns import Array
from ...model.trajectory import EpisodeData, take
from ...play.envs import spaces_of
from ...play.policy import Answer, Decisions, Player, deciding
from ...randomness import kept_random_state
from ..actions import module_action
from ..policies.configured import ConfiguredPolicy, require_fit
from ..policies.gradients import chosen_output, integrated_gradients
from ..prediction import predict
from .remote.policies import ONLY_AGENT

# Where a checkpoint was trained says nothing of where it plays.
_ON_CPU = {"num_gpus": 0, "num_gpus_per_env_runner": 0, "_fake_gpus": False}


class OldStackPolicy(ConfiguredPolicy):
    def __init__(
        self, config: Any, iteration: int, states: Mapping[str, Any], mapping: Callable[..., str]
    ) -> None:
        """`states` has what each Policy's `get_state` gave."""
        super().__init__(config, iteration)
        self.states, self.mapping = states, mapping

    def player(self, env: Any) -> Player:
        return _PolicyPlayer(self, env)


class _Policies(dict[str, Any]):
    """Builds each when it is first wanted, since a league may have hundreds."""

    def __init__(self, states: Mapping[str, Any]) -> None:
        self._states = states

    def __iter__(self) -> Any:
        return iter(self._states)

    def __missing__(self, policy_id: str) -> Any:
        state: dict[str, Any] = {**self._states[policy_id], "_optimizer_variables": None}
        spec = state["policy_spec"]
        state["policy_spec"] = {**spec, "config": {**spec["config"], **_ON_CPU}}
        with kept_random_state():
            return self.setdefault(policy_id, RLlibPolicy.from_state(copy.deepcopy(state)))


class _PolicyPlayer(Player):
    def __init__(self, policy: OldStackPolicy, env: Any) -> None:
        self._policy, self._env, self._policies = policy, env, _Policies(policy.states)

    def begin(self, answer: Answer, number: int, modules: Mapping[Hashable, Hashable]) -> None:
        for policy_id, policy in self._policies.items():
            policy.restore_connectors(copy.deepcopy(self._policy.states[policy_id]))
        self._episode = SimpleNamespace(episode_id=zlib.crc32(str(number).encode()), user_data={})
        self._policy_ids = {a: m for a, m in modules.items() if m in self._policy.states}
        self._agents: dict[Hashable, int] = {}
        self._answer, self._t = answer, -1

    def observe(self, answer: Answer) -> None:
        self._answer, self._t = answer, self._t + 1

    def decide(self, given: Decisions, *, explore: bool) -> Decisions:
        self._batches: dict[Hashable, Any] = {}
        agents = deciding(self._answer)
        try:
            return {agent: self._decide(agent, given.get(agent), explore) for agent in agents}
        except Exception as error:
            for agent in agents:
                trained = self._policies[self._policy_id(agent)].observation_space
                require_fit(get_original_space(trained), spaces_of(self._env, agent)[0], error)
            raise

    def predict(self, episode: EpisodeData) -> list[dict[str, Array]]:
        worker = SimpleNamespace(policy_map=self._policies)
        return predict(lambda call, *more: call(worker, *more), episode, new_stack=False)

    def explain(self, agent: Hashable, decision: Decision, target: str) -> Any:
        policy, batch = self._policies[self._policy_id(agent)], dict(self._batches[agent])
        action = tree.map_structure(lambda a: torch.as_tensor(a)[None], decision.outputs["actions"])
        found = []

        # This is the last that sees the outputs before they become arrays.
        def around(fetch: Callable[..., Any], *args: Any) -> Any:
            fetched, (inputs, _, model, distribution) = fetch(*args), args
            # What is fetched may be an array already. DQN's distribution is made of its Q-values.
            q = distribution.inputs if "q_values" in fetched else None
            if target == "value" and hasattr(model, "get_q_values"):
                features = model(SampleBatch(obs=inputs["obs"]), [], None)[0]
                q = model.get_q_values(features, action if action.is_floating_point() else None)[0]
            found.append(
                chosen_output(
                    target,
                    policy.action_space,
                    action,
                    value=model.value_function() if "vf_preds" in fetched else None,
                    q=q,
                    logp=distribution and distribution.logp,
                    mean=distribution and distribution.deterministic_sample,
                )
            )
            return fetched

        def output(obs: Any) -> torch.Tensor:
            if (mask := _place_of_mask(policy)) is not None and torch.is_tensor(obs):
                obs[:, mask] = torch.as_tensor(batch["obs"][:, mask])
            policy.compute_actions_from_input_dict(SampleBatch(batch | {"obs": obs}), explore=False)
            return found.pop()

        patches = Patches()
        patches.wrap(policy, "extra_action_out", around)
        try:
            return take(integrated_gradients(output, convert_to_torch_tensor(batch["obs"])), 0)
        finally:
            patches.undo()

    def _policy_id(self, agent: Hashable) -> Any:
        if agent not in self._policy_ids:
            mapping, config = self._policy.mapping, self._policy.config
            name = ONLY_AGENT if agent is None else agent
            chosen = config.is_multi_agent and mapping(name, self._episode, worker=None)
            self._policy_ids[agent] = chosen or DEFAULT_POLICY_ID
        return self._policy_ids[agent]

    def _decide(self, agent: Hashable, given: Decision | None, explore: bool) -> Decision:
        answer, policy_id = self._answer, self._policy_id(agent)
        policy, name = self._policies[policy_id], ONLY_AGENT if agent is None else agent
        values = {
            "t": self._t,
            "env_id": 0,
            "agent_index": self._agents.setdefault(agent, len(self._agents)),
            "rewards": answer.rewards.get(agent, 0.0),
            "terminateds": False,
            "truncateds": False,
            "infos": answer.infos.get(agent, {}),
            "new_obs": copy.deepcopy(answer.shown[agent]),
        }
        (seen,) = (
            d.data for d in policy.agent_connectors([AgentConnectorDataType(0, name, values)])
        )
        self._batches[agent] = dict(seen.sample_batch)
        steps = self._policy.states[policy_id]["global_timestep"]
        computed = policy.compute_actions_from_input_dict(seen.sample_batch, explore, steps)
        action, states, fetched = take(computed, 0)
        for_env, states, fetched = policy.action_connectors(
            ActionConnectorDataType(0, name, seen.raw_dict, (action, states, fetched))
        ).output
        told = {**fetched, "actions": action}
        if given is not None:
            for_env, told = given.action, dict(given.outputs)
            if "actions" not in told:
                space = spaces_of(self._env, agent)[1]
                told["actions"] = module_action(for_env, space, self._policy.config)
        policy.agent_connectors.on_policy_output(
            ActionConnectorDataType(0, name, seen.raw_dict, (told["actions"], states, fetched))
        )
        module_id = None if agent is None else policy_id
        return Decision(for_env, module_id, seen.raw_dict["new_obs"], told)


def _place_of_mask(policy: Any) -> slice | None:
    """Where an action mask lies in an observation that RLlib has flattened."""
    space = get_original_space(policy.observation_space)
    if not (isinstance(space, gym.spaces.Dict) and "action_mask" in space.spaces):
        return None
    start = sum(gym.spaces.flatdim(space[key]) for key in space.spaces if key < "action_mask")
    return slice(start, start + gym.spaces.flatdim(space["action_mask"]))
