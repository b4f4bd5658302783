"""The images of envs that are logged row by row, which go into clips too."""

from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rlinspect
from rlinspect.capture import open_clip
from rlinspect.capture.episode_rows import Decision, EpisodeRows
from rlinspect.model.copier import Copier
from rlinspect.model.packet import Packet
from tests.support.packets import inspector_of
from tests.support.screens import VIEWS, Screen, as_bits, assert_interrupts_move_no_image


def recorded(screen, **options):
    env = rlinspect.record(screen, **options)
    env.reset(seed=0)
    return env


def play(env, steps):
    for _ in range(steps):
        shown, _, ended, *_ = env.step(0)
        shown.fill(99)
        if ended:
            env.reset()
    return env.inspector


def assert_as_shown(ins, screen):
    truths = [shown for shown in screen.shown if len(shown) > 1]
    assert [as_bits(e.observations) for e in ins.episodes] == list(map(as_bits, truths))


@settings(max_examples=60)
@given(
    view=st.sampled_from(list(VIEWS)),
    dtype=st.sampled_from(["u1", "f4", "f8"]),
    length=st.sampled_from([1, 2, 9, 80]),
    steps_between_reads=st.lists(st.sampled_from([1, 3, 70]), min_size=1, max_size=3),
    edited=st.tuples(st.integers(0, 12), st.integers(0, 143)),
    clip_bytes=st.sampled_from([100, 1200, 10_000, 10**6]),
)
def test_every_image_comes_back_bit_for_bit(
    view, dtype, length, steps_between_reads, edited, clip_bytes
):
    def edit(image, t):
        if t == edited[0]:
            image.flat[edited[1]] = 7

    env = recorded(screen := Screen(view, length, dtype, edit=edit))
    with patch.object(open_clip, "CLIP_BYTES", clip_bytes):
        for steps in steps_between_reads:
            assert_as_shown(play(env, steps), screen)


def test_a_stacked_frame_is_stored_once_also_across_reads():
    env = recorded(Screen(length=999, dtype="u1", side=64))
    for _ in range(4):
        status = play(env, 120).status
    assert 1 < status.memory_bytes / (status.recorded_steps * 64 * 64) < 1.2


def test_a_saved_file_and_a_folder_hold_them(tmp_path):
    env = recorded(screen := Screen(length=7), path=tmp_path / "folder")
    play(env, 20).save(tmp_path / "file")
    env.close()
    assert_as_shown(rlinspect.load(tmp_path / "file"), screen)
    assert_as_shown(rlinspect.load(tmp_path / "folder"), screen)


def test_the_budget_holds_within_one_long_episode():
    env = recorded(screen := Screen(length=9999, dtype="u1", side=64), memory="1MB")
    ins = play(env, 1000)
    assert 0 < ins.status.memory_bytes <= 1_000_000
    kept = as_bits(ins.episodes[0].observations)
    assert kept == as_bits(screen.shown[0][-len(kept) :])


@pytest.mark.parametrize("odd", [np.zeros(3), np.zeros((9, 9, 3), np.uint8)], ids=["flat", "image"])
def test_an_observation_of_another_shape_among_them(odd):
    log, image = EpisodeRows(Copier(pytest.fail), multi_agent=False), Screen().reset(seed=0)[0]
    log.start(0, image, {}, {})
    for shown in (image + 1, odd, image + 2):
        log.decide(0, "episode", {None: Decision(0)})
        log.step(0, (shown, 0.0, False, False, {}), {})
    ins = inspector_of([Packet("env", 0, "train", 1, *log.cut(last=False))])
    assert as_bits(ins.episodes[0].observations) == as_bits([image, image + 1, odd, image + 2])


@pytest.mark.parametrize("negated_at", [None, 0, 3])
def test_what_the_module_saw_is_kept_only_where_it_differs(negated_at):
    log, screen = EpisodeRows(Copier(pytest.fail), multi_agent=False), Screen()
    log.start(0, screen.reset(seed=0)[0], {}, {})
    seen, packets = [], []
    for t in range(6):
        seen.append(screen.shown[0][-1] * (-1 if t == negated_at else 1))
        log.decide(0, "episode", {None: Decision(0, seen=seen[-1])})
        log.step(0, screen.step(0), {})
        if t % 3 == 2:
            packets.append(Packet("env", 0, "train", 1, *log.cut(last=False)))
    kept = [("model", "obs") in packet.blocks[0].columns for packet in packets]
    assert kept == [negated_at == 0, negated_at == 3]
    if negated_at is not None:
        steps = inspector_of(packets).episodes.to_dataframe(["model.obs"])
        rows = slice(negated_at, negated_at + 3)
        assert as_bits(steps["model.obs"][rows]) == as_bits(seen[rows])


@pytest.mark.filterwarnings("ignore::rlinspect.RLInspectWarning")
def test_after_ctrl_c_at_any_point_each_image_is_at_its_step():
    assert_interrupts_move_no_image(lambda screen: recorded(screen()), play)


def test_the_images_of_agents_that_came_and_went_count_towards_a_cut():
    copier, image = Copier(pytest.fail), np.zeros((99, 99), np.uint8)
    log = EpisodeRows(copier, multi_agent=True)
    log.start(0, {0: image}, {}, {})
    for agent in range(50):
        log.decide(0, "episode", {agent: Decision(0)})
        log.step(0, ({agent + 1: image}, {}, {agent: True}, {}, {}), {})
    assert copier.nbytes > 50 * image.nbytes
