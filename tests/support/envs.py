"""Envs that identify themselves and keep their own log, as the truth to compare with."""

import copy
import random

import gymnasium as gym
import numpy as np
import pandas as pd
from ray.rllib.env.multi_agent_env import MultiAgentEnv

WIDE = gym.spaces.Box(-np.inf, np.inf, (3,), np.float32)


def _fresh_uid():
    # Seeding RLlib seeds `random` too, which would give all envs one number.
    return random.SystemRandom().randrange(1, 2**24)


class Ledger(gym.Env):
    """Shows (uid, episode, t). Odd episodes are truncated and even ones terminated.

    Config: `lengths` (cycled), `action_space`, `uid`, `crash_at` (a count of steps).
    """

    metadata = {"render_modes": ["rgb_array"]}
    observation_space = WIDE

    def __init__(self, config=None):
        self.config = config = dict(config or {})
        self.action_space = config.get("action_space", gym.spaces.Discrete(3))
        self.uid = config.get("uid") or _fresh_uid()
        self.episode, self.t, self.renders = -1, 0, 0
        self.log = []

    def reset(self, *, seed=None, options=None):
        self.episode, self.t = self.episode + 1, 0
        return self.observe(), self.info()

    def step(self, action):
        if len(self.log) == self.config.get("crash_at"):
            raise RuntimeError("the env crashed")
        lengths = self.config.get("lengths", [7, 3, 12])
        self.t += 1
        over = self.t >= lengths[self.episode % len(lengths)]
        row = {
            "uid": self.uid,
            "episode": self.episode,
            "t": self.t - 1,
            "action": copy.deepcopy(action),
            "reward": self.reward(),
            "terminated": over and self.episode % 2 == 0,
            "truncated": over and self.episode % 2 == 1,
        }
        self.log.append(row)
        return self.observe(), row["reward"], row["terminated"], row["truncated"], self.info()

    def observe(self):
        return np.array([self.uid, self.episode, self.t], np.float32)

    def reward(self):
        return self.episode + self.t / 8

    def info(self):
        return {"cost": self.t}

    def render(self):
        self.renders += 1
        return picture(self.episode, self.t)


def picture(episode, t):
    pixels = np.full((12, 16, 3), 40, np.uint8)
    pixels[0, 0] = episode % 256, t % 256, 0
    pixels[4:8, t % 16] = 255
    return pixels


def ledger(**overrides):
    """A subclass of `Ledger` with the given attributes and methods."""
    return type("Ledger", (Ledger,), overrides)


class Spaces(gym.Env):
    """Shows seeded samples of `config["observation_space"]`, for episodes of five steps."""

    def __init__(self, config):
        self.observation_space = copy.deepcopy(config["observation_space"])
        self.action_space = config["action_space"]
        self.observation_space.seed(0)
        self.shown, self.received = [], []

    def reset(self, *, seed=None, options=None):
        self.shown.append([self.observation_space.sample()])
        self.received.append([])
        return copy.deepcopy(self.shown[-1][-1]), {}

    def step(self, action):
        self.shown[-1].append(self.observation_space.sample())
        self.received[-1].append(copy.deepcopy(action))
        return copy.deepcopy(self.shown[-1][-1]), 1.0, len(self.received[-1]) == 5, False, {}


class Game(MultiAgentEnv):
    """Plays `config["script"]`: for each env step, who is shown something, paid, and done.

    An agent is shown (uid, episode, env step). `log` has a row for each decision, with all that
    the agent was paid up to its next one, and before its first.
    """

    metadata = {"render_modes": ["rgb_array"]}

    def __init__(self, config):
        super().__init__()
        self.script = config["script"]
        self.possible_agents = sorted({agent for step in self.script for agent in step["shown"]})
        self.agents = list(self.possible_agents)
        self.observation_spaces = dict.fromkeys(self.agents, WIDE)
        self.action_spaces = dict.fromkeys(self.agents, gym.spaces.Discrete(3))
        self.uid = config.get("uid") or _fresh_uid()
        self.episode, self.clock, self.log = -1, 0, []

    def reset(self, *, seed=None, options=None):
        self.episode, self.clock = self.episode + 1, 0
        self.latest, self.early = {}, {}
        return self._shown(), self._infos()

    def step(self, actions):
        for agent, action in actions.items():
            self.latest[agent] = {
                "uid": self.uid,
                "episode": self.episode,
                "agent_id": agent,
                "t": self.latest[agent]["t"] + 1 if agent in self.latest else 0,
                "env_t": self.clock,
                "action": int(action),
                "reward": self.early.pop(agent, 0.0),
                "terminated": False,
            }
            self.log.append(self.latest[agent])
        self.clock += 1
        step, over = self.script[self.clock], self.clock == len(self.script) - 1
        paid = {**{a: 0.0 for a in actions if a in step["shown"]}, **step.get("paid", {})}
        for agent, reward in paid.items():
            if agent in self.latest:
                self.latest[agent]["reward"] += reward
            else:
                self.early[agent] = self.early.get(agent, 0.0) + reward
        for agent in self.latest if over else step.get("done", ()):
            self.latest[agent]["terminated"] = True
        terminated = {**dict.fromkeys(step.get("done", ()), True), "__all__": over}
        return self._shown(), paid, terminated, {"__all__": False}, self._infos()

    def render(self):
        return picture(self.episode, self.clock)

    def _shown(self):
        obs = np.array([self.uid, self.episode, self.clock], np.float32)
        return {agent: obs.copy() for agent in self.script[self.clock]["shown"]}

    def _infos(self):
        infos = {agent: {"clock": self.clock} for agent in self.script[self.clock]["shown"]}
        return {**infos, "__common__": {"round": self.episode}}


class NothingInCommon(Game):
    """With the script TOGETHER, its steps are stored without rows."""

    def _infos(self):
        return {agent: info for agent, info in super()._infos().items() if agent != "__common__"}


# Two players alternate for five moves, and the last move pays both.
TURNS = [{"shown": [who]} for who in "ababa"] + [{"shown": ["a", "b"], "paid": {"a": 1, "b": -1}}]
TOGETHER = [{"shown": ["a", "b"]}] + [
    {"shown": ["a", "b"], "paid": {"a": t, "b": -t / 2}} for t in range(1, 7)
]
# c is paid before it first observes, b leaves early, and a ends without a last observation.
COME_AND_GO = [
    {"shown": ["a", "b"]},
    {"shown": ["a", "b"], "paid": {"a": 1, "b": 2, "c": 100}},
    {"shown": ["b", "c"], "paid": {"a": 4, "b": 8}, "done": ["b"]},
    {"shown": ["c"], "paid": {"a": 16, "c": 32}},
    {"shown": ["a"], "paid": {"c": 64}},
    {"shown": ["c"], "paid": {"a": 128, "c": 256}},
]


def env_log(ins):
    """What the training envs say happened."""
    return pd.DataFrame([row for log in ins.foreach_env(lambda env: env.log) for row in log])


def logs_of(envs):
    """What these envs say happened."""
    return pd.DataFrame([row for env in envs for row in env.unwrapped.log])


def assert_matches_log(steps, log):
    """The step table holds exactly the log's rows."""
    mine = steps.assign(uid=steps["obs[0]"].astype(int), episode=steps["obs[1]"].astype(int))
    if "agent_id" in mine:
        mine["agent_id"] = mine["agent_id"].astype(log["agent_id"].dtype)
    keys = [key for key in ("uid", "episode", "agent_id", "t") if key in log]
    pd.testing.assert_frame_equal(
        mine[log.columns].sort_values(keys, ignore_index=True),
        log.sort_values(keys, ignore_index=True),
        check_dtype=False,
        check_exact=True,
    )
    assert (mine["obs[2]"] == mine["env_t" if "env_t" in mine else "t"]).all()
    # One id for each of the env's episodes, and the other way round.
    pairs = mine[["uid", "episode", "episode_id"]].drop_duplicates()
    assert len(pairs) == pairs["episode_id"].nunique() == len(log.groupby(["uid", "episode"]))


class Walk(gym.Env):
    """A healthy env, until its config plants a bug.

    It shows noise times `scale` in a space of `bound`, pays `pay` or for an action above 0 twice
    that, falls with chance `fall`, and `ends` at `limit`. Its reward is NaN at `nan_at`, an
    (episode, t).
    """

    def __init__(self, config=None):
        defaults = {
            "scale": 1,
            "bound": np.inf,
            "pay": 0.1,
            "fall": 0.05,
            "limit": 20,
            "ends": "truncated",
        }
        self.config = config = {**defaults, **(config or {})}
        self.observation_space = gym.spaces.Box(-config["bound"], config["bound"], (2,))
        self.action_space = config.get("action_space", gym.spaces.Discrete(2))
        self.episode = -1

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.episode, self.t = self.episode + 1, 0
        return self.observe(), {}

    def step(self, action):
        config = self.config
        earned = config["pay"] * (1 + float(np.ravel(action)[0] > 0))
        reward = np.nan if (self.episode, self.t) == config.get("nan_at") else earned
        self.t += 1
        fell, late = self.np_random.random() < config["fall"], self.t == config["limit"]
        terminated = fell or (late and config["ends"] == "terminated")
        return self.observe(), reward, terminated, late and not terminated, {}

    def observe(self):
        return (self.np_random.uniform(-1, 1, 2) * self.config["scale"]).astype(np.float32)
