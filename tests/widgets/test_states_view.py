import base64
from functools import partial

import numpy as np
import pytest

import rlinspect
from rlinspect.tables import state_map
from tests.support.configs import per_agent, ppo
from tests.support.dashboards import ask, showing
from tests.support.envs import COME_AND_GO, Game
from tests.support.packets import inspector_of, packet

opened = partial(showing, view="states")


def drawn(board):
    board.refresh()
    assert board.failure is None, board.failure
    z = board.states_map["figure"]["data"][0]["z"]
    values = np.frombuffer(base64.b64decode(z["bdata"]), z["dtype"])
    return values.reshape([int(side) for side in z["shape"].split(",")])


def wandering(number, length, iteration=1):
    obs = np.random.default_rng(number).uniform(size=(length + 1, 2))
    return packet(number, length, obs=obs, iteration=iteration)


def test_the_map_appears_with_the_first_steps_and_then_stays_put():
    ins = inspector_of([])
    board = opened(ins)
    assert board.states_map is None
    ins._store.take(packet(0, 3))
    assert drawn(board).tolist() == [[1], [1], [1], [1]]
    ins._store.take(packet(0, 5))
    assert drawn(board).tolist() == [[2], [2], [2], [2]]
    assert board.states_map["outside"] == 1
    ask(board, "states", "fit")
    assert drawn(board).tolist() == [[2], [2], [2], [2], [1], [1]]
    assert (board.states_map["steps"], board.states_map["finals"]) == (8, 2)


def test_a_million_steps_cost_the_browser_no_more_and_a_refresh_reads_only_new_ones(monkeypatch):
    sizes = []
    for length in (100, 100_000):
        ins = inspector_of(wandering(number, length) for number in range(10))
        board = opened(ins)
        sizes.append(ask(board, "states", "choose", role="color", name="reward"))
    assert sizes[1] < 1.25 * sizes[0] < 50_000

    read, read_columns = [], state_map.read_columns

    def counting(decided, *arguments):
        read.append(state_map.step_count(decided))
        return read_columns(decided, *arguments)

    monkeypatch.setattr(state_map, "read_columns", counting)
    ins._store.take(wandering(10, 50))
    board.refresh(), board.refresh()
    assert read == [50]
    assert board.states_map["steps"] + board.states_map["outside"] == 1_000_050


def test_evicted_steps_leave_the_map():
    ins = inspector_of([wandering(0, 500)], memory=200_000)
    board = opened(ins)
    for number in range(1, 30):
        ins._store.take(wandering(number, 500))
        on_map = np.nansum(drawn(board)) - board.states_map["finals"]
        assert on_map + board.states_map["outside"] == ins.status.held_steps
    assert ins.status.evicted_steps


def test_the_live_map_follows_decisions_whose_reward_arrives_late(build):
    algo = build(per_agent(ppo(Game, {"script": COME_AND_GO, "uid": 1}), "abc"))
    ins = rlinspect.attach(algo)
    algo.env_runner.sample(num_timesteps=5)
    board = opened(ins)
    ask(board, "states", "choose", role="color", name="reward")
    ask(board, "states", "choose", role="x", name="obs[2]")
    ask(board, "states", "choose", role="y", name="obs[0]")
    for _ in range(9):
        algo.env_runner.sample(num_timesteps=1)
        expected = ins.episodes.to_dataframe().groupby("obs[2]")["reward"].mean()
        np.testing.assert_allclose(drawn(board)[0], expected, rtol=1e-6)
    names = dict(board.states_controls["agents"])
    ask(board, "states", "agent", code=next(code for code in names if names[code] == "b"))
    assert drawn(board).tolist() == [[2, 8]]


def test_the_slider_the_zoom_and_the_box_match_their_python():
    ins = inspector_of(wandering(number, 20, iteration=number // 4) for number in range(12))
    board = opened(ins)
    ask(board, "states", "iterations", last=2, span=2)
    figure = eval(board.states_map["code"], {"ins": ins})
    np.testing.assert_array_equal(drawn(board), figure.data[0].z)
    assert (board.states_map["steps"], board.states_controls["limits"]) == (160, (0, 2))

    steps = ins.episodes.to_dataframe().query("iteration > 0")
    inside = steps[(steps["obs[0]"] <= 0.2) & (steps["obs[1]"] >= 0.8)]
    ask(board, "states", "box", x=[0.2, 0], y=[0.8, 1], dragged=True)
    # A drag takes the whole of each cell that it touches.
    (left, right), (bottom, top) = board.states_box["x"], board.states_box["y"]
    assert (0.2 < right < 0.2 + 1 / 47, 0.8 - 1 / 47 < bottom < 0.8) == (True, True)
    expected = [
        episode.id
        for episode in ins.episodes.filter("iteration > 0")
        if any(left <= x <= right and bottom <= y <= top for x, y in episode.observations)
    ]
    assert [e.id for e in ins.selection] == expected
    assert 0 < board.states_box["episodes"] == len(expected) < 8
    code, ins.selection = board.states_box["code"], None
    exec(code, {"ins": ins})
    assert [e.id for e in ins.selection] == expected

    ask(board, "states", "zoom", x=[0, 0.2], y=[0.8, 1])
    assert (board.states_map["steps"], board.states_box) == (len(inside), None)
    with pytest.raises(AssertionError, match="each of its four fields"):
        ask(board, "states", "box", x=[0, None], y=[0, 1])


@pytest.mark.filterwarnings("error", "ignore:Deprecated in traitlets")
@pytest.mark.parametrize(
    ("values", "on_map"),
    [
        ([np.nan] * 3, 0),
        ([np.inf, 0.5, 2], 2),
        ([0.3] * 3, 3),
        ([0, 5e-324, 0], 3),
        ([-1e308, 0, 1e308], 1),
    ],
)
def test_awkward_numbers_are_all_accounted_for(values, on_map):
    shown = opened(inspector_of([packet(0, 3, obs=np.array([*values, 0.0]))])).states_map
    assert (shown["steps"], shown["outside"] + shown["lacking"]) == (on_map, 3 - on_map)


def test_an_action_mask_is_not_the_first_map():
    ins = inspector_of(
        [packet(0, 3, obs=np.zeros((4, 99)), infos=lambda t: {"action_mask": [1, 0]})]
    )
    controls = opened(ins).states_controls
    assert (controls["x"], controls["y"]) == ("action", "t")
    assert controls["axes"][-1] == "info.action_mask[1]"
