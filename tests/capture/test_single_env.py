"""`record` on one Gymnasium env."""

import copy
import multiprocessing
import pickle
import sys
import threading
import warnings

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import rlinspect
from rlinspect.disk.turns import quick_turns
from tests.support.envs import Ledger, Spaces, assert_matches_log, ledger, logs_of, picture
from tests.support.interrupts import interrupt_at


def play(env, steps):
    env.reset()
    for step in range(steps):
        if any(env.step(step % 3)[2:4]):
            env.reset()


def statuses(ins):
    return [(len(episode), episode.status) for episode in ins.episodes]


def test_a_plain_loop_is_recorded_exactly_and_saved(tmp_path):
    env = rlinspect.record(Ledger(), state=lambda env: {"t": env.t}, render=2)
    play(env, 2500)
    ins = env.inspector
    steps = ins.episodes.to_dataframe()
    assert_matches_log(steps, logs_of([env]))
    assert steps["info.cost"].tolist() == (steps["t"] + 1).tolist()
    assert steps["state.t"].tolist() == steps["t"].tolist()
    assert steps["iteration"].tolist() == [1] * 1000 + [2] * 1000 + [3] * 500
    assert ins.learning_curve()["iteration"].tolist() == [1, 2, 3]
    assert ins.episodes[1].frames is None
    np.testing.assert_array_equal(ins.episodes[2].frames, [picture(2, t) for t in range(13)])
    assert repr(ins).startswith("Inspector of Ledger, iteration 3\n")
    ins.save(tmp_path / "run.rlinspect")
    assert rlinspect.load(tmp_path / "run.rlinspect").episodes.to_dataframe().equals(steps)


def test_it_is_the_same_env_to_gymnasium_and_to_a_seeded_run():
    plain, env = gym.make("Pendulum-v1"), rlinspect.record(gym.make("Pendulum-v1"))
    assert plain.reset(seed=3)[0].tolist() == env.reset(seed=3)[0].tolist()
    for action in np.linspace([-2], [2], 20, dtype=np.float32):
        np.testing.assert_equal(env.step(action), plain.step(action))
    assert env.spec == plain.spec
    check_env(env, skip_render_check=True)
    assert repr(env.inspector).startswith("Inspector of Pendulum-v1")


def test_values_are_copied_before_the_env_or_its_caller_changes_them():
    def step(env, action):
        action *= 100
        env.shown += 1
        return env.shown, np.array([0.5]), False, False, {"held": env.shown}

    env = ledger(shown=np.zeros(2), reset=lambda env, **_: (env.shown, {}), step=step)()
    env = rlinspect.record(env)
    env.reset()
    for _ in range(2):
        env.step(np.ones(1))
    (episode,) = env.inspector.episodes
    assert episode.observations.tolist() == [[0, 0], [1, 1], [2, 2]]
    assert episode.actions.tolist() == [[1], [1]]
    assert (episode.infos[1]["held"].tolist(), episode.rewards.tolist()) == ([1, 1], [0.5, 0.5])


def test_nested_and_text_spaces():
    shown = gym.spaces.Dict(
        grid=gym.spaces.Box(0, 255, (9, 9, 3), np.uint8),
        mission=gym.spaces.Text(8),
        pair=gym.spaces.Tuple([gym.spaces.Discrete(4), gym.spaces.Box(0, 1, (2,))]),
    )
    env = rlinspect.record(Spaces({"observation_space": shown, "action_space": shown["pair"]}))
    env.reset()
    for _ in range(5):
        env.step(env.action_space.sample())
    (episode,) = env.inspector.episodes
    np.testing.assert_equal([episode.observations[t] for t in range(6)], env.unwrapped.shown[0])
    np.testing.assert_equal([episode.actions[t] for t in range(5)], env.unwrapped.received[0])


def test_a_reset_or_a_close_abandons_the_running_episode():
    env = rlinspect.record(Ledger({"lengths": [9]}))
    play(env, 4)
    assert statuses(env.inspector) == [(4, "running")]
    env.reset()
    assert statuses(env.inspector) == [(4, "abandoned")]
    play(env, 2)
    env.close()
    play(env, 9)
    assert statuses(env.inspector) == [(4, "abandoned"), (2, "abandoned"), (9, "truncated")]


def test_the_step_with_which_an_autoreset_wrapper_resets_is_no_step():
    env = rlinspect.record(gym.wrappers.TimeLimit(gym.wrappers.Autoreset(Ledger()), 10**6))
    env.reset()
    for _ in range(30):
        env.step(1)
    assert_matches_log(env.inspector.episodes.to_dataframe(), logs_of([env]))
    assert len(env.unwrapped.log) == 27


def test_steps_outside_any_known_episode_are_counted_and_told():
    inner = Ledger({"lengths": [3], "crash_at": 7})
    inner.reset()
    env = rlinspect.record(inner)
    with pytest.warns(rlinspect.RLInspectWarning, match="only from a reset on"):
        env.step(0)
    env.reset()
    for _ in range(4):
        env.step(0)
    play(env, 2)
    with pytest.raises(RuntimeError, match="the env crashed"):
        env.step(0)
    inner.config.pop("crash_at")
    env.step(0)
    play(env, 1)
    assert statuses(env.inspector) == [(3, "truncated"), (2, "abandoned"), (1, "running")]
    assert env.inspector.status.dropped_steps == 3


@pytest.mark.faulty
def test_a_fault_in_recording_is_told_and_never_reaches_the_loop():
    env = rlinspect.record(ledger(reward=lambda env: "much" if env.episode == 1 else 1.0)())
    with pytest.warns(rlinspect.RLInspectWarning) as told:
        play(env, 22)
    assert "ValueError" in str(told[0].message)
    status = env.inspector.status
    assert (status.recorded_steps + status.dropped_steps, len(status.errors)) == (22, 1)
    assert statuses(env.inspector)[-1] == (12, "terminated")


@pytest.mark.filterwarnings("ignore::rlinspect.RLInspectWarning")
def test_ctrl_c_at_any_point_leaves_only_true_steps():
    with interrupt_at() as counted:
        play(rlinspect.record(Ledger({"lengths": [2]})), 3)
    for point in range(0, counted.points, 2):
        env = rlinspect.record(Ledger({"lengths": [2]}))
        with interrupt_at(point) as seen:
            play(env, 3)
            _ = env.inspector.status
        env.step(0)
        play(env, 2)
        steps = env.inspector.episodes.to_dataframe()
        assert (steps["obs[2]"] == steps["t"]).all(), seen.where
        assert (steps["next_obs[2]"] == steps["t"] + 1).all(), seen.where
        assert (steps["reward"] == steps["obs[1]"] + (steps["t"] + 1) / 8).all(), seen.where
        assert env.inspector.episodes[-1].from_start, seen.where


def test_envs_share_an_inspector_and_its_options():
    first = rlinspect.record(Ledger(), state=lambda env: env.t)
    second = rlinspect.record(Ledger(), into=first.inspector, memory="5MB")
    for env in (first, second):
        play(env, 15)
    ins = second.inspector
    steps = ins.episodes.to_dataframe()
    assert ins is first.inspector
    assert_matches_log(steps, logs_of([first, second]))
    assert ins.episodes.summary()["env_index"].tolist() == [0, 0, 0, 1, 1, 1]
    assert (steps["state"].tolist(), ins.status.memory_limit) == (steps["t"].tolist(), 5_000_000)


def test_the_checks_know_the_spaces_unless_shared_envs_differ_in_them():
    narrow = ledger(observation_space=gym.spaces.Box(0, 4, (3,)))
    env = rlinspect.record(narrow({"uid": 1}))
    play(env, 30)
    assert "outside-space" in env.inspector.check()
    env = rlinspect.record(narrow({"uid": 1}))
    play(rlinspect.record(Ledger(), into=env.inspector), 30)
    assert "outside-space" not in env.inspector.check()


def test_recording_again_changes_the_options_and_detaching_ends_it():
    env = rlinspect.record(Ledger())
    assert rlinspect.record(env, state=lambda env: env.t) is env
    with env.inspector as ins:
        play(env, 7)
    play(env, 7)
    assert [episode.states.tolist() for episode in ins.episodes] == [list(range(8))]
    assert "not attached" in repr(ins)
    assert rlinspect.record(env).inspector is not ins


def test_sample_rate_keeps_whole_episodes_and_memory_is_a_limit():
    env = rlinspect.record(Ledger({"lengths": [5]}), sample_rate=0.25)
    play(env, 2000)
    lengths = env.inspector.episodes.summary()["length"]
    assert (set(lengths), 40 < len(lengths) < 160) == ({5}, True)
    env = rlinspect.record(ledger(info=lambda env: {"x": np.ones(5000)})(), memory="2MB")
    play(env, 300)
    assert env.inspector._store.recorded_steps > 290
    status = env.inspector.status
    assert (status.recorded_steps, status.dropped_steps) == (300, 0)
    assert status.memory_bytes <= 2_000_000


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
def test_a_copy_steps_on_unrecorded(clone):
    env = rlinspect.record(Ledger())
    play(env, 2)
    assert clone(env).step(0)[0][2] == 3
    assert (env.unwrapped.t, statuses(env.inspector)) == (2, [(2, "running")])
    assert not env.inspector.status.notices
    with pytest.raises(TypeError, match=r"ins\.save"):
        clone(env.inspector)
    with pytest.raises(TypeError, match=r"episodes\.save"):
        clone(env.inspector.episodes)


def test_a_copy_that_may_take_the_envs_place_is_told_of():
    env = rlinspect.record(Ledger())
    with pytest.warns(rlinspect.RLInspectWarning, match="a copy is not recorded"):
        play(pickle.loads(pickle.dumps(env)), 2)
    assert not env.inspector.episodes


def test_an_env_in_a_fork_runs_on_unrecorded_whatever_the_writer_was_doing():
    def child():
        with warnings.catch_warnings(record=True) as told:
            warnings.simplefilter("always")
            play(env, 1500)
            env.close()
        assert ["another process" in str(each.message) for each in told] == [True]
        assert sys.getswitchinterval() == pytest.approx(usual)
        with pytest.raises(rlinspect.ArgumentError, match="another process's"):
            rlinspect.record(Ledger(), into=env.inspector)
        play(again := rlinspect.record(env), 7)
        assert again.inspector.status.recorded_steps == 7

    def writing():
        with quick_turns(), env.inspector._store.lock:
            busy.wait(), busy.wait()

    env, busy, usual = (
        rlinspect.record(Ledger({"lengths": [7]})),
        threading.Barrier(2),
        sys.getswitchinterval(),
    )
    threading.Thread(target=writing).start()
    busy.wait()
    (process := multiprocessing.get_context("fork").Process(target=child)).start()
    busy.wait()
    process.join(60)
    process.kill()
    assert process.exitcode == 0
    play(env, 7)
    assert statuses(env.inspector) == [(7, "terminated")]
