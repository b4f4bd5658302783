"""`record` as a whole: under another library, without Ray, and with wrong arguments."""

import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import DummyVecEnv

import rlinspect
from tests.support.envs import TURNS, Game, Ledger, assert_matches_log, logs_of
from tests.support.local_ray import ROOT
from tests.support.packets import inspector_of


def test_stable_baselines3_trains_the_same_and_its_steps_are_recorded():
    def trained(envs):
        vector = DummyVecEnv([lambda env=env: env for env in envs])
        model = PPO("MlpPolicy", vector, n_steps=32, n_epochs=1, seed=0, device="cpu")
        return model.learn(128).policy.parameters_to_vector()

    first = rlinspect.record(Ledger({"uid": 1}))
    envs = [first, rlinspect.record(Ledger({"uid": 2}), into=first.inspector)]
    np.testing.assert_array_equal(trained(envs), trained([Ledger({"uid": 1}), Ledger({"uid": 2})]))
    steps = first.inspector.episodes.to_dataframe()
    assert len(steps) == 128
    assert_matches_log(steps, logs_of(envs))


def test_everything_works_with_neither_ray_nor_torch(tmp_path):
    code = """
import sys, gymnasium as gym, rlinspect
env = rlinspect.record(gym.make_vec("FrozenLake-v1", 2), state=lambda env: env.s)
env.reset(seed=0)
for _ in range(200):
    env.step(env.action_space.sample())
ins = env.inspector
ins.check(), ins.episodes[0].plot(), ins.episodes.best(3).compare(ins.episodes.worst(3))
ins.selection = ins.episodes[0]
for view in ("episodes", "findings", "compare", "states"):
    ins.dashboard.show(view)
    assert ins.dashboard.failure is None, ins.dashboard.failure
ins.save(sys.argv[1])
assert rlinspect.load(sys.argv[1]).episodes.to_dataframe().equals(ins.episodes.to_dataframe())
print(ins.dashboard.header_counts["live"], *{"gymnasium", "ray", "torch"} & set(sys.modules))
"""
    command = [sys.executable, "-c", code, tmp_path / "lake.rlinspect"]
    assert subprocess.check_output(command, cwd=ROOT, text=True).split() == ["True", "gymnasium"]


@pytest.mark.parametrize(
    ("env", "options", "message"),
    [
        (lambda: "CartPole-v1", {}, r"gymnasium\.make\('CartPole-v1'\)"),
        (lambda: Ledger, {}, "the class Ledger"),
        (lambda: Game({"script": TURNS}), {}, r"rlinspect\.attach\(algo\)"),
        (lambda: DummyVecEnv([Ledger]), {}, "before it is vectorized"),
        (Ledger, {"render": "eval"}, "render=True"),
        (Ledger, {"memroy": 1}, r"record\(\) has no option 'memroy'.*memory"),
        (Ledger, {"into": "ins"}, "was given a str"),
        (Ledger, {"into": inspector_of([])}, "is an algorithm's or a file's"),
    ],
)
def test_what_cannot_be_recorded_is_refused_with_the_cure(env, options, message):
    with pytest.raises(rlinspect.ArgumentError, match=message):
        rlinspect.record(env(), **options)


def test_calls_that_need_an_algorithm_say_so():
    with pytest.raises(rlinspect.DetachedError, match="it records an env"):
        rlinspect.record(gym.make("CartPole-v1")).inspector.train(1)
