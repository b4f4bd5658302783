"""The open step's what-ifs, as the browser asks for them."""

import base64
import io

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from PIL import Image

import rlinspect
from tests.support.configs import ppo
from tests.support.dashboards import ask, mid_run, showing
from tests.support.envs import Spaces
from tests.support.simulators import Drift, Tug, steps_of
from tests.whatif.test_asking import PUSH, known

PANEL = "episodes.panel.what_if"
BRANCH = f"{PANEL}.branch"


def opened(ins, index=0):
    ins.selection = ins.episodes[index]
    return showing(ins, "episodes")


def test_the_policy_plays_the_other_agents_turns():
    ins = rlinspect.browse(rlinspect.rollout(lambda _: 1, env=lambda: Tug({"turns": True})))
    dashboard = opened(ins)
    assert list(dashboard.episodes_panel_what_if_offer["buttons"]) == ["render", "branch"]
    ask(dashboard, PANEL, "branch", t=3)
    ask(dashboard, BRANCH, "take", values=[2])
    ask(dashboard, BRANCH, "take", values=[0])
    state = dashboard.episodes_panel_what_if_branch_branch
    assert (state["t"], state["agents"]) == (7, [(0, "b")])
    (branch,) = eval(state["code"], {"ins": ins})
    assert branch.agents["b"].actions.tolist() == [1, 2, 0]
    shown = dashboard.views["episodes"].panel.what_if.branch.pair._sides[1].episode
    paid = [steps_of(each)["reward"] for each in (branch, shown)]
    pd.testing.assert_series_equal(*paid)


def test_a_nested_action_has_a_slider_for_each_number():
    parts = {"push": gym.spaces.Box(0, np.inf, (2,)), "gears": gym.spaces.MultiDiscrete([2, 5])}

    class Geared(Drift):
        def step(self, action):
            return super().step(action["push"] * action["gears"])

    env = rlinspect.record(Geared({"action_space": gym.spaces.Dict(parts)}))
    env.reset()
    for _ in range(3):
        env.step(env.action_space.sample())
    dashboard = opened(env.inspector)
    ask(dashboard, PANEL, "branch", t=1)
    ask(dashboard, BRANCH, "take", values=[1, 4, 0.5, 2])
    state = dashboard.episodes_panel_what_if_branch_branch
    bounds = [(c["name"], c["low"], c["high"]) for c in state["controls"]]
    assert bounds[1:3] == [("action.gears[1]", 0, 4), ("action.push[0]", 0, 2)]
    assert "[{'gears': [1, 4], 'push': [0.5, 2.0]}]" in state["code"]
    assert state["buttons"] == {}


def test_an_images_explanation_colours_the_pixels_that_count():
    image = gym.spaces.Box(1, 9, (10, 12, 3), np.uint8)
    ins, _ = known(lambda: Spaces({"observation_space": image, **PUSH}))
    ask(dashboard := opened(ins), PANEL, "explain", t=2, target="value")
    state = dashboard.episodes_panel_what_if_explanation
    ((name, url),) = state["images"]
    pixels = np.array(Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))), int)
    assert (name, state["bars"]) == ("obs", None)
    assert np.argwhere(pixels[..., 2] > pixels[..., 0]).tolist() == [[0, 0]]


def test_a_branch_waits_for_the_end_of_a_train_step(build):
    ins = rlinspect.attach(algo := build(ppo(Drift)))
    algo.train()
    dashboard = opened(ins)
    with mid_run(ins):
        ask(dashboard, PANEL, "branch", t=2)
        assert dashboard.episodes_panel_what_if_branch_branch is None
    assert dashboard.episodes_panel_what_if_branch_branch["t"] == 2


def test_a_replay_that_differs_shows_its_error_and_no_branch():
    env = rlinspect.record(Drift({"global_wind": True}))
    env.reset()
    for _ in range(4):
        env.step(1)
    dashboard = opened(env.inspector)
    with pytest.raises(AssertionError, match="went another way at step 0"):
        ask(dashboard, PANEL, "branch", t=2)
    assert dashboard.episodes_panel_what_if_branch_branch is None


def test_saved_rollouts_stand_side_by_side_as_pairs(tmp_path):
    for action in (0, 2):
        played = rlinspect.rollout(lambda _, own=action: own, seeds=[3, 4], env=Drift)
        played.save(tmp_path / f"always{action}")
    dashboard = rlinspect.load(sorted(tmp_path.iterdir())).dashboard
    assert dashboard.shell["tab"] == "pairs"
    assert "always0 less always2 is -156 on average" in dashboard.pairs_sides["verdict"]
    assert dashboard.pairs_pair_pair["parts_at"] == 0
    assert "pairs" not in dict(rlinspect.browse(played).dashboard.shell["views"])
