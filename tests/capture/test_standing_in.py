"""Code that works on a bare env works on what `record` makes of it."""

from unittest import mock

import gymnasium as gym
import numpy as np
import pytest
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv

import rlinspect
from tests.capture.test_parallel_env import Race
from tests.support.envs import Ledger, assert_matches_log, ledger, logs_of


class Walk(gym.Env):
    """It starts where its reset says, and is told of that in ways that Gymnasium's API has not."""

    observation_space = gym.spaces.Box(-99, 99, (1,), np.float64)
    action_space = gym.spaces.Discrete(2)
    stride, _horizon = 1, 3

    def start(self, place, seed=None):
        super().reset(seed=seed)
        self.place, self.t = place + self.np_random.random(), 0
        return np.array([self.place]), {}

    def step(self, move, bonus=0.0):
        self.place, self.t = self.place + self.stride * move, self.t + 1
        return np.array([self.place]), 1 + bonus, False, self.t == self._horizon, {}

    def render(self, mode="human"):
        return mode


class SeedOnly(Walk):
    def reset(self, seed=None):
        return self.start(0, seed)


class NoArguments(Walk):
    def reset(self):
        return self.start(0, 1)


class OwnDefaults(Walk):
    def reset(self, seed=7, options=(("place", 5),)):
        return self.start(dict(options)["place"], seed)


class Levels(Walk):
    def reset(self, level=0, seed=None):
        return self.start(level, seed)


class WantsBoth(Walk):
    def reset(self, *, seed, options):
        return self.start(0, seed)


@pytest.mark.parametrize(
    ("kind", "args", "kwargs"),
    [
        (SeedOnly, (), {"seed": 3}),
        (SeedOnly, (3,), {}),
        (NoArguments, (), {}),
        (OwnDefaults, (), {}),
        (lambda: Monitor(OwnDefaults()), (), {}),
        (lambda: Monitor(WantsBoth()), (), {"seed": 3, "options": None}),
        (Levels, (20, 3), {}),
        (Levels, (), {"level": 20, "seed": 3}),
        (WantsBoth, (), {"seed": 3, "options": None}),
    ],
)
def test_a_reset_gets_just_its_own_arguments_and_so_does_its_replay(kind, args, kwargs, tmp_path):
    start = kind().reset(*args, **kwargs)[0][0]
    env = rlinspect.record(kind())
    assert env.reset(*args, **kwargs)[0][0] == start
    env.step(1), env.step(1)
    env.inspector.save(tmp_path / "run")
    ins = rlinspect.load(tmp_path / "run")
    (branch,) = ins.branch(ins.episodes[0], 1, policy=lambda _: 0, env=kind)
    assert branch.observations[:, 0].tolist() == [start, start + 1, start + 1, start + 1]


def test_a_seed_of_none_is_replayed_as_none_where_the_env_has_a_default():
    env = rlinspect.record(OwnDefaults())
    env.reset()
    start = env.reset(seed=None)[0][0]
    env.step(1)
    (branch,) = env.inspector.branch(env.inspector.episodes[0], 0, policy=lambda _: 0)
    assert branch.observations[0, 0] == start != OwnDefaults().reset()[0][0]


def test_stable_baselines3_and_rollout_take_an_env_whose_reset_has_no_options():
    env = rlinspect.record(SeedOnly())
    PPO("MlpPolicy", env, n_steps=6, batch_size=6, n_epochs=1, seed=0, device="cpu").learn(6)
    assert env.inspector.episodes.summary()["length"].tolist() == [3, 3]
    (episode,) = rlinspect.rollout(lambda _: 1, env=lambda: Monitor(SeedOnly()), seeds=[4])
    assert episode.observations[0] == SeedOnly().reset(4)[0]


def test_step_and_render_get_their_arguments_in_any_form():
    env = rlinspect.record(SeedOnly())
    env.reset()
    env.step(1, 0.5), env.step(bonus=2, move=0), env.step(1, bonus=3)
    (episode,) = env.inspector.episodes
    assert (episode.actions.tolist(), episode.rewards.tolist()) == ([1, 0, 1], [1.5, 3, 4])
    assert env.render(mode="ansi") == "ansi"


def test_vector_and_parallel_envs_take_their_actions_by_keyword():
    vector = rlinspect.record(gym.vector.SyncVectorEnv([Ledger] * 2))
    vector.reset()
    vector.step(actions=np.array([1, 2]))
    assert_matches_log(vector.inspector.episodes.to_dataframe(), logs_of(vector.envs))
    game = rlinspect.record(Race({}))
    game.reset(0)
    game.step(actions=dict.fromkeys(game.agents, 2))
    assert game.inspector.episodes.to_dataframe()["action"].tolist() == [2, 2]


def test_attributes_are_the_envs_own():
    env = rlinspect.record(bare := SeedOnly())
    assert (env.stride, env._horizon, hasattr(env, "absent")) == (1, 3, False)
    env.stride, env.note, env.render_mode = 2, "new", "human"
    assert (bare.stride, bare.note, bare.render_mode) == (2, "new", "human")
    with mock.patch.object(env, "stride", 9):
        assert bare.stride == 9
    del env.note
    assert not hasattr(bare, "note")

    DummyVecEnv([lambda: env]).set_attr("stride", 4)
    gym.wrappers.TimeLimit(env, 9).set_wrapper_attr("_horizon", 1)
    start = env.reset()[0]
    shown, *_, truncated, _ = env.step(1)
    assert (shown, truncated) == (start + 4, True)


def test_a_replaced_step_may_call_the_recorded_one():
    env = rlinspect.record(SeedOnly())
    step = env.step
    env.step = lambda move: step(1 - move)
    env.reset(), env.step(0)
    assert env.inspector.episodes[0].actions.tolist() == [1]


def test_an_async_vector_env_has_its_own_calls_but_for_those_that_would_go_unrecorded():
    env = rlinspect.record(gym.vector.AsyncVectorEnv([SeedOnly] * 2))
    env.set_attr("stride", [2, 3])
    assert env.get_attr("stride") == (2, 3)
    with pytest.raises(AttributeError, match=r"Call step\(\) and reset\(\)"):
        env.step_async([0, 0])
    with pytest.raises(AttributeError, match=r"Call step\(\) and reset\(\)"):
        env.async_reset()
    env.close()


class OldGym(NoArguments):
    def reset(self):
        return super().reset()[0]

    def step(self, move):
        shown, reward, _, done, info = super().step(move)
        return shown, reward, done, info


class OldDiscrete(OldGym):
    def reset(self):
        return int(super().reset()[0])


def paying(reward):
    return gym.wrappers.TransformReward(gym.make("CartPole-v1"), lambda _: reward)


@pytest.mark.parametrize("reward", [[2.5], (2.5,), np.full((1, 1), 2.5), torch.tensor([2.5])])
def test_one_number_is_a_reward_in_any_container(reward):
    env = rlinspect.record(paying(reward))
    env.reset(), env.step(0)
    assert env.inspector.episodes[0].rewards.tolist() == [2.5]


def two_objectives_at_once():
    vector = gym.make_vec("CartPole-v1", 2, "sync")
    return gym.wrappers.vector.TransformReward(vector, lambda paid: np.outer(paid, [1, 2]))


@pytest.mark.faulty
@pytest.mark.filterwarnings("ignore::rlinspect.RLInspectWarning")
@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (OldGym, "shimmy"),
        (OldDiscrete, "shimmy"),
        (lambda: paying(np.ones(2)), "paid a value of type ndarray of shape (2,)"),
        (lambda: paying(None), "paid a value of type NoneType"),
        (two_objectives_at_once, "paid a value of type ndarray of shape (2, 2)"),
        (ledger(info=lambda _: np.ones(3)), "An info must be a dict"),
        (ledger(step=lambda env, _: (env.observe(), 1, np.ones(2), False, {})), "one boolean"),
    ],
)
def test_an_answer_that_cannot_be_recorded_is_passed_on_and_its_fault_named(make, cause):
    env = rlinspect.record(make())
    env.reset()
    for _ in range(3):
        assert env.step(env.action_space.sample())
    status = env.inspector.status
    assert status.errors
    assert all(cause in error for error in status.errors)
    assert (status.recorded_steps, status.dropped_steps) == (0, 3 * getattr(env, "num_envs", 1))
