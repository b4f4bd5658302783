"""The runs that the examples in docstrings and docs take for granted."""

import gymnasium as gym
from ray import tune

from tests.offline.marked import new_stack, write_json, write_parquet
from tests.support import configs
from tests.support.envs import TOGETHER, Game


class Costly(gym.Wrapper):
    """CartPole, with the infos that the examples name."""

    def step(self, action):
        obs, reward, terminated, truncated, _ = super().step(action)
        info = {"cost": abs(obs[0]), "speed": abs(obs[1]), "success": truncated, "temperature": 20}
        return obs, reward, terminated, truncated, info


def costly_cartpole():
    tune.register_env("costly", lambda _: Costly(gym.make("CartPole-v1")))
    return "costly"


def on_policy(folder):
    return configs.ppo(costly_cartpole(), batch=200).training(vf_clip_param=0.01)


def off_policy(folder, steps=70):
    return configs.dqn(costly_cartpole(), steps=steps)


def self_play(folder):
    modules = {"a": "main", "b": "random"}
    return configs.ppo(Game, {"script": TOGETHER}).multi_agent(
        policies=set(modules.values()), policy_mapping_fn=lambda agent, *_, **__: modules[agent]
    )


def offline(folder):
    write_json(folder / "d.json", 4)
    return new_stack([write_parquet(folder / name, mark) for mark, name in enumerate("ab", 1)])
