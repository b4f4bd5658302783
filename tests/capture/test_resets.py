"""Each episode of a vector env keeps its generator as it was just before the reset."""

import gc
import weakref
from functools import partial
from unittest.mock import patch

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from hypothesis import given, settings
from hypothesis import strategies as st

import rlinspect
from rlinspect.capture import resets


class Dice(gym.Env):
    """Shows a new draw at each reset and step. With `shared`, all draw from that generator."""

    observation_space, action_space = gym.spaces.Box(0, 1, (), float), gym.spaces.Discrete(2)

    def __init__(self, length=3, shared=None):
        self.length, self.shared, self.t = length, shared, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if self.shared:
            self.np_random = self.shared
        self.t = 0
        return np.array(self.np_random.random()), {}

    def step(self, action):
        self.t += 1
        return np.array(self.np_random.random()), 0.0, self.t == self.length, False, {}


def play(env, calls):
    for _ in range(calls):
        env.step(np.zeros(env.num_envs, int))


def assert_starts_replay(ins, episodes):
    assert len(episodes)
    for episode in episodes:
        (branch,) = ins.branch(episode, 0, [0], env=lambda: Dice(length=1))
        assert branch.observations[0] == episode.observations[0]


@settings(max_examples=40)
@given(
    lengths=st.lists(st.integers(1, 4), min_size=1, max_size=4),
    many_envs=st.sampled_from([1, 1, 99]),
    mode=st.sampled_from([AutoresetMode.NEXT_STEP] * 3 + [AutoresetMode.SAME_STEP]),
    seeds=st.lists(st.sampled_from([None, 7]), min_size=1, max_size=2),
)
def test_every_episode_starts_again_as_it_did(lengths, many_envs, mode, seeds):
    vector = SyncVectorEnv([partial(Dice, length) for length in lengths], autoreset_mode=mode)
    with patch.object(resets, "_MANY_ENVS", many_envs):
        env = rlinspect.record(vector)
    for seed in seeds:
        env.reset(seed=seed)
        play(env, 6)
    assert_starts_replay(env.inspector, env.inspector.episodes)
    env.inspector.detach()
    assert not any({"reset", "step"} & vars(own).keys() for own in (vector, *vector.envs))


@pytest.mark.parametrize("shared", [None, np.random.default_rng(0)], ids=["own", "shared"])
def test_many_envs_that_reset_in_one_step(shared):
    env = rlinspect.record(SyncVectorEnv([partial(Dice, 2, shared)] * resets._MANY_ENVS))
    env.reset()
    play(env, 4)
    assert_starts_replay(env.inspector, env.inspector.episodes[resets._MANY_ENVS :])


def test_many_envs_that_share_a_generator_keep_their_hooks_until_detached():
    vector = SyncVectorEnv([partial(Dice, 2, np.random.default_rng(0))] * resets._MANY_ENVS)
    env = rlinspect.record(vector)
    env.reset()
    play(env, 1)
    hooks = [vars(own)["reset"] for own in vector.envs]
    play(env, 4)
    env.reset()
    play(env, 1)
    assert [vars(own)["reset"] for own in vector.envs] == hooks
    assert_starts_replay(env.inspector, env.inspector.episodes[resets._MANY_ENVS :])
    env.inspector.detach()
    assert not any("reset" in vars(own) for own in (vector, *vector.envs))


class EqualDice(Dice):
    """Compares by value, as an env that is a dataclass does."""

    __hash__ = None

    def __eq__(self, other):
        return np.ones(2, bool) if self.length == 2 else True


@pytest.mark.parametrize("count", [2, resets._MANY_ENVS])
@pytest.mark.parametrize("shared", [None, np.random.default_rng(0)], ids=["own", "shared"])
@pytest.mark.parametrize("kind", [Dice, EqualDice])
@pytest.mark.parametrize("length", [1, 2])
def test_an_env_may_be_replaced(count, shared, kind, length):
    vector = SyncVectorEnv([partial(kind, length, shared)] * count)
    env = rlinspect.record(vector)
    env.reset()
    play(env, length)
    replaced = weakref.ref(vector.envs[1])
    vector.envs[1] = kind(length)
    play(env, length + 1)
    vector.envs[1] = kind(length)
    env.reset()
    play(env, length)
    assert_starts_replay(env.inspector, env.inspector.episodes.filter("env_index == 1")[1:])
    gc.collect()
    assert replaced() is None
    env.inspector.detach()
    assert not any("reset" in vars(own) for own in (vector, *vector.envs))


@pytest.mark.parametrize("count", [2, resets._MANY_ENVS])
def test_envs_may_change_places(count):
    vector = SyncVectorEnv([partial(Dice, 1)] * count)
    env = rlinspect.record(vector)
    env.reset()
    play(env, 1)
    vector.envs = vector.envs[::-1]
    play(env, 2)
    assert_starts_replay(env.inspector, env.inspector.episodes.filter("env_index < 2"))
