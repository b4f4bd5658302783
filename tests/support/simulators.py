"""Envs whose steps follow from their generator and their actions, so that they can be replayed."""

import os
import time

import gymnasium as gym
import numpy as np
from ray.rllib.env.multi_agent_env import MultiAgentEnv


class Drift(gym.Env):
    """A point that its actions push and the wind blows, for 12 steps. It is paid its position.

    Config: `seed` (for every reset), `action_space`, `wind`, `global_wind` (drawn from numpy's own
    generator), `crash_on` (an action), `pause` (seconds a step).
    """

    metadata = {"render_modes": ["rgb_array"]}
    observation_space = gym.spaces.Box(-100, 100, (3,), np.float32)

    def __init__(self, config=None):
        self.config = dict(config or {})
        self.action_space = self.config.get("action_space", gym.spaces.Discrete(3))
        self.steps = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=self.config.get("seed", seed))
        self.x, self.t = (options or {}).get("start", 0) + self.np_random.uniform(-1, 1), 0
        return self.observe(), {"process": os.getpid()}

    def step(self, action):
        if np.array_equal(action, self.config.get("crash_on")):
            raise RuntimeError("the env crashed")
        time.sleep(self.config.get("pause", 0))
        source = np.random if self.config.get("global_wind") else self.np_random
        wind = self.config.get("wind", 0.3)
        self.x += float(np.sum(action)) - 1 + (source.uniform(-wind, wind) if wind else 0)
        self.t, self.steps = self.t + 1, self.steps + 1
        return self.observe(), self.x, self.t == 12, False, {"x": self.x}

    def observe(self):
        return np.array([self.x, 5 + np.sin(3 * self.x), self.t / 4], np.float32)

    def render(self):
        pixels = np.zeros((12, 16, 3), np.uint8)
        pixels[0, 0], pixels[4:8, int(self.x + 8) % 16] = self.t, 255
        return pixels


def drift_state(env):
    return {"x": env.x, "t": env.t}


def restore_drift(env, state):
    env.x, env.t = state["x"], state["t"]


class Tug(MultiAgentEnv):
    """Agents a and b pull a rope for 8 steps, together or with `turns`. Both are paid at each."""

    metadata = {"render_modes": ["rgb_array"]}

    def __init__(self, config=None):
        super().__init__()
        self.config = dict(config or {})
        self.agents = self.possible_agents = ["a", "b"]
        self.observation_spaces = dict.fromkeys("ab", Drift.observation_space)
        self.action_spaces = dict.fromkeys("ab", gym.spaces.Discrete(3))

    def reset(self, *, seed=None, options=None):
        gym.Env.reset(self, seed=self.config.get("seed", seed))
        self.x, self.t = self.np_random.uniform(-1, 1), 0
        return self.observe(), {}

    def step(self, actions):
        self.x += float(actions.get("a", 0) - actions.get("b", 0)) + self.np_random.uniform(-1, 1)
        self.t += 1
        paid = {"a": self.x, "b": -self.x / 2}
        return self.observe(), paid, {"__all__": self.t == 8}, {"__all__": False}, {}

    def observe(self):
        shown = "ab"[self.t % 2] if self.config.get("turns") and self.t < 8 else "ab"
        return {a: np.array([self.x, "ab".index(a), self.t / 4], np.float32) for a in shown}

    render = Drift.render


def steps_of(episodes):
    """What the env showed, got and paid, without ids and labels."""
    table = episodes.to_dataframe(["obs", "action", "reward", "next_obs", "terminated"])
    table = table.drop(columns=["episode_id", "iteration", "phase"])
    return table.astype({n: str for n in ("agent_id", "module_id") if n in table})
