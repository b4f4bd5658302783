"""A train batch's images, which are kept in clips."""

import json
import zipfile
from unittest.mock import patch

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import rlinspect
from rlinspect.model.batch import image_moments
from rlinspect.model.columns import blobs, encode
from rlinspect.rllib.remote import batch_clips
from tests.support.configs import LSTM, dqn, loss_inputs, old_ppo, ppo
from tests.support.dashboards import ask, showing
from tests.support.screens import VIEWS, Screen

SIDE = 48
CONVOLUTION = {"conv_filters": [[2, 16, 16]]}


class Stacks(Screen):
    def __init__(self, _=None):
        super().__init__(length=25, side=SIDE)


def in_one_piece(config):
    return config.training(minibatch_size=None, shuffle_batch_per_epoch=False)


def images(batch):
    return np.stack(batch.to_dataframe(columns=["obs"])["obs"])


@settings(max_examples=150)
@given(
    view=st.sampled_from([*VIEWS.values(), lambda frames: frames[-1]]),
    dtype=st.sampled_from(["?", "u1", "f2", "f4", "f8"]),
    lengths=st.lists(st.sampled_from([1, 2, 9, 80]), min_size=1, max_size=4),
    edited=st.tuples(st.integers(0, 90), st.integers(0, 143)),
    clip_bytes=st.sampled_from([100, 1200, 10_000, 10**6]),
    compared_bytes=st.sampled_from([1, 10_000, 10**6]),
    as_tensor=st.booleans(),
)
def test_every_image_comes_back_bit_for_bit(
    device, view, dtype, lengths, edited, clip_bytes, compared_bytes, as_tensor
):
    rows, rng = [], np.random.default_rng(0)
    for length in lengths:
        frames = list(rng.integers(0, 3, (length + 3, 12, 12)).astype(dtype))
        rows += [view(frames[t : t + 4]) for t in range(length)]
    shown = np.stack(rows)
    # Among floats, this may change no more than a zero's sign.
    shown[edited[0] % len(shown)].flat[edited[1]] = -0.0 if shown.dtype.kind == "f" else 0
    with patch.multiple(batch_clips, CLIP_BYTES=clip_bytes, _COMPARED_BYTES=compared_bytes):
        column = batch_clips.clips_of(torch.tensor(shown, device=device) if as_tensor else shown)
    found = np.stack(column.tolist())
    assert (found.shape, found.dtype, found.tobytes()) == (shown.shape, dtype, shown.tobytes())


@settings(max_examples=60)
@given(
    view=st.sampled_from([*VIEWS.values(), lambda frames: frames[-1]]),
    rows=st.lists(st.integers(0, 79), min_size=1),
    bad_frame=st.integers(0, 160),
    in_clips=st.booleans(),
)
def test_the_moments_of_some_rows_are_those_of_their_finite_pixels(view, rows, bad_frame, in_clips):
    frames = np.random.default_rng(0).normal(3, 1, (83, 12, 12)).astype(np.float32)
    frames[bad_frame : bad_frame + 1, 0, :2] = np.nan, np.inf
    shown = np.stack([view(list(frames[t : t + 4])) for t in range(80)])
    alone = blobs("image", [encode("image", image) for image in shown])
    column = (batch_clips.clips_of(shown) if in_clips else alone).take(np.array(rows))
    pixels = shown[rows][np.isfinite(shown[rows])].astype(float)
    truth = len(pixels), pixels.mean(), pixels.var() * len(pixels), pixels.min(), pixels.max()
    np.testing.assert_allclose(image_moments(column), truth)


@pytest.mark.parametrize("view", ["stacked last", "stacked first"])
def test_a_run_of_stacks_fills_its_clips(device, view):
    frames = list(np.random.default_rng(0).integers(0, 256, (125, 12, 12), np.uint8))
    shown = np.stack([VIEWS[view](frames[t : t + 4]) for t in range(122)])
    column = batch_clips.clips_of(torch.tensor(shown, device=device))
    # 64 frames make 61 stacks.
    assert column.numbers.tolist() == [0] * 61 + [1] * 61


@pytest.mark.parametrize(
    ("config", "memory"),
    [
        pytest.param(in_one_piece(ppo(Stacks, model=CONVOLUTION)), "1GB", id="ppo"),
        pytest.param(in_one_piece(ppo(Stacks, model=CONVOLUTION | LSTM)), "1GB", id="sequences"),
        pytest.param(in_one_piece(ppo(Stacks, model=CONVOLUTION)), "8MB", id="too large to copy"),
        pytest.param(dqn(Stacks, model=CONVOLUTION), "1GB", id="dqn"),
    ],
)
def test_they_are_those_that_the_loss_got_also_after_saving(build, tmp_path, config, memory):
    algo = build(config)
    seen = loss_inputs(algo)
    with rlinspect.attach(algo, memory=memory, path=tmp_path / "folder") as ins:
        algo.train()
        ins.save(tmp_path / "file")
    truth = np.asarray(seen[-1]["obs"]).reshape(-1, SIDE, SIDE, 4)
    for each in (ins, rlinspect.load(tmp_path / "file"), rlinspect.load(tmp_path / "folder")):
        np.testing.assert_array_equal(images(each.batches[-1]), truth, strict=True)
        steps = truth[each.batches[-1].to_dataframe()["kind"] == "step"].astype(float)
        spread = each.batches[-1].describe().set_index("column").loc["obs", "mean":"non_finite"]
        assert list(spread) == pytest.approx(
            [steps.mean(), steps.std(), steps.min(), steps.max(), 0]
        )
    assert not ins.status.notices


def test_each_frame_of_their_stacks_is_stored_once(build):
    algo = build(ppo(Stacks, model=CONVOLUTION, batch=100))
    ins = rlinspect.attach(algo)
    algo.train()
    (batch,) = ins._workspace.store.batches.held
    # A frame of noise takes a byte a pixel at the least, and each episode adds four.
    assert 1 < batch.nbytes / (100 * SIDE * SIDE) < 2


@pytest.mark.filterwarnings("ignore::rlinspect.RLInspectWarning")
@pytest.mark.parametrize(
    ("memory", "why"), [("1GB", "holds images"), ("2MB", "was too large to keep")]
)
def test_asking_for_their_histogram_says_why_there_is_none(build, memory, why):
    ins = rlinspect.attach(algo := build(ppo(Stacks, model=CONVOLUTION, batch=200)), memory=memory)
    algo.train()
    with pytest.raises(rlinspect.ArgumentError, match=f"'obs' {why}"):
        ins.batches[-1].plot("obs")
    dashboard = showing(ins, "batches")
    names = dashboard.views["batches"].columns.frame["column"].tolist()
    ask(dashboard, "batches.columns", "pick", key=names.index("obs"))
    (note,) = dashboard.batches_distribution["layout"]["annotations"]
    assert note["text"] == f"obs {why},<br>so it has no histogram."


@pytest.mark.filterwarnings("ignore::rlinspect.RLInspectWarning")
def test_those_that_do_not_fit_even_in_clips_are_left_out(build):
    algo = build(ppo(Stacks, model=CONVOLUTION, batch=200))
    ins = rlinspect.attach(algo, memory="2MB")
    algo.train()
    assert (ins.batches[-1].to_dataframe()["kind"] == "step").sum() == 200
    assert (
        ins.batches[-1].describe().set_index("column").loc["obs", "mean":"non_finite"].isna().all()
    )
    assert any("['obs']" in notice for notice in ins.status.notices)


def test_a_file_whose_only_clips_are_a_batchs_needs_a_newer_reader(build, tmp_path):
    algo = build(old_ppo(Stacks).training(model={"conv_filters": [[2, [SIDE, SIDE], 1]]}))
    ins = rlinspect.attach(algo)
    algo.train()
    ins.save(tmp_path / "file")
    assert json.loads(zipfile.ZipFile(tmp_path / "file").read("recording.json"))["format"] == 2
    rows = rlinspect.load(tmp_path / "file").batches[-1].to_dataframe(columns=["obs"])
    shown = [ins.episodes[row.episode_id].observations[row.t] for row in rows.itertuples()]
    np.testing.assert_array_equal(np.stack(rows["obs"]), shown)
