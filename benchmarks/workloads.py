"""What people train on, as PPO configs with a local runner."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import gymnasium as gym
import numpy as np
from ray import tune
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.env.wrappers.pettingzoo_env import ParallelPettingZooEnv, PettingZooEnv


class Workload(NamedTuple):
    make_config: Callable[[], PPOConfig]
    envs: int
    # Of one timed sample.
    steps: int
    # The most that sampling may cost when attached, against plain.
    target: float

    def config(self):
        config = self.make_config().debugging(seed=0, log_sys_usage=False)
        return config.env_runners(num_env_runners=0, num_envs_per_env_runner=self.envs)


def _cartpole():
    return PPOConfig().environment("CartPole-v1")


def _half_cheetah():
    return PPOConfig().environment("HalfCheetah-v5")


def make_atari(config):
    import ale_py
    from ray.rllib.env.wrappers.atari_wrappers import wrap_atari_for_new_api_stack

    gym.register_envs(ale_py)
    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    env = gym.make(f"ALE/{config['game']}-v5", frameskip=1, repeat_action_probability=0.0)
    return wrap_atari_for_new_api_stack(env, dim=64, framestack=4)


def _atari(game):
    """The wrappers and the network are those of RLlib's own Atari example."""
    tune.register_env("atari", make_atari)
    filters = [[16, 4, 2], [32, 4, 2], [64, 4, 2], [128, 4, 2]]
    model = {"conv_filters": filters, "head_fcnet_hiddens": [256], "vf_share_layers": True}
    return PPOConfig().environment("atari", env_config={"game": game}).rl_module(model_config=model)


class _WithMasks(ParallelPettingZooEnv):
    def step(self, actions):
        *answer, infos = super().step(actions)
        return *answer, {agent: {"action_mask": np.ones(5, np.int8)} for agent in infos}


def _make_spread(config):
    from mpe2 import simple_spread_v4

    if config.get("turns"):
        return PettingZooEnv(simple_spread_v4.env(N=3))
    wrapper = _WithMasks if config.get("masks") else ParallelPettingZooEnv
    return wrapper(simple_spread_v4.parallel_env(N=3))


def _spread(**env_config):
    tune.register_env("spread", _make_spread)
    config = PPOConfig().environment("spread", env_config=env_config)
    return config.multi_agent(policies={"shared"}, policy_mapping_fn=lambda *_, **__: "shared")


WORKLOADS = {
    "CartPole, 1 env": Workload(_cartpole, 1, 1000, 1.015),
    "CartPole, 16 envs": Workload(_cartpole, 16, 4000, 1.04),
    "CartPole, 256 envs": Workload(_cartpole, 256, 12_800, 1.02),
    "HalfCheetah, 16 envs": Workload(_half_cheetah, 16, 4000, 1.03),
    "Pong, 8 envs": Workload(partial(_atari, "Pong"), 8, 800, 1.05),
    "MsPacman, 8 envs": Workload(partial(_atari, "MsPacman"), 8, 800, 1.05),
    "simple_spread, 3 agents": Workload(_spread, 1, 400, 1.03),
    "simple_spread, with an array in each info": Workload(
        partial(_spread, masks=True), 1, 400, 1.03
    ),
    "simple_spread, turn by turn": Workload(partial(_spread, turns=True), 1, 600, 1.03),
}
