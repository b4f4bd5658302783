"""Figures for an episode, such as `sum.info.cost`, against pandas on the step table."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rlinspect
from rlinspect.tables import step_columns
from rlinspect.tables.aggregates import KINDS
from tests.support.dashboards import ask, column, showing
from tests.support.folders import Job
from tests.support.packets import inspector_of, packet

CHUNKS = st.lists(
    st.tuples(st.integers(1, 9), st.booleans(), st.booleans()), min_size=1, max_size=10
)


def costs(number):
    """Every third episode has none, and the others lack it at some steps."""
    return lambda t: {"cost": (number + 3 * t) % 7 - 2} if number % 3 and t % 4 else {"why": "none"}


def packets_of(chunks):
    number = t = 0
    for place, (length, ends, _) in enumerate(chunks):
        yield packet(
            number, length, t=t, ending=int(ends), infos=costs(number), iteration=1 + place // 3
        )
        number, t = (number + 1, 0) if ends else (number, t + length)


def many(count=40):
    return list(packets_of([(3 + n % 5, n % 3 > 0, False) for n in range(count)]))


def by_pandas(ins, name):
    kind, _, of = name.partition(".")
    steps = ins.episodes.to_dataframe()
    values = steps[of].astype(float).dropna().groupby(steps["episode_id"], observed=True).agg(kind)
    return values.reindex(ins.episodes.summary()["episode_id"]).to_numpy()


@settings(max_examples=25)
@given(CHUNKS)
def test_figures_follow_growing_episodes(chunks):
    names = [f"{kind}.{of}" for kind in KINDS for of in ("info.cost", "obs[1]")]
    ins = inspector_of([packet(-1, 2, infos=costs(1))])
    for each, (_, _, look) in zip(packets_of(chunks), chunks):
        ins._store.take(each)
        if look:
            ins.episodes.summary(names[-4:])
    summary = ins.episodes.summary(names[::-1])
    for name in names:
        np.testing.assert_allclose(summary[name], by_pandas(ins, name), err_msg=name)


def test_figures_span_the_pieces_that_are_read(monkeypatch):
    monkeypatch.setattr(step_columns, "_STEPS_PER_PIECE", 4)
    ins = inspector_of(many())
    for name in (f"{kind}.info.cost" for kind in KINDS):
        np.testing.assert_allclose(ins.episodes.summary([name])[name], by_pandas(ins, name))


def test_queries_and_rankings_take_them_unannounced():
    ins = inspector_of([*many(39)])
    totals = pd.Series(by_pandas(ins, "sum.info.cost"), [e.id for e in ins.episodes])

    def ids(episodes):
        return [episode.id for episode in episodes]

    assert ids(ins.episodes.filter("sum.info.cost > 2 and max.t > 0")) == list(
        totals.index[totals > 2]
    )
    assert ids(ins.episodes.filter("not sum.info.cost > 2")) == list(totals.index[totals <= 2])
    assert ids(ins.episodes.filter("sum.info.cost.isna()")) == list(totals.index[totals.isna()])
    assert (
        totals[ids(ins.episodes.best(3, by="sum.info.cost"))].tolist()
        == totals.nlargest(3).tolist()
    )
    assert totals[ids(ins.episodes.worst(99, "sum.info.cost"))].tolist() == sorted(totals.dropna())
    assert len(ins.episodes.best(by="length")[0]) == ins.episodes.summary()["length"].max()


def test_a_nan_is_a_value_and_shows():
    ins = inspector_of([packet(0, 3, infos=lambda t: {"cost": np.nan if t == 2 else 1.0})])
    assert ins.episodes.summary(["sum.info.cost", "last.info.cost"]).iloc[
        0, -2:
    ].isna().tolist() == [True, False]


@pytest.mark.parametrize(
    ("call", "says"),
    [
        (lambda ins: ins.episodes.summary(["sum.info.cots"]), "Did you mean 'sum.info.cost'"),
        (lambda ins: ins.episodes.summary(["sum.info.why"]), "numeric column"),
        (lambda ins: ins.episodes.summary(3), "extra=3"),
        (lambda ins: ins.episodes.filter("sum.info.cots > 1"), "Did you mean 'sum.info.cost'"),
        (lambda ins: ins.episodes.best(by="status"), "does not hold numbers"),
        (lambda ins: ins.episodes.worst(by=len), "not a column's name"),
        (lambda ins: ins.learning_curve("total.reward"), "one of sum, mean"),
    ],
)
def test_a_wrong_name_is_explained(call, says):
    with pytest.raises(rlinspect.ArgumentError, match=says):
        call(inspector_of(many(6)))


@pytest.mark.parametrize("name", ["sum.info.cost", "last.info.cost", "info.cost"])
def test_an_infos_curve_outlives_eviction_saving_and_folders(tmp_path, name):
    events = [replace(each, iteration=1 + place // 100) for place, each in enumerate(many(600))]
    whole, small = inspector_of(events), inspector_of(events, memory=100_000)
    assert small.status.evicted_steps > small.status.held_steps
    ended_in = whole.episodes.to_dataframe().groupby("episode_id", observed=True)["iteration"].max()
    values = pd.Series(by_pandas(whole, name if name != "info.cost" else f"last.{name}"))
    expected = values.groupby(ended_in[[e.id for e in whole.episodes]].to_numpy()).mean()
    small.save(tmp_path / "file")
    with Job(tmp_path / "folder") as job:
        job.write(*events[:250])
        job.write(*events[250:])
    for ins in (
        whole,
        small,
        rlinspect.load(tmp_path / "file"),
        rlinspect.load(tmp_path / "folder"),
    ):
        curve = ins.learning_curve(name)
        assert (curve["iteration"].tolist(), set(curve["phase"])) == (
            expected.index.tolist(),
            {"train"},
        )
        np.testing.assert_allclose(curve["mean"], expected)
    both = rlinspect.load([tmp_path / "file", tmp_path / "folder"]).learning_curve(name)
    assert both.groupby("trial")["mean"].agg(list).tolist() == [curve["mean"].tolist()] * 2


def test_any_other_curve_is_of_the_held_episodes():
    ins = inspector_of([packet(n, 2 + n, iteration=1 + n // 2) for n in range(4)])
    assert ins.learning_curve("max.obs[1]")["mean"].tolist() == [1.5, 3.5]
    assert ins.learning_curve("length")["mean"].tolist() == [2.5, 4.5]


def test_a_folders_episode_without_its_steps_has_no_figure(tmp_path):
    noise = np.random.default_rng(0).random((200, 51, 64), np.float32)
    with Job(tmp_path, disk=600_000) as job:
        for first in range(0, 200, 20):
            job.write(*(packet(n, 50, obs=noise[n]) for n in range(first, first + 20)))
    summary = rlinspect.load(tmp_path).episodes.summary(["sum.reward"])
    assert 0 < (thinned := summary["missing_steps"] > 0).sum() < 200
    assert summary["sum.reward"].isna().tolist() == thinned.tolist()


def test_the_dashboard_plots_lists_and_sorts_them():
    ins = inspector_of(many())
    board = showing(ins, "episodes")
    ask(board, "episodes", "metric", name="sum.info.cost")
    assert "sum.info.cost" in board.episodes_overview["metrics"]
    ask(board, "episodes", "filter", query="max.obs[1] > 2")
    ask(board, "episodes", "sort", column="sum.info.cost")
    best = ins.episodes.filter("max.obs[1] > 2").best(by="sum.info.cost")
    shown = [float(column(board.episodes_table, n)[0]) for n in ("sum.info.cost", "max.obs[1]")]
    assert shown == best.summary(["sum.info.cost", "max.obs[1]"]).iloc[0, -2:].tolist()
