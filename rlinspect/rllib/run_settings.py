"""What the checks need to know of an algorithm, as plain JSON values.

`checks/run_settings.py` reads them.
"""

from __future__ import annotations

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np
from ray.rllib.connectors.agent.clip_reward import ClipRewardAgentConnector
from ray.rllib.connectors.learner import GeneralAdvantageEstimation

from .remote.internals import has_own_learner_connector, learner_connectors, local_learner
from .remote.runner_envs import env_spaces
from .runners import Runners

Settings = dict[str, float]


def facts_of(algo: Any, groups: Mapping[str, Runners]) -> dict[str, Any]:
    """What holds for as long as the algorithm lives."""
    config = algo.config
    spaces = {
        role: next((s for s in runners.call(env_spaces) if s and isinstance(s, dict)), {})
        for role, runners in groups.items()
    }
    # An offline algorithm has no training env, and without evaluation runners RLlib uses the others.
    training = spaces.get("train") or spaces.get("eval", {})
    return {
        "spaces": training,
        "eval_spaces": spaces.get("eval") or training,
        "env_id": config.env if isinstance(config.env, str) else None,
        "multi_agent": config.is_multi_agent,
        "own_connectors": has_own_learner_connector(config),
        "own_learner_parts": _own_learner_parts(algo),
        "modules": list(map(str, config.policies)) if config.is_multi_agent else [],
        "frozen_modules": _frozen_modules(config),
        "greedy_evaluation": bool(config.explore and not algo.evaluation_config.explore),
    }


def _own_learner_parts(algo: Any) -> list[str]:
    """The names of the classes that shape a batch and are not RLlib's defaults, where known."""
    if not algo.config.enable_env_runner_and_connector_v2:
        return []
    parts = [type(connector) for connector in learner_connectors(local_learner(algo)) or ()]
    parts.append(algo.config.learner_class)
    defaults = ("ray.rllib.algorithms.", "ray.rllib.connectors.")
    return [part.__name__ for part in parts if not part.__module__.startswith(defaults)]


def _frozen_modules(config: Any) -> list[str]:
    """With a function that chooses the modules to train, any of them may be frozen."""
    trained = config.policies_to_train
    if trained is None:
        return []
    return [str(name) for name in config.policies if callable(trained) or name not in trained]


def settings_of(algo: Any) -> dict[str, Settings]:
    """By module, the numbers that RLlib now makes its batches with."""
    if algo.config.enable_env_runner_and_connector_v2:
        return _module_settings(algo)
    # Looking up a stashed policy would load it, and stash another.
    policies = algo.env_runner.policy_map.cache
    return {str(name): _policy_settings(policy) for name, policy in policies.items()}


def metrics_of(result: Mapping[Any, Any], prefix: str = "") -> dict[str, float]:
    """The numbers in a train step's result, under their paths joined by "/"."""
    found = {}
    for key, value in result.items():
        if isinstance(value, Mapping):
            found.update(metrics_of(value, f"{prefix}{key}/"))
        elif isinstance(value, Real) or _is_number_in_array(value):
            found[f"{prefix}{key}"] = float(value)
    return found


def _is_number_in_array(value: Any) -> bool:
    return isinstance(value, np.ndarray) and not value.shape and value.dtype.kind in "biuf"


def as_json(value: Any) -> Any:
    """A config's values, with the `repr` of those that are not plain."""
    if isinstance(value, Mapping):
        return {str(key): as_json(each) for key, each in value.items()}
    if isinstance(value, (list, tuple)):
        return list(map(as_json, value))
    plain = value.item() if isinstance(value, np.generic) else value
    return plain if isinstance(plain, (str, int, float, type(None))) else repr(value)


def _module_settings(algo: Any) -> dict[str, Settings]:
    learner = local_learner(algo)
    config = algo.config if learner is None else learner.config
    # Advantages and n-step sums are computed for all modules alike: RLlib ignores a module's own
    # gamma and lambda_ there, and use_gae and clip_rewards everywhere.
    connectors = learner_connectors(learner) or ()
    gae = next((c for c in connectors if isinstance(c, GeneralAdvantageEstimation)), config)
    shared = {name: getattr(gae, name, None) for name in ("gamma", "lambda_")}
    loss = {name: getattr(config, name, None) for name in ("vf_clip_param", "use_critic")}
    overrides = config.algorithm_config_overrides_per_module
    return {
        str(module): _numbers(
            shared | {name: overrides.get(module, {}).get(name, loss[name]) for name in loss}
        )
        for module in algo.config.policies
    }


def _policy_settings(policy: Any) -> Settings:
    config = policy.config
    found = {name: config.get(name) for name in ("gamma", "n_step", "vf_clip_param", "use_critic")}
    # Without a critic the targets are all 0, and without GAE they are the discounted returns.
    if config.get("use_critic", True):
        found["lambda_"] = config.get("lambda") if config.get("use_gae", True) else 1
    # The config does not say it all: Atari rewards are always clipped, and an int limit never is.
    for connector in getattr(policy.agent_connectors, "connectors", ()):
        if isinstance(connector, ClipRewardAgentConnector):
            found.update(reward_sign=connector.sign, reward_limit=connector.limit)
    return _numbers(found)


def _numbers(found: Mapping[str, Any]) -> Settings:
    # JSON has no infinity.
    return {n: min(float(value), 1e308) for n, value in found.items() if isinstance(value, Real)}
