from dataclasses import replace
from functools import partial

import numpy as np
import pytest

import rlinspect
from tests.support.dashboards import ask, column, showing
from tests.support.packets import inspector_of, packet


def growing(count):
    """Later episodes are shorter, and so worse."""
    return [
        packet(
            i, 50 - i, iteration=i, infos=lambda t, i=i: {"mood": "tired" if i > 20 else "fresh"}
        )
        for i in range(count)
    ]


opened = partial(showing, view="compare")


def sizes(board):
    return [(name, facts[0]) for name, _, facts in board.compare_summary["sides"]]


@pytest.mark.parametrize(
    ("preset", "expected"),
    [
        ("extremes", [("best", "10"), ("worst", "10")]),
        ("time", [("early", "10"), ("late", "10")]),
        ("phases", [("train", "27"), ("eval", "3")]),
        ("selection", [("selected", "4"), ("rest", "26")]),
        ("filters", [("A", "5"), ("B", "30")]),
    ],
)
def test_each_preset_shows_what_its_python_gives(preset, expected):
    packets = growing(30)
    packets[-3:] = [replace(each, phase="eval") for each in packets[-3:]]
    ins = inspector_of(packets)
    ins.selection = ins.episodes[2:6]
    board = opened(ins)
    ask(board, "compare", "filters", queries=["iteration < 5", ""])
    ask(board, "compare", "preset", name=preset)
    assert sizes(board) == expected
    table = eval(board.compare_summary["code"], {"ins": ins}).differences
    assert column(board.compare_differences_table, "column") == table["column"].tolist()
    shown = [float(text) for text in column(board.compare_differences_table, "difference")]
    assert shown == pytest.approx(table["difference"].tolist(), abs=1e-4)


def test_the_sides_fill_in_and_then_wait_for_the_user():
    ins, packets = inspector_of([]), growing(30)
    board = opened(ins)
    assert not board.compare_controls["ready"]
    for count, new_steps in ((4, 0), (30, sum(range(21, 47)))):
        while len(ins.episodes) < count:
            ins._store.take(packets.pop(0))
        board.refresh()
        assert sizes(board) == [("best", "2"), ("worst", "2")]
        assert board.compare_controls["new_steps"] == new_steps
    ask(board, "compare", "update")
    assert sizes(board) == [("best", "10"), ("worst", "10")]


def test_a_bad_filter_is_explained_in_place():
    board = opened(inspector_of(growing(4)))
    ask(board, "compare", "filters", queries=["lenght > 3", ""])
    assert "Did you mean 'length'" in board.compare_controls["error"]
    assert not board.compare_controls["ready"]


def test_a_bad_filter_of_the_ranking_lists_no_row():
    board = opened(inspector_of(growing(4)))
    ask(board, "compare.differences", "filter", query="diference > 0")
    assert "Did you mean 'difference'" in board.compare_differences_table["error"]
    assert board.compare_differences_table["total"] == 0


def test_a_side_without_a_finished_episode_shows_no_means():
    board = opened(inspector_of([packet(0, 8), packet(1, 2, ending=0)]))
    ask(board, "compare", "filters", queries=["", "status == 'running'"])
    assert [facts for _, _, facts in board.compare_summary["sides"]] == [
        ["2", "10", "1", "8", "8", "100%"],
        ["1", "2", "0"],
    ]


def test_picking_a_column_and_a_step():
    ins = inspector_of(growing(30))
    board = opened(ins)
    names = column(board.compare_differences_table, "column")
    ask(board, "compare.differences", "pick", key=names.index("info.mood"))
    assert board.compare_plots["trajectories"] is None
    assert board.compare_plots["distributions"]["layout"]["xaxis"]["ticktext"] == ["fresh", "tired"]
    ask(board, "compare.differences", "pick", key=names.index("obs[1]"))
    episode_id, agent = board.compare_plots["trajectories"]["data"][-1]["meta"]
    ask(board, "compare", "open", episode_id=episode_id, agent=agent, t=3)
    assert (board.shell["tab"], ins.selection[0].id) == ("episodes", "e20")


def test_large_sides_are_sampled_and_stay_small_on_the_wire():
    rng = np.random.default_rng(0)
    ins = inspector_of(
        packet(i, 10_000, obs=rng.normal([0, i % 2], 1, (10_001, 2)), iteration=i % 2)
        for i in range(40)
    )
    board = opened(ins)
    assert ask(board, "compare", "filters", queries=["iteration == 0", "iteration == 1"]) < 150_000
    assert board.compare_summary["sample"] == 50_000
    # Two unit normals one apart.
    assert float(column(board.compare_differences_table, "difference")[0]) == pytest.approx(
        0.383, abs=0.01
    )


def test_both_views_work_on_offline_data(tmp_path):
    inspector_of(growing(30)).episodes.write(tmp_path / "data")
    board = opened(rlinspect.browse(rlinspect.read(tmp_path / "data")))
    assert sizes(board) == [("best", "10"), ("worst", "10")]
    board.show("states")
    assert board.states_map["steps"] == sum(range(21, 51))
