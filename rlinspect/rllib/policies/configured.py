"""A policy that comes with an algorithm's config, and the envs that the config describes."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Callable, Collection
from functools import partial
from typing import Any

import gymnasium as gym
from ray.rllib.env.env_context import EnvContext
from ray.rllib.env.wrappers.atari_wrappers import is_atari, wrap_deepmind
from ray.rllib.utils.error import EnvError

from ...capture.copies import independent_copy, turn_videos_off
from ...errors import ArgumentError
from ...play.envs import MakeEnv, Origin, creator_of
from ...play.policy import Policy
from ..remote.internals import env_creator, is_registered_with_tune


class ConfiguredPolicy(Policy):
    def __init__(self, config: Any, iteration: int) -> None:
        self.training_config, self.iteration, self.gamma = config, iteration, config.gamma
        self.config = config.get_evaluation_config_object()
        self.envs_in_use: Collection[int] = ()

    def env_maker(self, given: Any) -> MakeEnv | None:
        return env_maker(self.training_config, given, self.envs_in_use)


def require_fit(trained: gym.Space[Any], shown: gym.Space[Any], error: Exception) -> None:
    """Call this when a policy has raised, since one that works may have any space."""
    if trained.shape != shown.shape:
        raise ArgumentError(
            f"The policy was trained on observations of {trained}, and this env gives it {shown}. "
            "Give an env= that is made and wrapped as in training."
        ) from error


def env_maker(config: Any, given: Any, in_use: Collection[int]) -> MakeEnv | None:
    """For the env of an episode's phase, made as a runner makes it.

    `given` is a user's `env=` or None. `in_use` has the ids of the envs that runners are stepping.
    """
    makers = {}
    for phase, own in (("train", config), ("eval", config.get_evaluation_config_object())):
        if given is not None and not is_registered_with_tune(given):
            makers[phase] = own, creator_of(given)
        elif (env := own.env if given is None else given) is not None:
            makers[phase] = own, _creator(env)
    return partial(_make, makers, in_use, given is not None) if makers else None


def _creator(env: Any) -> Callable[[Any], Any]:
    if isinstance(env, str) and env in gym.registry and not is_registered_with_tune(env):
        # Another process may lack the registration.
        return partial(_from_spec, gym.registry[env])
    return env_creator(env)


def _from_spec(spec: Any, context: Any) -> Any:
    return gym.make(spec, **context)


def _make(
    makers: dict[str, tuple[Any, Callable[[Any], Any]]],
    in_use: Collection[int],
    is_given: bool,
    origin: Origin,
) -> Any:
    config, create = makers.get(origin.phase) or next(iter(makers.values()))
    old_stack = not config.enable_env_runner_and_connector_v2
    context = EnvContext(
        copy.deepcopy(config.env_config),
        worker_index=origin.runner,
        vector_index=origin.env_index * old_stack,
        num_workers=config.num_env_runners,
    )
    try:
        env = create(context)
    except EnvError as error:
        raise ArgumentError(
            f"The config's env {config.env!r} is not registered in this process. Register it as the "
            "training script did, or give a function that makes it: env=lambda config: MyEnv(config)."
        ) from error
    # A registered function may return one env again and again. Ray hands out copies of both.
    is_training = id(env.unwrapped) in in_use or (in_use and _holds(create, env))
    if is_training and (env := independent_copy(env)) is None:
        raise ArgumentError(
            "The function that should make an env returns the one that is training, and a copy of "
            "that could share its simulator. Give env=, a function that makes a new one."
        )
    if not is_given:
        turn_videos_off(env)
    if old_stack and is_atari(env) and config.preprocessor_pref == "deepmind":
        stacks, every = config.model.get("framestack") is True, context.get("frameskip") == 1
        return wrap_deepmind(env, config.model.get("dim"), framestack=stacks, noframeskip=every)
    return env


def _holds(create: Callable[[Any], Any], env: Any) -> bool:
    """Whether the function got the env from a variable, and did not make it."""
    if not inspect.isfunction(create):
        return False
    found = inspect.getclosurevars(create)
    held = *found.nonlocals.values(), *found.globals.values()
    return any(isinstance(own, gym.Env) and own.unwrapped is env.unwrapped for own in held)
