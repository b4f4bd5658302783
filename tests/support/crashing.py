"""Envs that raise. They import no RLlib, so that a script with one starts quickly."""

import gymnasium as gym
import numpy as np


class Fragile(gym.Env):
    """Shows (episode, last action, t), and pays the action.

    Config: `lengths`, and where it goes wrong once: `step` (after so many steps), and `reset` or
    `nan` (in that episode's reset).
    """

    observation_space = gym.spaces.Box(-np.inf, np.inf, (3,), np.float32)
    action_space = gym.spaces.Discrete(3)

    def __init__(self, config=None):
        self.config = dict(config or {})
        self.episode, self.steps = -1, 0

    def reset(self, *, seed=None, options=None):
        self.episode, self.t = self.episode + 1, 0
        self.slip("reset", self.episode)
        return self.observe(np.nan if self.config.get("nan") == self.episode else 0), {}

    def step(self, action):
        self.slip("step", self.steps)
        self.t, self.steps = self.t + 1, self.steps + 1
        lengths = self.config.get("lengths", [7])
        over = self.t >= lengths[self.episode % len(lengths)]
        return self.observe(action), float(action), over, False, {"cost": self.t}

    def observe(self, value):
        return np.array([self.episode, value, self.t], np.float32)

    def slip(self, where, count):
        if self.config.get(where) == count:
            del self.config[where]
            raise ZeroDivisionError("no grip")
