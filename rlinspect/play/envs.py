"""Making an env, and the few things in which the kinds of env differ."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import gymnasium as gym

from ..capture.sub_envs import simulator_of
from ..errors import ArgumentError

# What the parameter that takes RLlib's `env_config` is usually called.
_CONFIG_NAMES = ("config", "env_config", "cfg", "env_context", "ctx")


class Origin(NamedTuple):
    """Where an episode was sampled. An env may depend on its phase's config and on its runner."""

    phase: str = "eval"
    runner: int = 0
    env_index: int = 0


MakeEnv = Callable[[Origin], Any]


def given_env(given: Any) -> MakeEnv:
    """From a user's `env=`, where there is no config to make it with."""
    return partial(_without_config, creator_of(given))


def _without_config(create: Callable[[Any], Any], _: Origin) -> Any:
    return create({})


def creator_of(given: Any) -> Callable[[Any], Any]:
    """A user's `env=` as a function of an `env_config`, which an id goes without."""
    if isinstance(given, str):
        # Another process may lack the registration.
        return partial(_created, partial(_from_id, gym.registry.get(given, given)), False)
    if not callable(given):
        raise ArgumentError(
            f"env= takes a Gymnasium id or a function that makes an env, not a {type(given).__name__}. "
            "For example: env='CartPole-v1' or env=lambda: MyEnv()."
        )
    first = next(iter(inspect.signature(given).parameters.values()), None)
    takes_config = first is not None and (
        first.name in _CONFIG_NAMES
        or (first.default is first.empty and first.kind <= first.POSITIONAL_OR_KEYWORD)
    )
    return partial(_created, given, takes_config)


def _from_id(spec: Any) -> Any:
    try:
        return gym.make(spec)
    except gym.error.UnregisteredEnv as error:
        raise ArgumentError(
            f"env={spec!r} is not registered with Gymnasium: {error} Import the package that "
            "registers it, or give a function that makes the env."
        ) from error


def _created(create: Callable[..., Any], takes_config: bool, config: Any) -> Any:
    env = create(config) if takes_config else create()
    if isinstance(env, gym.vector.VectorEnv) or not hasattr(env, "unwrapped"):
        raise ArgumentError(f"env= made a {type(env).__name__}. It has to make one single env.")
    return env


def close_env(env: Any) -> None:
    """One that draws with pygame would quit it, and so break the drawing of training's envs."""
    parts = vars(simulator_of(env.unwrapped)).values()
    if not any(type(part).__module__.startswith("pygame") for part in parts):
        env.close()


@contextmanager
def closed_after(env: Any) -> Iterator[Any]:
    try:
        yield env
    finally:
        close_env(env)


def is_pettingzoo(env: Any) -> bool:
    return not isinstance(env, gym.Env)


def is_multi_agent(env: Any) -> bool:
    # RLlib's MultiAgentEnv is a gym.Env in name only.
    return is_pettingzoo(env) or hasattr(env.unwrapped, "get_observation_space")


def spaces_of(env: Any, agent: Hashable) -> tuple[gym.Space[Any], gym.Space[Any]]:
    if is_pettingzoo(env):
        return env.observation_space(agent), env.action_space(agent)
    if is_multi_agent(env):
        return env.unwrapped.get_observation_space(agent), env.unwrapped.get_action_space(agent)
    return env.observation_space, env.action_space
