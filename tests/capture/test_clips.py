"""A vector env's images, which are compressed several at a time and each frame of a stack once."""

import json
import zipfile
from functools import partial
from unittest.mock import patch

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from hypothesis import given, settings
from hypothesis import strategies as st

import rlinspect
from rlinspect.capture import open_clip, vector_steps
from rlinspect.disk import parquet
from tests.support.screens import VIEWS, Screen, as_bits, assert_interrupts_move_no_image


def recorded(*makers, mode=AutoresetMode.NEXT_STEP, seed=0, **options):
    env = rlinspect.record(SyncVectorEnv(makers, autoreset_mode=mode, copy=False), **options)
    env.reset(seed=seed)
    return env


def play(env, calls):
    for _ in range(calls):
        ended = env.step(np.zeros(env.num_envs, int))[2]
        if env.unwrapped.autoreset_mode is AutoresetMode.DISABLED and ended.any():
            env.reset(options={"reset_mask": ended})
    return env.inspector


def assert_as_shown(ins, env):
    for index, own in enumerate(env.unwrapped.envs):
        truths = [np.array(shown) for shown in own.shown if len(shown) > 1]
        found = [np.asarray(e.observations) for e in ins.episodes.filter(f"env_index == {index}")]
        assert as_bits(found) == as_bits(truths)


@settings(max_examples=100)
@given(
    view=st.sampled_from(list(VIEWS)),
    dtype=st.sampled_from(["u1", "f4", "f8"]),
    mode=st.sampled_from(AutoresetMode),
    lengths=st.lists(st.sampled_from([1, 2, 9, 80]), min_size=1, max_size=3),
    calls_between_reads=st.lists(st.sampled_from([1, 3, 70]), min_size=1, max_size=3),
    edited=st.tuples(st.integers(0, 12), st.integers(0, 143)),
    clip_bytes=st.sampled_from([1200, 10_000, 10**6]),
    part_bytes=st.sampled_from([1, 10**6]),
)
def test_every_image_comes_back_bit_for_bit(
    view, dtype, mode, lengths, calls_between_reads, edited, clip_bytes, part_bytes
):
    def edit(image, t):
        if t == edited[0]:
            image.flat[edited[1]] = 7

    with (
        patch.object(open_clip, "CLIP_BYTES", clip_bytes),
        patch.object(vector_steps, "_PART_BYTES", part_bytes),
    ):
        env = recorded(*(partial(Screen, view, n, dtype, edit=edit) for n in lengths), mode=mode)
    for calls in calls_between_reads:
        assert_as_shown(play(env, calls), env)


@pytest.mark.parametrize("view", ["stacked last", "stacked first"])
def test_a_zero_that_changes_its_sign_is_no_longer_the_same_frame(view):
    def edit(image, t):
        image[:] = -0.0 if t == 3 else 0.0

    env = recorded(partial(Screen, view, edit=edit))
    assert_as_shown(play(env, 6), env)


@pytest.mark.parametrize("mode", AutoresetMode, ids=lambda mode: mode.value)
@pytest.mark.parametrize("view", ["stacked last", "stacked first"])
def test_a_stacked_frame_is_stored_once(view, mode):
    # The short episodes' resets must not cut the long one's clips short.
    env = recorded(*(partial(Screen, view, n, "u1", 64) for n in (200, 40)), mode=mode)
    status = play(env, 200).status
    assert 1 < status.memory_bytes / (status.recorded_steps * 64 * 64) < 1.2


def test_images_whose_type_changes_keep_it():
    inner = SyncVectorEnv([partial(Screen, length=99, dtype="u1")])
    types = iter(["u1", "u1", "f8", "f8", "u1", "f4", "f4"])
    wrapper = gym.wrappers.vector.TransformObservation(inner, lambda obs: obs.astype(next(types)))
    env = rlinspect.record(wrapper)
    env.reset(seed=0)
    found = list(play(env, 6).episodes[0].observations)
    assert "".join(image.dtype.char for image in found) == "BBddBff"
    np.testing.assert_array_equal(found, inner.envs[0].shown[0])


def test_writing_to_an_image_that_was_read_changes_no_other():
    env = recorded(Screen)
    play(env, 5).episodes[0].observations[2][:] = 0
    assert_as_shown(env.inspector, env)


def test_a_saved_file_and_a_folder_hold_them(tmp_path, monkeypatch):
    # A clip then spans several of a folder's row groups.
    monkeypatch.setattr(parquet, "_ROW_GROUP_BYTES", 3000)
    env = recorded(Screen, partial(Screen, length=7), path=tmp_path / "folder")
    play(env, 60).save(tmp_path / "file")
    env.close()
    assert_as_shown(rlinspect.load(tmp_path / "file"), env)
    assert_as_shown(rlinspect.load(tmp_path / "folder"), env)


def test_only_a_file_with_clips_needs_a_newer_reader(tmp_path):
    def format_of(make):
        play(recorded(make), 3).save(tmp_path / "file")
        return json.loads(zipfile.ZipFile(tmp_path / "file").read("recording.json"))["format"]

    assert (format_of(partial(gym.make, "CartPole-v1")), format_of(Screen)) == (1, 2)


def test_the_budget_holds_and_what_stays_is_exact():
    env = recorded(*[partial(Screen, length=20, dtype="u1", side=32)] * 2, memory="300kB")
    ins = play(env, 1000)
    assert 100_000 < ins.status.memory_bytes <= 300_000
    truths = {np.array(own).tobytes() for each in env.unwrapped.envs for own in each.shown}
    assert {np.asarray(episode.observations).tobytes() for episode in ins.episodes} <= truths


def nan_at_step_5(image, t):
    image /= 255
    if t == 5:
        image[2, 3, 1] = np.nan


@pytest.mark.parametrize(
    ("edit", "seeds", "code", "message"),
    [
        (nan_at_step_5, [0, 1], "non-finite", "next_obs[2][3][1] is nan at step 4"),
        (lambda image, _: image.fill(0.5), [0, 1], "constant-observation", "obs"),
        (lambda image, _: np.divide(image, 255, image), [3, 3], "same-starts", "repeat"),
        (None, [0, 1], "observation-scale", "pixels of obs"),
    ],
)
def test_the_checks_see_into_them(edit, seeds, code, message):
    findings = play(recorded(*[partial(Screen, length=10, edit=edit)] * 2, seed=seeds), 300).check()
    about_images = {"non-finite", "constant-observation", "same-starts", "observation-scale"}
    (finding,) = [finding for finding in findings if finding.code in about_images]
    assert finding.code == code
    assert message in finding.message


@pytest.mark.filterwarnings("ignore::rlinspect.RLInspectWarning")
def test_after_ctrl_c_at_any_point_each_image_is_at_its_step(monkeypatch):
    monkeypatch.setattr(vector_steps, "_PART_BYTES", 1)
    assert_interrupts_move_no_image(lambda screen: recorded(screen, screen), play)
