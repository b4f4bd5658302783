"""`record` on Gymnasium's vector envs."""

import copy
from functools import partial
from unittest.mock import patch

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from hypothesis import given, settings
from hypothesis import strategies as st

import rlinspect
from rlinspect.capture import vector_steps
from tests.support.envs import Ledger, Spaces, assert_matches_log, ledger, logs_of, picture
from tests.support.interrupts import interrupt_at

MODES = pytest.mark.parametrize("mode", AutoresetMode, ids=lambda mode: mode.value)


def vector(mode, lengths=([7, 3], [2], [1, 5]), kind=SyncVectorEnv, env=Ledger, **more):
    makers = [partial(env, {"lengths": own, "uid": uid}) for uid, own in enumerate(lengths, 1)]
    return kind(makers, autoreset_mode=mode, **more)


def advance(env, mode, actions):
    ended = np.logical_or(*env.step(actions)[2:4])
    if mode is AutoresetMode.DISABLED and ended.any():
        env.reset(options={"reset_mask": ended})


def play(env, mode, calls):
    env.reset()
    for call in range(calls):
        advance(env, mode, (np.arange(env.num_envs) + call) % 3)


@MODES
@settings(max_examples=40)
@given(
    lengths=st.lists(st.lists(st.integers(1, 5), min_size=1, max_size=3), min_size=1, max_size=3),
    moves=st.lists(st.sampled_from(["step"] * 5 + ["read", "reset", "reset one"]), max_size=30),
    part_bytes=st.sampled_from([1, 100, 10**6]),
)
def test_any_mix_of_steps_resets_and_reads_is_recorded_exactly(mode, lengths, moves, part_bytes):
    env = rlinspect.record(vector(mode, lengths, copy=False), state=lambda env: env.t)
    ins, envs = env.inspector, env.unwrapped.envs
    with patch.object(vector_steps, "_PART_BYTES", part_bytes):
        env.reset()
    for number, move in enumerate(["step", *moves]):
        if move == "step":
            advance(env, mode, np.full(env.num_envs, number % 3))
        elif move == "read":
            assert ins.status.recorded_steps == sum(len(each.log) for each in envs)
        elif move == "reset":
            env.reset()
        else:
            env.reset(options={"reset_mask": np.arange(env.num_envs) == number % env.num_envs})
    steps = ins.episodes.to_dataframe()
    assert_matches_log(steps, logs_of(envs))
    uids = [episode.observations[0, 0] for episode in ins.episodes]
    assert (ins.episodes.summary()["env_index"] + 1).tolist() == uids
    assert (steps["info.cost"] == steps["t"] + 1).all()
    assert (steps["state"] == steps["t"]).all()
    assert not steps.filter(like="final").columns.size
    for episode in ins.episodes:
        uid, number, _ = episode.observations[0].astype(int)
        own = [row for row in envs[uid - 1].log if row["episode"] == number]
        ended = [status for status in ("terminated", "truncated") if own[-1][status]]
        unended = "running" if envs[uid - 1].episode == number else "abandoned"
        assert (len(episode), episode.status) == (len(own), (ended or [unended])[0])
        assert episode.infos[0] == {"cost": 0}


@MODES
def test_envs_in_subprocesses_give_their_states_and_frames(mode):
    env = rlinspect.record(vector(mode, kind=AsyncVectorEnv), state=lambda e: e.t, render=True)
    play(env, mode, 12)
    logs = [row for log in env.unwrapped.get_attr("log") for row in log]
    env.close()
    steps = env.inspector.episodes.to_dataframe()
    assert (len(steps), steps["state"].tolist()) == (len(logs), steps["t"].tolist())
    frames = env.inspector.episodes[0].frames
    np.testing.assert_array_equal([frames[t] for t in range(7)], [picture(0, t) for t in range(7)])
    assert "running" not in set(env.inspector.episodes.summary()["status"])


@MODES
def test_infos_keep_the_types_and_keys_that_merging_loses(mode):
    own = ledger(info=lambda env: {"x": 0.5 if env.uid == 2 else 1, "_hidden": {"t": env.t}})
    env = rlinspect.record(vector(mode, env=own))
    play(env, mode, 6)
    steps = env.inspector.episodes.to_dataframe()
    assert steps["info.x"].tolist() == np.where(steps["obs[0]"] == 2, 0.5, 1).tolist()
    assert (steps["info._hidden.t"] == steps["t"] + 1).all()


@pytest.mark.parametrize("as_list", [False, True])
def test_what_vector_wrappers_change_is_recorded_as_the_loop_got_it(as_list):
    if as_list and gym.__version__.startswith("1.1."):
        pytest.skip("Its DictInfoToList cannot take what its RecordEpisodeStatistics gives.")
    mode, wrappers = AutoresetMode.NEXT_STEP, gym.wrappers.vector
    inner = wrappers.TransformReward(vector(mode), lambda reward: reward * 2)
    inner = wrappers.RecordEpisodeStatistics(inner)
    env = rlinspect.record(wrappers.DictInfoToList(inner) if as_list else inner)
    play(env, mode, 20)
    steps = env.inspector.episodes.to_dataframe()
    assert (steps["reward"] == 2 * (steps["obs[1]"] + (steps["t"] + 1) / 8)).all()
    assert steps["info.episode.l"].notna().equals(steps["terminated"] | steps["truncated"])
    finished = env.inspector.episodes.summary().dropna()
    assert finished["info.episode.r"].tolist() == finished["episode_return"].tolist()


@MODES
def test_nested_and_text_spaces(mode):
    pair = gym.spaces.Tuple([gym.spaces.Discrete(4), gym.spaces.Box(0, 1, (2,))])
    shown = gym.spaces.Dict(
        grid=gym.spaces.Box(0, 9, (9, 9), np.uint8), text=gym.spaces.Text(8), pair=pair
    )
    config = {"observation_space": shown, "action_space": pair}
    env = rlinspect.record(SyncVectorEnv([partial(Spaces, config)] * 2, autoreset_mode=mode))
    env.reset()
    for _ in range(11):
        advance(env, mode, env.action_space.sample())
    episode, truth = env.inspector.episodes[3], env.unwrapped.envs[1]
    np.testing.assert_equal([episode.observations[t] for t in range(6)], truth.shown[1])
    np.testing.assert_equal([episode.actions[t] for t in range(5)], truth.received[1])


def test_an_env_that_is_vectorized_by_itself():
    env = rlinspect.record(gym.make_vec("CartPole-v1", 8, "vector_entry_point"))
    shown = [env.reset(seed=0)[0][5].copy()]
    shown += [env.step(np.ones(8, int))[0][5].copy() for _ in range(40)]
    own = env.inspector.episodes.filter("env_index == 5")
    recorded = np.concatenate([episode.observations for episode in own])
    assert len(own) > 2
    assert len(shown) - len(recorded) in (0, 1)
    np.testing.assert_array_equal(recorded, shown[: len(recorded)])
    with pytest.raises(rlinspect.UnsupportedError, match="vectorization_mode"):
        rlinspect.record(env, state=vars)


@MODES
@pytest.mark.filterwarnings("ignore::rlinspect.RLInspectWarning")
def test_after_ctrl_c_at_any_point_only_true_steps_follow(mode):
    with interrupt_at() as counted:
        play(rlinspect.record(vector(mode)), mode, 3)
    for point in np.random.default_rng(0).choice(counted.points, 80, replace=False):
        env = rlinspect.record(vector(mode))
        env.reset()
        with interrupt_at(point) as seen:
            play(env, mode, 3)
        if mode is AutoresetMode.DISABLED:
            env.reset()
        for _ in range(12):
            advance(env, mode, np.zeros(3, int))
        steps = env.inspector.episodes.to_dataframe()
        assert set(steps["obs[0]"]) == {1, 2, 3}, seen.where
        assert (steps["obs[2]"] == steps["t"]).all(), seen.where
        assert (steps["next_obs[2]"] == steps["t"] + 1).all(), seen.where
        assert (steps["info.cost"] == steps["t"] + 1).all(), seen.where


def test_detaching_and_copying_leave_no_hook_on_the_env():
    inner = vector(AutoresetMode.NEXT_STEP)
    inner.reset()
    names, env = set(vars(inner)), rlinspect.record(inner)
    env.reset()
    assert set(vars(copy.deepcopy(env))) == names
    env.inspector.detach()
    del env
    assert set(vars(inner)) == names
    assert not inner.closed
