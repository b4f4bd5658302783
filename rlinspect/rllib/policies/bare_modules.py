"""RLModules that come with no config."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.core import DEFAULT_MODULE_ID

from ...errors import ArgumentError
from ...play.envs import is_multi_agent
from ...play.policy import Player, Policy
from ..new_stack.player import ModulePolicy


class BareModules(Policy):
    """They get RLlib's default connectors. An agent plays the module of its name, or the only one."""

    def __init__(self, module: Any) -> None:
        self._modules = module.as_multi_rl_module()
        if self._modules is not module:
            # RLlib has built it anew, with other weights.
            self._modules.set_state({DEFAULT_MODULE_ID: module.get_state()})

    def player(self, env: Any) -> Player:
        config, names = AlgorithmConfig(), list(self._modules.keys())

        def module_of(agent: Hashable, *_: Any, **__: Any) -> Hashable:
            if agent not in names and len(names) > 1:
                raise ArgumentError(
                    f"None of the modules {names} has the name of the agent {agent!r}. Give the "
                    "algorithm or its checkpoint, which know who plays which."
                )
            return agent if agent in names else names[0]

        if is_multi_agent(env):
            # RLlib takes a config with only the default module for a single-agent one.
            config.multi_agent(policies={*names, "other"}, policy_mapping_fn=module_of)
        return ModulePolicy(config, 0, self._modules, {}, 0).player(env)
