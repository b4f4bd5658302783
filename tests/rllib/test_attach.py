"""Attaching changes nothing, reaches every runner, and keeps its faults to itself."""

import subprocess
import sys
import threading
import warnings

import gymnasium as gym
import numpy as np
import pytest
import ray
from ray.rllib.callbacks.callbacks import RLlibCallback

import rlinspect
from rlinspect.rllib.remote import single_agent
from tests.support.configs import OLD_RAY, attributes, dqn, ppo, train_until, weights
from tests.support.envs import Ledger, Spaces, assert_matches_log, env_log, ledger


def our_warnings(caught):
    return [str(w.message) for w in caught if w.category is rlinspect.RLInspectWarning]


@pytest.mark.parametrize(
    "config",
    [
        ppo("CartPole-v1", num_envs_per_env_runner=2),
        dqn("CartPole-v1"),
        ppo("CartPole-v1", num_env_runners=1),
    ],
    ids=["ppo", "dqn", "remote"],
)
def test_weights_are_the_same_with_and_without(build, config):
    def trained(attached):
        algo = build(config)
        if attached:
            rlinspect.attach(algo, state=lambda env: env.state, render=50)
        algo.train()
        algo.train()
        return weights(algo)

    np.testing.assert_array_equal(trained(True), trained(False))


def test_callbacks_checkpoints_and_detach(build, tmp_path):
    ends = []

    class Counting(RLlibCallback):
        def on_episode_end(self, **_):
            ends.append(1)

    algo = build(ppo(Ledger).callbacks(Counting))
    algo.train()
    before, ends[:] = (sorted(vars(algo)), attributes(algo.env_runner)), []
    with rlinspect.attach(algo) as ins:
        assert rlinspect.attach(algo) is ins
        algo.train()
        assert len(ends) == len(ins.episodes.filter("status != 'running'")) > 0
        algo.save_to_path(tmp_path)
        assert not [f for f in tmp_path.rglob("*.*") if b"rlinspect" in f.read_bytes()]
        algo.restore_from_path(str(tmp_path))
        algo.train()
    assert (sorted(vars(algo)), attributes(algo.env_runner)) == before
    algo.train()
    assert ins.status.recorded_steps == len(ins.episodes.to_dataframe()) == 120
    assert "iteration 3, not attached" in repr(ins)
    with pytest.raises(rlinspect.DetachedError, match=r"rlinspect\.attach"):
        ins.foreach_env(str)
    ins.detach()
    assert rlinspect.attach(algo) is not ins


def test_remote_runner(build):
    algo = build(
        ppo(Ledger, num_env_runners=1).fault_tolerance(delay_between_env_runner_restarts_s=0)
    )
    group = algo.env_runner_group
    algo.train()
    before = group.foreach_env_runner(attributes, local_env_runner=False)
    with pytest.raises(rlinspect.ArgumentError, match="cannot be pickled"):
        rlinspect.attach(algo, state=lambda env, lock=threading.Lock(): 1)  # noqa: B008
    ins = rlinspect.attach(algo)

    with pytest.raises(ZeroDivisionError, match="foreach_env raised") as raised:
        ins.foreach_env(lambda env: 1 / 0)
    assert isinstance(raised.value, rlinspect.RLInspectError)
    ins.foreach_env(lambda env: env.log.clear())
    algo.train()
    assert_matches_log(ins.episodes.to_dataframe(), env_log(ins))
    assert set(ins.episodes.summary()["runner"]) == {1}
    # The runner runs the code that was sent to it, not an installed copy.
    loaded = group.foreach_env_runner(lambda _: "rlinspect" in sys.modules, local_env_runner=False)
    assert loaded == [False]

    ins.detach()
    assert group.foreach_env_runner(attributes, local_env_runner=False) == before


def test_recording_resumes_after_a_runner_dies(build):
    algo = build(
        ppo(Ledger, num_env_runners=1).fault_tolerance(delay_between_env_runner_restarts_s=0)
    )
    ins = rlinspect.attach(algo)
    algo.train()
    ray.kill(algo.env_runner_group._worker_manager.actors()[1], no_restart=False)
    with pytest.warns(rlinspect.RLInspectWarning, match="gap"):
        train_until(algo, lambda: ins.status.recorded_steps >= 180)
    log, steps = env_log(ins), ins.episodes.to_dataframe()
    assert_matches_log(steps[steps["obs[0]"] == log["uid"][0]], log)
    assert (steps["iteration"] == 1).sum() == 60
    assert len(ins.episodes.filter("status == 'abandoned'")) == 1


def test_a_crashed_env_is_hooked_again(build):
    config = ppo(Ledger, {"lengths": [30], "crash_at": 70})
    algo = build(config.fault_tolerance(restart_failed_sub_environments=True))
    ins = rlinspect.attach(algo)
    algo.train()
    algo.train()
    summary = ins.episodes.summary()
    assert summary["length"].tolist() == [30, 30, 10, 30, 30]
    assert summary["status"][2] == "abandoned"
    assert_matches_log(ins.episodes[3:].to_dataframe(), env_log(ins))


@pytest.mark.parametrize(
    "evaluation",
    [{}, {"evaluation_interval": 1}, {"evaluation_interval": 1, "evaluation_num_env_runners": 1}],
    ids=["on-the-training-runner", "local", "remote"],
)
def test_only_evaluation_is_rendered(build, evaluation):
    algo = build(ppo(Ledger).evaluation(evaluation_duration=2, **evaluation))
    ins = rlinspect.attach(algo, render="eval")
    algo.train()
    assert ins.foreach_env(lambda env: env.renders) == [0]
    algo.evaluate()
    algo.train()
    summary = ins.episodes.summary()
    assert summary["iteration"].is_monotonic_increasing
    evaluated = summary.query("phase == 'eval'")["iteration"].value_counts().to_dict()
    # A remote runner of an older Ray samples more episodes than it was asked for.
    assert evaluated == ({1: 4, 2: 2} if evaluation else {1: 2}) or (
        OLD_RAY and len(evaluated) == 2
    )
    assert summary.query("phase == 'train'")["length"].sum() == 120
    for episode in ins.episodes:
        assert (
            episode.frames is None
            if episode.phase == "train"
            else len(episode.frames) == len(episode) + 1
        )


def test_every_nth_episode_is_rendered_and_options_can_change(build):
    algo = build(ppo(Ledger, {"lengths": [10]}))
    ins = rlinspect.attach(algo, render=3, memory="5MB")
    algo.train()
    assert [episode.frames is not None for episode in ins.episodes] == [True, False, False] * 2
    rlinspect.attach(algo, render=False)
    algo.train()
    assert all(episode.frames is None for episode in ins.episodes[6:])
    assert ins.status.memory_limit == 5_000_000


def test_cartpole_renders_without_a_render_mode(build):
    algo = build(ppo("CartPole-v1"))
    ins = rlinspect.attach(algo, render=True)
    algo.env_runner.sample(num_timesteps=3)
    assert ins.episodes[0].frames.shape == (4, 400, 600, 3)
    assert ins.foreach_env(lambda env: env.render_mode) == [None]


@pytest.mark.faulty
@pytest.mark.parametrize(
    "runners",
    [
        {"num_env_runners": 2},
        {"num_envs_per_env_runner": 2, "gym_env_vectorize_mode": gym.VectorizeMode.ASYNC},
    ],
    ids=str,
)
def test_a_failing_state_function_is_reported_once(build, runners):
    algo = build(ppo(Ledger, **runners))
    ins = rlinspect.attach(algo, state=lambda env: 6 // (env.t - 2))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        algo.train()
        algo.train()
    assert our_warnings(caught) == ins.status.errors
    (error,) = ins.status.errors
    assert "state= function failed" in error
    assert "ZeroDivisionError" in error
    steps = ins.episodes.to_dataframe()
    assert_matches_log(steps, env_log(ins))
    assert steps["state"].isna().equals(steps["t"] == 2)
    assert "ZeroDivisionError" in ins.dashboard.header_problems[0][1]


@pytest.mark.faulty
@pytest.mark.parametrize("broken", ["before_step", "after_step", "cut"])
def test_a_fault_in_our_hook_costs_only_counted_steps(build, monkeypatch, broken):
    algo = build(ppo(Ledger))
    ins = rlinspect.attach(algo)
    algo.train()
    with monkeypatch.context() as patch, warnings.catch_warnings():
        # Even a filter that makes errors of warnings must not stop training.
        warnings.simplefilter("error", rlinspect.RLInspectWarning)
        patch.setattr(single_agent.SingleAgentLog, broken, lambda *_, **__: 1 / 0)
        algo.train()
    ins.foreach_env(lambda env: env.log.clear())
    algo.train()
    status = ins.status
    assert (status.recorded_steps, status.dropped_steps, len(status.errors)) == (120, 60, 1)
    assert_matches_log(ins.episodes.to_dataframe().query("iteration == 3"), env_log(ins))


@pytest.mark.parametrize("remote", [0, 1])
def test_large_infos_stay_within_memory(build, remote):
    env = ledger(info=lambda env: {"blob": np.random.default_rng(env.t).random(50_000)})
    algo = build(ppo(env, batch=150, num_env_runners=remote))
    ins = rlinspect.attach(algo, memory="20MB")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        algo.train()
        algo.train()
    status = ins.status
    assert 10**7 < status.memory_bytes <= 2 * 10**7
    assert status.held_steps * 400_000 < status.memory_bytes
    assert status.held_steps + status.evicted_steps + status.dropped_steps == 300
    assert bool(status.dropped_steps) == bool(our_warnings(caught)) == bool(remote)
    last = ins.episodes[-1]
    t = int(last.observations[-1, 2])
    np.testing.assert_array_equal(last.infos[-1]["blob"], np.random.default_rng(t).random(50_000))


def test_stopping_the_algorithm_detaches(build):
    algo = build(ppo(Ledger))
    ins = rlinspect.attach(algo)
    algo.train()
    algo.stop()
    assert "not attached" in repr(ins)
    assert ins.status.held_steps == 60


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"memroy": "1GB"}, "no option 'memroy'. Did you mean 'memory'"),
        ({"memory": "lots"}, "not a size.*'200MB'"),
        ({"memory": -1}, "too small"),
        ({"memory": float("nan")}, "not a size"),
        ({"render": "train"}, "'eval'"),
        ({"render": 0}, "every Nth"),
        ({"state": "state"}, "function of one env"),
        ({"state": lambda: 1}, "function of one env"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(rlinspect.ArgumentError, match=message):
        rlinspect.attach(object(), **options)


def test_bad_targets(build):
    config = ppo(
        Spaces, {"observation_space": gym.spaces.Box(0, 1), "action_space": gym.spaces.Discrete(2)}
    )
    with pytest.raises(rlinspect.ArgumentError, match=r"PPOConfig.*build_algo"):
        rlinspect.attach(config)
    with pytest.raises(rlinspect.ArgumentError, match="given the class PPO"):
        rlinspect.attach(config.algo_class)
    algo = build(config)
    before = attributes(algo.env_runner)
    with pytest.raises(rlinspect.UnsupportedError, match=r"Spaces has no render\(\)"):
        rlinspect.attach(algo, render=True)
    assert attributes(algo.env_runner) == before
    with pytest.raises(rlinspect.ArgumentError, match="function of an env"):
        rlinspect.attach(algo).foreach_env("state")


def test_importing_loads_neither_ray_nor_torch():
    code = "import sys, rlinspect; print({'ray', 'torch', 'anywidget'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
