import base64
import json
import sys
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from IPython.core.formatters import DisplayFormatter

import rlinspect
from rlinspect.figures.style import thin
from rlinspect.widgets import export_bar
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
    assert ins.dashboard.episodes_panel_episode["id"] == "e4"
    ask(ins.dashboard, "episodes", "pin", pinned=True)
    assert ids(ins.episodes.filter("pinned")) == ["e2", "e4"]


def test_assigning_the_selection_moves_the_dashboard():
    ins = numbered(30)
    dashboard = ins.dashboard
    ins.selection = ins.episodes[25:27]
    assert dashboard.episodes_panel_episode["id"] == "e25"
    assert [row["key"] for row in dashboard.episodes_table["rows"] if row["selected"]] == [25, 26]
    dashboard.show_step("e6", 4)
    assert (ids(ins.selection), dashboard.episodes_panel_episode["cursor"]) == (["e6"], 4)


def points(dashboard):
    """The overview's traces of episodes, by their names in the legend."""
    traces = dashboard.episodes_overview["figure"]["data"]
    return {trace["name"]: trace for trace in traces if trace["mode"] == "markers"}


def box(dashboard, names, x=(-1, 1e9)):
    traces = [points(dashboard)[name]["uid"] for name in names]
    ask(dashboard, "episodes", "box", x=x, y=[-1, 1e9], traces=traces)


def test_a_box_selects_what_thinning_left_undrawn():
    ins = numbered(1500)
    box(ins.dashboard, ["train (thinned)"], x=[1.5, 140.5])
    assert ids(ins.selection) == [f"e{i}" for i in range(10, 1400)]


def test_unfinished_episodes_are_marked_and_a_box_takes_only_what_the_legend_shows():
    evaluation = replace(packet(1, 5), phase="eval")
    ins = inspector_of(
        [
            packet(0, 5),
            evaluation,
            packet(2, 5, ending=0),
            packet(3, 5, t=2),
            packet(4, 5, ending=0),
        ]
    )
    names = ["train", "eval", "train abandoned", "train partial", "train running"]
    traces = points(ins.dashboard)
    assert sorted(traces) == sorted(names)
    assert len({traces[name]["marker"]["symbol"] for name in names[1:]}) == 4
    for number, name in enumerate(names):
        assert traces[name]["hovertemplate"].startswith(f"{name}<br>")
        box(ins.dashboard, [name])
        assert ids(ins.selection) == [f"e{number}"]


@pytest.fixture
def notebook(monkeypatch):
    """The variables that the dashboard exports to."""
    shell = SimpleNamespace(user_ns={})
    monkeypatch.setattr(export_bar, "running_shell", lambda: shell)
    return shell.user_ns


def test_a_filter_with_a_typo_lists_selects_and_exports_nothing(notebook):
    ins = numbered(30)
    dashboard = ins.dashboard
    ask(dashboard, "episodes", "select_all")
    ask(dashboard, "episodes", "filter", query="lenght > 1")
    dashboard.refresh()
    assert "not a column" in dashboard.episodes_table["error"]
    assert (dashboard.episodes_table["total"], points(dashboard)) == (0, {})
    ask(dashboard, "episodes", "select_all")
    assert not len(ins.selection)
    ask(dashboard, "episodes", "pin", pinned=True)
    with pytest.raises(AssertionError, match="No episodes are selected"):
        ask(dashboard, "episodes", "export", name="df")
    assert (notebook, len(ins.episodes.filter("pinned"))) == ({}, 0)


def test_a_suggested_name_never_overwrites_the_users_own_table(notebook):
    mine = notebook["df"] = pd.DataFrame({"mine": [1]})
    dashboard = numbered(3).dashboard
    ask(dashboard, "episodes", "select_all")
    for _ in range(2):
        assert dashboard.episodes_export["name"] == "df2"
        ask(dashboard, "episodes", "export", name="df2")
    assert len(notebook["df2"]) == 12

    notebook["df2"] = mine
    with pytest.raises(AssertionError, match="df2 already holds a DataFrame"):
        ask(dashboard, "episodes", "export", name="df2")
    assert notebook["df"] is notebook["df2"] is mine
    assert dashboard.episodes_export["name"] == "df3"
    ask(dashboard, "episodes", "export", name="df", typed=True)
    assert len(notebook["df"]) == 12


def test_all_that_shows_as_the_dashboard_has_the_metadata_that_colab_needs(monkeypatch, tmp_path):
    ins = numbered(3)
    ins.episodes.write(tmp_path / "data")
    colab = SimpleNamespace(
        enable_custom_widget_manager=lambda: None,
        _widgets=SimpleNamespace(_installed_url="manager.js"),
    )
    monkeypatch.setitem(sys.modules, "google.colab.output", colab)
    for shown in (ins, ins.dashboard, rlinspect.read(tmp_path / "data")):
        data, metadata = DisplayFormatter().format(shown)
        assert data["text/plain"] == repr(shown)
        assert metadata["application/vnd.jupyter.widget-view+json"] == {
            "colab": {"custom_widget_manager": {"url": "manager.js"}}
        }


@pytest.mark.parametrize(("episodes", "step"), [(30, 1), (300, None)])
def test_the_ticks_suit_the_mean_line_whatever_the_filter_leaves(episodes, step):
    dashboard = numbered(episodes).dashboard
    for query in ("iteration == 2", "iteration < 0"):
        ask(dashboard, "episodes", "filter", query=query)
        assert dashboard.episodes_overview["figure"]["layout"]["xaxis"].get("dtick") == step


def test_filter_and_sort():
    dashboard = numbered(30).dashboard
    ask(dashboard, "episodes", "filter", query="iteration == 2")
    ask(dashboard, "episodes", "sort", column="length")
    assert column(dashboard.episodes_table, "length") == list("9887766543")


@pytest.mark.parametrize("sort", [None, "episode_return"])
def test_new_episodes_do_not_move_the_page(sort):
    ins = numbered(30)
    dashboard = ins.dashboard
    if sort:
        ask(dashboard, "episodes", "sort", column=sort)
    ask(dashboard, "episodes", "page", page=1)
    rows = dashboard.episodes_table["rows"]
    ins._store.take(packet(30, 5, reward=1000))
    dashboard.refresh()
    assert dashboard.episodes_table["rows"] == rows
    assert (dashboard.episodes_table["total"], dashboard.episodes_waiting) == (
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
        ask(dashboard, "episodes.panel", "values", time=last),
        ask(dashboard, "episodes", "select_all"),
        ask(dashboard, "episodes", "metric", name="length"),
    ]
    assert 0 < max(sizes) < 200_000
    values = dashboard.episodes_panel_values
    assert values["first"] <= last
    assert values["last"] is None


def test_a_whole_cartpole_episode_is_in_the_browser():
    obs = NOISE.random((501, 4), np.float32)
    dashboard = inspector_of([packet(0, 500, obs=obs)]).dashboard
    ask(dashboard, "episodes", "pick", key=0)
    values = dashboard.episodes_panel_values
    assert (values["first"], values["last"]) == (0, None)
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


def test_thinning_keeps_each_spike_of_a_long_series():
    values, spikes = np.zeros(333_333), [7, 49_999, 120_001, 333_000]
    values[spikes] = 1, -1, 2, -2
    assert set(spikes) <= set(thin(values, 100))


def test_a_small_info_is_not_flattened_by_a_large_one():
    ins = inspector_of([packet(0, 9, infos=lambda t: {"lives": 3, "frame": 100 * t, "x": 50 * t})])
    panels = {trace.name: trace.yaxis for trace in ins.episodes[0].plot().data}
    assert panels["info.frame"] == panels["info.x"] != panels["info.lives"]
