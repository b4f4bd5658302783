"""Faults to plant, each with the code that names it."""

from collections.abc import Callable
from typing import NamedTuple

import gymnasium as gym
import numpy as np

from .setups import connectors


class StaleCounter(gym.Wrapper):
    """Its reset forgets the count of steps."""

    steps = 0

    def step(self, action):
        obs, reward, terminated, truncated, info = super().step(action)
        self.steps += 1
        return obs, reward, terminated, truncated or self.steps >= 300, info


class OwnSeed(gym.Wrapper):
    seed = 7

    def reset(self, *, seed=None, options=None):
        seed, self.seed = self.seed, None
        return super().reset(seed=seed, options=options)


class Totalling(gym.Wrapper):
    def reset(self, **options):
        self.total = 0.0
        return super().reset(**options)

    def step(self, action):
        obs, reward, terminated, truncated, info = super().step(action)
        self.total += reward
        return obs, self.pay(reward, terminated or truncated), terminated, truncated, info


class RunningTotal(Totalling):
    def pay(self, reward, over):
        return self.total


class Lottery(Totalling):
    """Pays for something that happens in one episode of a hundred."""

    def pay(self, reward, over):
        return float(over and self.np_random.random() < 0.01)


class WrongSign(Totalling):
    """Success is a true return above a random policy's median, and it pays the opposite."""

    def __init__(self, env):
        super().__init__(env)
        env.reset(seed=0)
        env.action_space.seed(0)
        self.usual = np.median([self._random_return() for _ in range(21)])

    def _random_return(self):
        self.env.reset()
        total, over = 0.0, False
        while not over:
            _, reward, *flags, _ = self.env.step(self.action_space.sample())
            total, over = total + reward, any(flags)
        return total

    def pay(self, reward, over):
        return -reward

    def step(self, action):
        obs, reward, terminated, truncated, info = super().step(action)
        success = (terminated or truncated) and self.total > self.usual
        return obs, reward, terminated, truncated, info | {"success": bool(success)}


class DroppedAction(gym.ActionWrapper):
    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self.action_space.seed(seed + 1000)
        return super().reset(seed=seed, options=options)

    def action(self, action):
        return self.action_space.sample()


class DeadDimension(gym.ActionWrapper):
    def action(self, action):
        return np.append(action[:-1], 0)


class NoiseObserved(gym.ObservationWrapper):
    def observation(self, obs):
        return self.np_random.uniform(-0.1, 0.1, obs.shape).astype(obs.dtype)


class NeverTerminal(gym.Wrapper):
    """Reports each end as a time limit, and pays 1 for each step."""

    def step(self, action):
        obs, _, terminated, truncated, info = super().step(action)
        return obs, 1.0, False, terminated or truncated, info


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


def _unfiltered(config, setup):
    config.env_runners(env_to_module_connector=connectors(setup, filtered=False))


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
    "large_integers": Fault("observation-scale", _large_integers, _unfiltered),
}
