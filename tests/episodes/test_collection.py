import numpy as np
import pandas as pd
import pytest

import rlinspect
from rlinspect.model.packet import TRUNCATED
from rlinspect.sizes import parse_memory
from tests.support.packets import inspector_of, packet


@pytest.fixture
def ins():
    def infos(t):
        return {"cost": t, "end": "crash" if t == 3 else "fine", "pos": [t, -t]}

    return inspector_of(
        [
            packet(0, 3, reward=2, infos=infos),
            packet(1, 5, reward=-1, ending=TRUNCATED),
            packet(2, 9, t=4, reward=-5),
            packet(3, 2, reward=9, infos=infos, iteration=2),
            packet(4, 4, reward=99, ending=0, iteration=2),
        ]
    )


def ids(episodes):
    return [episode.id for episode in episodes]


def test_indexing(ins):
    episodes = ins.episodes
    assert (len(episodes), episodes[-1].id, episodes[np.int64(1)].id) == (5, "e4", "e1")
    assert episodes["e3"] == episodes[3]
    assert ids(episodes[::-2]) == ["e4", "e2", "e0"]
    assert ids(episodes[["e3", 0]]) == ["e3", "e0"]
    assert ids(episodes[episodes.summary()["length"] > 4]) == ["e1", "e2"]
    assert "e2" in episodes
    assert episodes[0] not in episodes[1:]


def test_best_and_worst_rank_whole_finished_episodes(ins):
    assert ids(ins.episodes.best(9)) == ["e3", "e0", "e1"]
    assert ids(ins.episodes.worst(1)) == ["e1"]
    assert ins.episodes.best(2).to_dataframe()["episode_id"].tolist() == ["e3"] * 2 + ["e0"] * 3


def test_best_and_worst_never_overlap_where_returns_tie():
    rewards = [1, 0, 1, 1, 0, 1]
    episodes = inspector_of([packet(n, 1, reward=r) for n, r in enumerate(rewards)]).episodes
    for n in range(7):
        assert ids(episodes.best(n)) + ids(episodes.worst(6 - n))[::-1] == [
            *("e0", "e2", "e3", "e5", "e1", "e4")
        ]


def test_a_mask_goes_by_its_index(ins):
    episodes, summary = ins.episodes, ins.episodes.summary()
    mask = summary.sort_values("length")["length"] > 4
    assert ids(episodes[mask]) == ids(episodes.filter("@mask")) == ["e1", "e2"]
    by_id = summary.set_index("episode_id").sort_values("length")
    assert ids(episodes[by_id["length"] > 4]) == ["e1", "e2"]
    assert ids(episodes[summary["info.cost"] != 3]) == ["e3"]


def test_a_mask_of_other_rows_is_refused(ins):
    episodes, summary = ins.episodes, ins.episodes.summary()
    for mask, fault in [
        (summary["length"][2:] > 4, "lacks 2 of the 5 rows"),
        (episodes[2:].summary()["length"] > 4, "a table of other rows"),
        (episodes[::-1].summary()["length"] > 4, "a table of other rows"),
        (pd.Series(True, [0, 1, 1, 3, 4]), "label 1 more than once"),
        (pd.Series(True, range(6)), "not among the 5 rows"),
    ]:
        with pytest.raises(rlinspect.RLInspectError, match=fault):
            episodes[mask]
        with pytest.raises(rlinspect.RLInspectError, match=fault):
            episodes.filter("length > 0 and not @mask")


def test_nan_is_a_value_and_a_missing_key_is_none():
    losses = [{"loss": 1.0}, {"loss": np.nan}, {}, {"loss": 2.0}]
    episodes = inspector_of(
        [
            packet(n, 1, reward=info.get("loss", 0.0), infos=lambda _, info=info: info)
            for n, info in enumerate(losses)
        ]
    ).episodes
    for query, expected in {
        "episode_return != episode_return": ["e1"],
        "episode_return.isna()": ["e1"],
        "not episode_return < 2": ["e1", "e3"],
        "info.loss != info.loss": ["e1"],
        "info.loss != 1": ["e1", "e3"],
        "info.loss.isna()": ["e1", "e2"],
        "episode_return < info.loss.mean()": ["e0", "e2"],
    }.items():
        assert ids(episodes.filter(query)) == expected, query


def test_summary(ins):
    summary = ins.episodes.summary()
    assert list(summary) == [
        *("episode_id", "iteration", "phase", "runner", "env_index", "status", "from_start"),
        *("length", "episode_return", "pinned", "info.cost", "info.end"),
    ]
    assert summary["status"].tolist() == [
        "terminated",
        "truncated",
        "terminated",
        "terminated",
        "running",
    ]
    assert summary["info.cost"].tolist() == [3, pd.NA, pd.NA, 2, pd.NA]
    summary.loc[0, "length"] = 77
    assert len(ins.episodes[0]) == 3


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("length > 4 and from_start", ["e1"]),
        ("info.cost >= 3", ["e0"]),
        ("`info.cost` == 2", ["e3"]),
        ("info.end == 'crash' or status in ['running', 'length']", ["e0", "e4"]),
        ("info.cost.isna() & (iteration == 2)", ["e4"]),
        ("episode_id.str.endswith('2')", ["e2"]),
        ("length == @wanted", ["e4"]),
        (lambda episode: episode.rewards.min() < 0, ["e1", "e2"]),
    ],
)
def test_filter(ins, query, expected):
    wanted = 4  # noqa: F841
    assert ids(ins.episodes.filter(query)) == expected


def test_step_table(ins):
    steps = ins.episodes[:2].to_dataframe()
    assert list(steps) == [
        *("episode_id", "t", "iteration", "phase", "obs[0]", "obs[1]", "action", "reward"),
        *("next_obs[0]", "next_obs[1]", "terminated", "truncated"),
        *("info.cost", "info.end", "info.pos[0]", "info.pos[1]"),
    ]
    assert steps["info.pos[1]"].tolist() == [-1, -2, -3] + [pd.NA] * 5
    assert (steps["terminated"].idxmax(), steps["truncated"].idxmax()) == (2, 7)
    steps.loc[0, "obs[0]"] = 77
    assert ins.episodes[0].observations[0, 0] == 0
    assert list(ins.episodes.to_dataframe(["obs", "info.cost"]))[4:] == [
        "obs[0]",
        "obs[1]",
        "info.cost",
    ]


def test_nothing_selected_gives_empty_tables(ins):
    for none in (ins.episodes.filter("length > 99"), inspector_of([]).episodes):
        assert none.to_dataframe().shape[0] == len(none.summary()) == len(none.best(3)) == 0
        assert len(none.filter("length > 1")) == 0
        assert {"episode_id", "t", "reward"} <= set(none.to_dataframe())
        assert repr(none) == "<Episodes: none>"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda e: e["nope"], "None of these 5 episodes has the id 'nope'"),
        (lambda e: e[5], "Use 0 to 4"),
        (lambda e: e[1.5], "an index, a slice"),
        (
            lambda e: e.filter("lenght > 1"),
            "'lenght', which is not a column. Did you mean 'length'",
        ),
        (lambda e: e.filter("info.cots > 1"), "Did you mean 'info.cost'"),
        (lambda e: e.filter("phase == eval"), "Text needs quotes"),
        (lambda e: e.filter("length >"), "cannot be evaluated"),
        (lambda e: e.filter("length"), "not true or false"),
        (lambda e: e.filter("length = 3"), "pandas condition"),
        (lambda e: e.filter(""), "pandas condition"),
        (lambda e: e.filter("1 == 1"), "not true or false"),
        (lambda e: e.filter("length > @nope"), "'nope' is not defined"),
        (lambda e: e.filter("return.red > 1"), "'return.red', which is not a column"),
        (lambda e: e.filter("length.nlargest(2) > 0"), "lacks 3 of the 5 rows"),
        (lambda e: e.filter(3), "takes a query"),
        (lambda e: e.best(-1), "not a number of episodes"),
        (lambda e: e.to_dataframe(["rewards"]), "Did you mean 'reward'"),
    ],
)
def test_bad_input(ins, call, message):
    with pytest.raises(rlinspect.RLInspectError, match=message):
        call(ins.episodes)


def test_plot_draws_the_values_and_escapes_names():
    episode = inspector_of([packet(0, 4, infos=lambda t: {"<b>x": t * 2})]).episodes[0]
    traces = {trace.name: list(trace.y) for trace in episode.plot().data}
    assert traces["info.&lt;b&gt;x"] == [2, 4, 6, 8]
    assert traces["obs[1]"] == [0, 1, 2, 3]
    assert [trace.name for trace in episode.plot(["reward"]).data] == ["reward"]


@pytest.mark.parametrize(
    ("size", "expected"),
    [("200MB", 2e8), (" 1.5 gb ", 1.5e9), ("1MiB", 2**20), (1e6, 1e6), ("64k", 64e3)],
)
def test_sizes(size, expected):
    assert parse_memory(size) == expected
