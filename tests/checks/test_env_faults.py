"""Faults of an env that show under `record`, with no learner, and their healthy twins."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.toy_text import CliffWalkingEnv
from gymnasium.wrappers import TransformObservation, TransformReward

import rlinspect
from tests.zoo import wrappers


def played(*envs, steps, policy=None):
    """The findings after each env has taken that many steps, by default at random."""
    ins, random = None, np.random.default_rng(0)
    for seed, plain in enumerate(envs):
        env = rlinspect.record(plain, into=ins)
        ins, (obs, _) = env.inspector, env.reset(seed=seed)
        env.action_space.seed(int(random.integers(10**6)))
        for _ in range(steps):
            obs, _, *flags, _ = env.step(policy(obs) if policy else env.action_space.sample())
            obs = env.reset()[0] if any(flags) else obs
    return ins.check()


def severities(findings):
    return {finding.code: finding.severity for finding in findings}


def pole(wrap=lambda env: env, **options):
    return wrap(gym.make("CartPole-v1", **options))


def balancing(obs):
    return int(obs @ [0.1, 0.5, 10, 2] > 0)


def seen_as(env, change, dtype=np.float32):
    shape = change(env.observation_space.sample()).shape
    space = gym.spaces.Box(
        0 if dtype == np.uint8 else -(10**6), 255 if dtype == np.uint8 else 10**6, shape, dtype
    )
    return TransformObservation(env, lambda obs: change(obs).astype(dtype), space)


class Drifting(gym.Env):
    """A point that two forces push. Only its position shows, so they act on it a step late."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (2,))
    action_space = gym.spaces.Box(-1, 1, (2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.speed, self.t = self.np_random.normal(size=2), np.zeros(2), 0
        return np.float32(self.place), {}

    def step(self, action):
        self.place, self.speed, self.t = (
            self.place + self.speed,
            self.speed / 2 + action / 10,
            self.t + 1,
        )
        return np.float32(self.place), -float(self.place[0] ** 2), False, self.t == 40, {}


class Market(gym.Env):
    """No action moves the price, and each earns its change, with one sign or the other."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (1,))
    action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.price, self.t = 0.0, 0
        return np.float32([self.price]), {}

    def step(self, action):
        change, self.t = self.np_random.normal(), self.t + 1
        self.price += change
        return np.float32([self.price]), change * (2 * action - 1), False, self.t == 50, {}


@pytest.mark.parametrize(
    ("envs", "steps", "code", "says"),
    [
        ([pole(wrappers.StaleCounter)], 340, "short-episodes", "at most 2 steps"),
        ([pole(wrappers.OwnSeed), pole(wrappers.OwnSeed)], 200, "same-starts", "1 only repeat"),
        ([pole(wrappers.RunningTotal)], 500, "cumulative-reward", "hardly ever shrinks"),
        ([wrappers.RunningTotal(Market())], 2000, "cumulative-reward", "stays close"),
        ([gym.make("MountainCar-v0")], 4000, "constant-reward", "return of -200"),
        ([wrappers.Lottery(gym.make("FrozenLake-v1"))], 21_000, "sparse-reward", "other than 0"),
        ([pole(wrappers.DroppedAction)], 4000, "ineffective-actions", "randomness in action was"),
        ([wrappers.DeadDimension(Drifting())], 4000, "ineffective-actions", r"in action[1] was"),
        ([seen_as(pole(), lambda obs: obs * 5000, np.int32)], 200, "observation-scale", "obs[1]"),
        (
            [seen_as(pole(), lambda obs: np.resize(128 + obs, (16, 16, 3)))],
            9,
            "observation-scale",
            "255",
        ),
        (
            [seen_as(pole(), lambda obs: np.resize(128 + obs, (16, 16)))],
            9,
            "observation-scale",
            "255",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_planted_fault(envs, steps, code, says):
    (finding,) = [f for f in played(*envs, steps=steps) if f.severity != "note"]
    assert finding.code == code
    assert says in finding.message
    assert len(finding.steps)
    assert all(len(trace.y) for trace in finding.plot().data)


@pytest.mark.parametrize(
    ("envs", "steps"),
    [
        ([pole(), pole(), pole()], 1500),
        ([gym.make("Pendulum-v1")], 4200),
        ([gym.make("Blackjack-v1"), gym.make("Blackjack-v1")], 2100),
        ([gym.wrappers.TimeLimit(CliffWalkingEnv(), 50) for _ in range(2)], 1000),
        ([Drifting()], 4000),
        ([Market()], 4000),
        ([seen_as(pole(), lambda obs: np.resize(128 + 50 * obs, (16, 16, 3)), np.uint8)], 100),
    ],
    ids=["pole", "pendulum", "blackjack", "one start", "late effect", "market", "bytes"],
)
def test_healthy_env(envs, steps):
    assert played(*envs, steps=steps) == []


@pytest.mark.parametrize(
    ("env", "steps", "policy", "code"),
    [
        (gym.make("FrozenLake-v1", map_name="8x8"), 600, None, "no-reward"),
        (gym.make("FrozenLake-v1"), 4000, None, "sparse-reward"),
        (pole(max_episode_steps=30), 900, balancing, "constant-reward"),
        (pole(sutton_barto_reward=True), 900, None, "constant-reward"),
        (pole(max_episode_steps=1), 60, None, "short-episodes"),
        (gym.make("Taxi-v3"), 4200, None, "mask-violation"),
    ],
    ids=["young", "young and sparse", "solved", "discounted", "bandit", "advice"],
)
def test_what_may_be_healthy_is_only_a_note(env, steps, policy, code):
    found = severities(played(env, steps=steps, policy=policy))
    assert found[code] == "note"
    assert set(found.values()) == {"note"}


def test_no_reward_for_long_is_a_warning():
    found = severities(played(TransformReward(pole(), lambda _: 0.0), steps=20_000))
    assert found == {"no-reward": "warning"}


def test_the_same_starts_show_after_a_late_attach():
    early, late = pole(wrappers.OwnSeed), pole(wrappers.OwnSeed)
    for _ in range(3):
        early.reset()
    assert severities(played(early, late, steps=400)) == {"same-starts": "warning"}


@pytest.mark.parametrize(("in_obs", "severity"), [(False, "note"), (True, "error")])
def test_a_mask_in_the_info_is_only_advice(in_obs, severity):
    class Advised(gym.Wrapper):
        def step(self, action):
            *rest, info = super().step(action)
            return *rest, info | {"action_mask": np.int8([1, 0])}

    def masked(obs):
        return {"x": obs, "action_mask": np.int8([1, 0])}

    space = gym.spaces.Dict(x=pole().observation_space, action_mask=gym.spaces.MultiBinary(2))
    env = TransformObservation(pole(), masked, space) if in_obs else pole(Advised)
    assert severities(played(env, steps=50)) == {"mask-violation": severity}


class Switches(gym.Env):
    """Each action flips one of very many switches, as a move in chess changes one square."""

    observation_space, action_space = gym.spaces.Box(0, 1, (3000,)), gym.spaces.Discrete(3000)

    def reset(self, *, seed=None, options=None):
        self.on, self.t = np.zeros(3000, np.float32), 0
        return self.on, {}

    def step(self, action):
        self.on[action], self.t = 1 - self.on[action], self.t + 1
        return self.on, 0.0, self.t == 20, False, {}


def test_thousands_of_choices_are_not_called_ineffective():
    assert "ineffective-actions" not in severities(played(Switches(), steps=1100))


def test_a_recorded_env_gets_no_word_on_what_its_network_sees():
    (finding,) = played(seen_as(pole(), lambda obs: obs * 5000), steps=200)
    assert "left the env" in finding.message
    assert "connector" not in finding.advice
