"""Wrappers that plant a fault in any env."""

import gymnasium as gym
import numpy as np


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
