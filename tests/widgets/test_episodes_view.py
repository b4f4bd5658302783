import base64
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rlinspect.figures.style import thin
from tests.support.dashboards import ask, column
from tests.support.packets import inspector_of, packet


def numbered(count, memory=10**8):
    return inspector_of(
        [packet(i, 3 + i % 7, reward=i, iteration=1 + i // 10) for i in range(count)], memory
    )


def ids(episodes):
    return episodes.summary()["episode_id"].tolist()


def test_picking_rows():
    ins = numbered(30)
    ask(ins.dashboard, "episodes", "pick", key=2)
    ask(ins.dashboard, "episodes", "pick", key=4, mode="range")
    ask(ins.dashboard, "episodes", "pick", key=3, mode="toggle")
    assert ids(ins.selection) == ["e2", "e4"]
    assert ins.dashboard.episodes_episode["id"] == "e4"
    ask(ins.dashboard, "episodes", "pin", pinned=True)
    assert ids(ins.episodes.filter("pinned")) == ["e2", "e4"]


def test_assigning_the_selection_moves_the_dashboard():
    ins = numbered(30)
    dashboard = ins.dashboard
    ins.selection = ins.episodes[25:27]
    assert dashboard.episodes_episode["id"] == "e25"
    assert [row["key"] for row in dashboard.episodes_table["rows"] if row["selected"]] == [25, 26]
    dashboard.show_step("e6", 4)
    assert (ids(ins.selection), dashboard.episodes_episode["cursor"]) == (["e6"], 4)


def test_a_box_selects_what_thinning_left_undrawn():
    ins = numbered(1500)
    ask(ins.dashboard, "episodes", "box", x=[1.5, 140.5], y=[-1, 1e9])
    assert ids(ins.selection) == [f"e{i}" for i in range(10, 1400)]


def test_filter_and_sort():
    dashboard = numbered(30).dashboard
    ask(dashboard, "episodes", "filter", query="iteration == 2")
    ask(dashboard, "episodes", "sort", column="length")
    assert column(dashboard.episodes_table, "length") == list("9887766543")
    ask(dashboard, "episodes", "filter", query="nonsense > 1")
    assert "not a column" in dashboard.episodes_table["error"]
    assert dashboard.episodes_table["total"] == 10


@pytest.mark.parametrize("sort", [None, "episode_return"])
def test_new_episodes_do_not_move_the_page(sort):
    ins = numbered(30)
    dashboard = ins.dashboard
    if sort:
        ask(dashboard, "episodes", "sort", column=sort)
    ask(dashboard, "episodes", "page", page=1)
    rows = dashboard.episodes_table["rows"]
    ins._store.add(packet(30, 5, reward=1000))
    dashboard.refresh()
    assert dashboard.episodes_table["rows"] == rows
    assert (dashboard.episodes_table["total"], dashboard.episodes_table["waiting"]) == (
        (30, 1) if sort else (31, 0)
    )


NOISE = np.random.default_rng(0)


@pytest.mark.parametrize(
    "make",
    [
        lambda: [packet(0, 200_000, obs=NOISE.random((200_001, 8)))],
        lambda: [packet(0, 300, obs=NOISE.random((301, 5000)))],
        lambda: [packet(0, 3, obs=NOISE.integers(0, 255, (4, 500, 500, 3), np.uint8))],
        lambda: [packet(0, 200, infos=lambda t: {f"key{i}": "é" * 3000 for i in range(100)})],
        lambda: [packet(0, 50, infos=lambda t: {f"key{i}": NOISE.random(60) for i in range(400)})],
        lambda: [packet(i, 2, reward=NOISE.random(), iteration=i) for i in range(2500)],
    ],
    ids=["long", "wide", "noise", "text", "keys", "many"],
)
def test_byte_budgets(make):
    dashboard = inspector_of(make(), 10**9).dashboard
    state = dashboard.get_state()
    assert len(state.pop("plotly")) + len(json.dumps(state)) < 2_500_000
    last = len(dashboard._inspector.episodes[0])
    sizes = [
        ask(dashboard, "episodes", "pick", key=0),
        ask(dashboard, "episodes", "panel", request="values", time=last),
        ask(dashboard, "episodes", "select_all"),
        ask(dashboard, "episodes", "metric", name="length"),
    ]
    assert 0 < max(sizes) < 200_000
    values = dashboard.episodes_values
    assert values["from"] <= last
    assert values["to"] is None


def test_a_whole_cartpole_episode_is_in_the_browser():
    obs = NOISE.random((501, 4), np.float32)
    dashboard = inspector_of([packet(0, 500, obs=obs)]).dashboard
    ask(dashboard, "episodes", "pick", key=0)
    values = dashboard.episodes_values
    assert (values["from"], values["to"]) == (0, None)
    sent = np.frombuffer(base64.b64decode(dict(values["columns"])["obs[2]"]["bdata"]), np.float32)
    np.testing.assert_array_equal(sent, obs[:-1, 2])


@given(st.lists(st.floats(-9, 9) | st.just(np.nan), min_size=1, max_size=300), st.integers(4, 40))
def test_thinning_keeps_the_ends_and_extremes(values, limit):
    values = np.array([*values, 0.0])
    kept = thin(values, limit)
    assert len(kept) <= limit
    assert (kept[0], kept[-1]) == (0, len(values) - 1)
    assert (np.nanmin(values[kept]), np.nanmax(values[kept])) == (
        np.nanmin(values),
        np.nanmax(values),
    )


def test_a_small_info_is_not_flattened_by_a_large_one():
    ins = inspector_of([packet(0, 9, infos=lambda t: {"lives": 3, "frame": 100 * t, "x": 50 * t})])
    panels = {trace.name: trace.yaxis for trace in ins.episodes[0].plot().data}
    assert panels["info.frame"] == panels["info.x"] != panels["info.lives"]
