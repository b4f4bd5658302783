"""A branch never reaches the simulator or the videos of the env that is training."""

import itertools
import sys
from pathlib import Path
from types import ModuleType

import gymnasium as gym
import pytest
from gymnasium.envs.registration import EnvSpec
from ray.tune import register_env

import rlinspect
from tests.support.configs import ppo
from tests.support.simulators import Drift
from tests.whatif.test_branch import as_it_was, recorded, stay

WORLDS, CLIENTS = {}, itertools.count()


class Connected(Drift):
    """As under PyBullet, it holds only a number, and its position is in a world that it closes."""

    def __init__(self, config=None):
        super().__init__(config)
        WORLDS[client := next(CLIENTS)] = {}
        self.client = client

    x = property(lambda env: WORLDS[env.client]["x"], lambda env, x: WORLDS[env.client].update(x=x))

    def close(self):
        WORLDS.pop(self.client, None)


class Doubling(gym.RewardWrapper):
    def reward(self, reward):
        return 2 * reward


class Forgetful(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """A copy of it has no spaces, as with Gymnasium's NumpyToTorch."""

    def __init__(self, env):
        gym.utils.RecordConstructorArgs.__init__(self)
        super().__init__(env)

    def __getstate__(self):
        return {"env": self.env}


def test_an_env_whose_copy_is_incomplete_is_made_anew():
    ins, _ = recorded(Forgetful(gym.make(EnvSpec("Drift-v0", Drift))))
    as_it_was(ins, ins.episodes[1], 4)


def test_an_env_with_a_spec_is_made_anew():
    ins, env = recorded(
        gym.make(EnvSpec("Connected-v0", Connected, kwargs={"config": {"wind": 2}}))
    )
    before = env.unwrapped.x
    as_it_was(ins, ins.episodes[1], 4)
    ins.render(ins.episodes[0])
    assert env.unwrapped.x == before


@pytest.mark.parametrize(
    "make", [Connected, lambda: Doubling(gym.make(EnvSpec("Connected-v0", Connected)))]
)
def test_another_has_to_be_given(make):
    ins, env = recorded(make())
    before = env.unwrapped.x
    with pytest.raises(rlinspect.ArgumentError, match="env="):
        ins.branch(ins.episodes[1], 4, policy=stay)
    as_it_was(ins, ins.episodes[1], 4, env=make)
    assert env.unwrapped.x == before


def test_a_registered_function_that_returns_the_training_env_is_refused(build):
    env = Connected()
    register_env("one-connected", lambda _: env)
    ins = rlinspect.attach(algo := build(ppo("one-connected", batch=30)))
    algo.train()
    before = env.x
    with pytest.raises(rlinspect.ArgumentError, match="env="):
        ins.branch(ins.episodes[1], 4)
    assert env.x == before


class ClosingNothing(Drift):
    def close(self):
        pass


def changed_cartpole():
    env = Doubling(gym.make("CartPole-v1"))
    env.unwrapped.gravity = 3.0
    return env


@pytest.mark.parametrize("make", [ClosingNothing, changed_cartpole])
def test_an_env_that_holds_its_own_world_is_copied_as_it_is(make):
    ins, _ = recorded(make())
    as_it_was(ins, ins.episodes[1], 4)


class Filmed(gym.wrappers.RecordVideo):
    """It notes each video in a file, in place of encoding it."""

    def start_recording(self, video_name):
        with Path(self.video_folder, "begun").open("a") as file:
            file.write(f"{video_name}\n")


def filmed(config):
    return Filmed(
        gym.make("CartPole-v1", render_mode="rgb_array"), config["folder"], lambda _: True
    )


@pytest.fixture
def begun(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "moviepy", ModuleType("moviepy"))
    return lambda: (tmp_path / "begun").read_text().split()


def test_a_recorded_envs_videos_stay_its_own(tmp_path, begun):
    ins, env = recorded(filmed({"folder": tmp_path}), episodes=2)
    as_it_was(ins, ins.episodes[0], 2)
    env.reset()
    assert begun() == [f"rl-video-episode-{n}" for n in range(3)]


def test_so_do_an_algorithms_and_a_given_env_makes_its_own(build, tmp_path, begun):
    register_env("filmed", filmed)
    ins = rlinspect.attach(algo := build(ppo("filmed", {"folder": tmp_path})))
    algo.train()
    before = begun()
    ins.branch(ins.episodes[1], 2), rlinspect.rollout(algo, seeds=[0])
    assert begun() == before
    rlinspect.rollout(algo, seeds=[0], env=filmed)
    assert begun() == [*before, "rl-video-episode-0"]
