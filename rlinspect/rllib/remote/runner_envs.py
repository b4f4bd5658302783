"""Where a runner of either API stack keeps its envs and their episodes."""

from __future__ import annotations

from typing import Any

import gymnasium as gym
from gymnasium.vector import VectorWrapper
from ray.rllib.env.multi_agent_env import MultiAgentEnv

from ...capture.options import Options
from ...capture.probe import probe_obstacle
from ...capture.spaces import described
from ...capture.sub_envs import as_vector


def vector_of(runner: Any) -> Any:
    """The runner's vector env, or a stand-in. None if the old stack's envs are out of reach."""
    if not hasattr(runner, "async_env"):
        return runner.env.unwrapped
    envs = runner.async_env.get_sub_environments()
    return as_vector(envs) if envs and all(isinstance(env, gym.Env) for env in envs) else None


def users_vector(runner: Any) -> Any:
    """A single-agent runner's env without RLlib's own wrapper, which is the outermost."""
    return getattr(runner.env, "env", runner.env)


def env_layers(runner: Any) -> list[Any]:
    """A new stack runner's env, and each vector env inside it."""
    layers = [runner.env]
    while isinstance(layers[-1], VectorWrapper):
        layers.append(layers[-1].env)
    return layers


def objection(runner: Any, options: Options, phase: str) -> str | None:
    return None if runner.env is None else probe_obstacle(vector_of(runner), options, phase)


def env_spaces(runner: Any) -> dict[str, Any]:
    env = runner.env
    if env is None:
        return {}
    if not hasattr(runner, "async_env"):
        shown, taken = env.single_observation_space, env.single_action_space
        if not runner.config.is_multi_agent:
            return described({"": (shown, taken)})
        return described({str(a): (own, taken.spaces.get(a)) for a, own in shown.spaces.items()})
    if isinstance(env, MultiAgentEnv):
        return described(
            {
                str(a): (env.get_observation_space(a), env.get_action_space(a))
                for a in env.possible_agents
            }
        )
    return described({"": (env.observation_space, env.action_space)})
