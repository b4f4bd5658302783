"""Faults to plant, each with the code that names it."""

from collections.abc import Callable
from typing import NamedTuple

import gymnasium as gym
import numpy as np
from ray.rllib.connectors.env_to_module import FlattenObservations

from .setups import connectors
from .wrappers import (
    DeadDimension,
    DroppedAction,
    Lottery,
    NeverTerminal,
    NoiseObserved,
    OwnSeed,
    RunningTotal,
    StaleCounter,
    WrongSign,
)


def _large_integers(env):
    space = gym.spaces.Box(-(10**6), 10**6, env.observation_space.shape, np.int32)
    return gym.wrappers.TransformObservation(env, lambda obs: (obs * 5000).astype(np.int32), space)


def _mirrored(env):
    return gym.wrappers.TransformObservation(env, np.negative, env.observation_space)


def _rate(rate, **model):
    def change(config, setup):
        rates = ["actor_lr", "critic_lr"] if setup.algorithm == "SAC" else ["lr"]
        config.training(**dict.fromkeys(rates, rate))
        config.rl_module(model_config=config.model_config | model)

    return change


def _as_floats(config, setup):
    config.env_runners(env_to_module_connector=lambda *_: FlattenObservations())


def _unfiltered_evaluation(config, setup):
    overrides = {"_env_to_module_connector": connectors(setup, filtered=False)}
    config.evaluation(evaluation_config=overrides)


def _wild_updates(config, setup):
    config.training(lr=0.02, clip_param=100.0, kl_coeff=0.0, num_epochs=10)


def _one_module(config, setup):
    config.multi_agent(policy_mapping_fn=lambda *_, **__: "first")


class Fault(NamedTuple):
    code: str
    wrap: Callable = lambda env: env
    change: Callable = lambda config, setup: None
    only_in_evaluation: bool = False


FAULTS = {
    "stale_counter": Fault("short-episodes", StaleCounter),
    "own_seed": Fault("same-starts", OwnSeed),
    "running_total": Fault("cumulative-reward", RunningTotal),
    "flat_reward": Fault(
        "constant-reward", lambda env: gym.wrappers.TransformReward(env, lambda _: -1.0)
    ),
    "unpaid": Fault("no-reward", lambda env: gym.wrappers.TransformReward(env, lambda _: 0.0)),
    "lottery": Fault("sparse-reward", Lottery),
    "dropped_action": Fault("ineffective-actions", DroppedAction),
    "dead_dimension": Fault("ineffective-actions", DeadDimension),
    "wrong_sign": Fault("reward-hacking", WrongSign),
    "mirrored_evaluation": Fault("evaluation-gap", _mirrored, only_in_evaluation=True),
    "unfiltered_evaluation": Fault("evaluation-gap", change=_unfiltered_evaluation),
    "noise_observed": Fault("not-learning", NoiseObserved),
    "frozen": Fault("not-learning", change=_rate(1e-9)),
    "myopic": Fault("not-learning", change=lambda config, _: config.training(gamma=0.0)),
    "wild_updates": Fault("policy-jump", change=_wild_updates),
    "never_terminal": Fault(
        "value-divergence", NeverTerminal, lambda config, _: config.training(gamma=1.05)
    ),
    "huge_rate": Fault("dead-units", change=_rate(0.3, fcnet_activation="relu")),
    "one_module": Fault("unused-module", change=_one_module),
    "large_integers": Fault("observation-scale", _large_integers, _as_floats),
}
