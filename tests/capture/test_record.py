"""`record` as a whole: under another library, without Ray, and with wrong arguments."""

import subprocess
import sys

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv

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


def test_envs_in_subprocesses_are_recorded_to_one_folder(tmp_path):
    makers = [lambda n=n: rlinspect.record(Ledger({"uid": n}), path=tmp_path) for n in (1, 2)]
    vector = SubprocVecEnv(makers, "fork")
    vector.reset()
    for _ in range(9):
        vector.step([0, 1])
    logs = [row for log in vector.get_attr("log") for row in log]
    vector.close()
    steps = rlinspect.load(tmp_path).episodes.to_dataframe()
    assert len(steps) == 18
    assert_matches_log(steps, pd.DataFrame(logs))


def test_a_model_given_as_a_policy_is_refused_with_the_cure():
    with pytest.raises(rlinspect.ArgumentError, match=r"model\.predict\(obs\)\[0\]"):
        rlinspect.rollout(PPO("MlpPolicy", Ledger(), device="cpu"), env=Ledger)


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


def test_the_wrapper_steps_and_records_an_env_that_is_assigned_to_it():
    env = rlinspect.record(first := Ledger())
    ins = env.inspector
    env.reset(), env.step(0)
    env.env = gym.wrappers.TimeLimit(second := Ledger(), 2)
    env.reset()
    assert [env.step(0)[3] for _ in range(2)] == [False, True]
    assert [(len(e), e.status) for e in ins.episodes] == [(1, "abandoned"), (2, "truncated")]
    assert [e.observations[0, 0] for e in ins.episodes] == [first.uid, second.uid]
    ins.detach()
    env.env = third = Ledger()
    assert env.reset()[0][0] == env.step(0)[0][0] == third.uid


@pytest.mark.parametrize("kind", [gym.vector.SyncVectorEnv, gym.vector.AsyncVectorEnv])
def test_a_wrapper_may_be_put_inside_a_recorded_vector_env(kind):
    env = rlinspect.record(vector := kind([lambda: gym.make("CartPole-v1")] * 2))
    env.env = gym.wrappers.vector.TransformReward(vector, lambda rewards: rewards * 3)
    env.reset()
    assert env.step(np.zeros(2, int))[1].tolist() == [3, 3]
    assert [e.rewards.tolist() for e in env.inspector.episodes] == [[3], [3]]
    (branch,) = env.inspector.branch(env.inspector.episodes[0], 0, [0], policy=lambda _: 0)
    np.testing.assert_array_equal(branch.observations[:2], env.inspector.episodes[0].observations)
    env.inspector.detach()
    assert "_add_info" not in vars(vector)
    env.close()


def test_an_assigned_env_that_cannot_be_recorded_is_refused_and_the_first_stays():
    env = rlinspect.record(gym.vector.SyncVectorEnv([Ledger]), state=lambda env: env.t)
    with pytest.raises(rlinspect.UnsupportedError, match="state"):
        env.env = gym.make_vec("CartPole-v1", 1, "vector_entry_point")
    env.reset(), env.step(np.zeros(1, int))
    assert env.inspector.episodes[0].infos == [{"cost": 0}, {"cost": 1}]
