"""Envs with each kind of space, for the tests of what is exported."""

import gymnasium as gym
import numpy as np

from tests.support.simulators import Drift


def nested():
    env, space = Drift(), Drift.observation_space
    spaces = {"at": space, "more": gym.spaces.Tuple([gym.spaces.Discrete(5, start=-1), space])}
    return gym.wrappers.TransformObservation(
        env, lambda obs: {"at": obs, "more": (int(obs[2]) - 1, -obs)}, gym.spaces.Dict(spaces)
    )


ENVS = {
    "cartpole": lambda: gym.make("CartPole-v1"),
    "pendulum": lambda: gym.make("Pendulum-v1", max_episode_steps=9),
    "lake": lambda: gym.make("FrozenLake-v1"),
    "nested": nested,
    "doubles": lambda: gym.wrappers.DtypeObservation(gym.make("CartPole-v1"), np.float64),
    "several": lambda: Drift({"action_space": gym.spaces.MultiDiscrete([2, 3])}),
}
