import dataclasses
import weakref

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rlinspect
from rlinspect.checks import own
from rlinspect.checks.actions import LOGITS
from rlinspect.checks.finding import batch_row_of
from rlinspect.model.columns import Dense, clips
from rlinspect.model.events import TrainBatches
from rlinspect.model.images import UNSTACKED, encode_clip
from rlinspect.model.non_finite import non_finite_rows
from rlinspect.model.packet import Block
from tests.checks.records import batch, crowd
from tests.support.dashboards import ask
from tests.support.packets import inspector_of, packet


def costly(steps):
    """Lower the cost."""
    return steps["info.cost"] % 7 == 0


def with_costs(number, length, **options):
    return packet(number, length, infos=lambda t: {"cost": t}, **options)


@settings(max_examples=20)
@given(
    st.lists(st.tuples(st.integers(1, 30), st.booleans(), st.booleans()), min_size=1, max_size=12)
)
def test_each_step_is_looked_at_once_whenever_checks_are_run(chunks):
    ins, shown, number, t = inspector_of([]), [], 0, 0
    ins.add_check(lambda steps: shown.append(len(steps)))
    for length, ends, look in chunks:
        ins._store.take(
            with_costs(number, length, t=t, ending=int(ends), reward=np.nan if length == 5 else 1)
        )
        number, t = (number + 1, 0) if ends else (number, t + length)
        if look:
            ins.check()
    ins.add_check(costly)
    at_once = ins.episodes.check(costly)
    assert ins.check() == at_once
    assert sum(shown) == ins.status.recorded_steps
    steps = ins.episodes.to_dataframe()
    for code, expected in (("costly", costly(steps)), ("non-finite", steps["reward"].isna())):
        found = at_once[code].steps["obs[1]"].tolist() if code in at_once else []
        assert found == steps.loc[expected, "obs[1]"].tolist()


def test_an_own_check_takes_its_words_from_the_function():
    ins = inspector_of([with_costs(0, 9)])
    ins.add_check(costly, severity="error")
    ins.add_check(lambda steps: steps.query("t > 6"), code="late", severity="note")
    assert repr(ins.check()).splitlines() == [
        "error [costly] Your check costly failed",
        "  Seen: 1 step failed this check, first at step 6 in episode e0.",
        "  Try: Lower the cost.",
        "note [late] Your check late failed",
        "  Seen: 2 steps failed this check, first at step 7 in episode e0.",
    ]
    assert ins.dashboard.header_findings == (2, "error")
    ins.dashboard.show("findings")
    ask(ins.dashboard, "findings", "step", index=1, code="late")
    assert ins.dashboard.episodes_panel_episode["cursor"] == 7


@pytest.mark.parametrize(
    "late",
    [
        lambda steps: steps.query("t > 6").reset_index(drop=True),
        lambda steps: steps.query("t > 6")[["reward"]],
        lambda steps: steps.sort_values("t", ascending=False)["t"] > 6,
        lambda steps: steps["t"].to_numpy() > 6,
    ],
    ids=["renumbered", "without keys", "sorted", "array"],
)
def test_an_own_check_names_its_rows_in_any_order(late):
    (finding,) = inspector_of([with_costs(0, 9)]).episodes.check(late)
    assert finding.steps["t"].tolist() == [7, 8]


@pytest.mark.faulty
def test_a_failing_check_is_reported_and_silences_no_other():
    ins = inspector_of([with_costs(0, 9, reward=np.inf)])
    ins.add_check(lambda steps: steps["reward"], code="careless")
    with pytest.warns(
        rlinspect.RLInspectWarning, match="careless failed.*True or False for each row"
    ):
        assert [finding.code for finding in ins.check()] == ["non-finite"]


@pytest.mark.faulty
def test_a_second_fault_of_one_type_is_reported_too():
    ins = inspector_of([crowd(0, ["a", "b", "c", "d"])])
    wanted = {"a": "info.fuel", "b": "info.heat", "c": "info.fuel", "d": "t"}
    ins.add_check(lambda steps: steps[wanted[steps["agent_id"][0]]] > 0)
    with pytest.warns(rlinspect.RLInspectWarning):
        (finding,) = ins.check()
    assert finding.steps["agent_id"].tolist() == ["d"]
    fuel, heat = ins.status.errors
    assert "KeyError: 'info.fuel'" in fuel
    assert "KeyError: 'info.heat'" in heat


def tables_shown(ins):
    tables = []
    ins.add_check(tables.append)
    ins.check()
    return tables


def test_an_own_check_gets_all_new_episodes_in_one_table():
    ins = inspector_of([packet(i, 9000) for i in range(20)])
    (table,) = tables_shown(ins)
    pd.testing.assert_frame_equal(table, ins.episodes.to_dataframe())


def test_an_own_check_gets_one_table_for_each_of_many_agents():
    agents = [f"car{i}" for i in range(70)]
    tables = tables_shown(inspector_of([crowd(i, agents) for i in range(2)]))
    assert [table["agent_id"].cat.categories.tolist() for table in tables] == [[a] for a in agents]
    assert all(table["t"].tolist() == [0, 1, 0, 1] for table in tables)


def test_a_large_table_is_cut_between_episodes_and_keeps_its_columns(monkeypatch):
    monkeypatch.setattr(own, "_TABLE_BYTES", 100)
    rare = {"lives": 3, "why": "fell", "won": True}
    ins = inspector_of(
        [
            packet(0, 9, infos=lambda _: {"cost": 1}),
            packet(1, 9, infos=lambda t: {"cost": 0.5, **(rare if t == 4 else {})}),
            packet(2, 9),
        ]
    )
    whole, tables = ins.episodes.to_dataframe(), tables_shown(ins)
    assert len(tables) == 3
    for table, (_, expected) in zip(tables, whole.groupby("episode_id", observed=True)):
        pd.testing.assert_frame_equal(table, expected.reset_index(drop=True))


def test_a_findings_steps_have_the_columns_of_their_episodes():
    ins = inspector_of([packet(0, 9, infos=lambda t: {"cost": t} if t > 5 else None)])
    (finding,) = ins.episodes.check(lambda steps: steps["t"] == 0)
    pd.testing.assert_frame_equal(finding.steps, ins.episodes.to_dataframe()[:1])


def test_a_finding_keeps_no_evicted_batch_alive():
    ins, bad = inspector_of([packet(0, 9)]), batch([0], 9, np.nan)
    ins._store.take(TrainBatches((bad,)))
    finding, alive = ins.check()["non-finite"], weakref.ref(bad)
    assert batch_row_of(finding)[0] is bad
    del bad
    ins._store.batches.fit(0)
    assert alive() is None
    assert batch_row_of(finding) is None


def test_an_older_recording_is_checked_with_its_one_set_of_settings():
    ins = inspector_of([packet(0, 9)])
    ins._store.facts.update(gamma=0.5, by_module={})
    # Each row sums two rewards of 1, but the last, which has one.
    sums = np.append(np.full(8, 1.5), 1)
    ins._store.take(
        TrainBatches((batch([0], 9, sums, n_step=np.full(9, 2), terminateds=np.arange(9) > 6),))
    )
    assert ins.check() == []
    ins._store.take(TrainBatches((batch([0], 9, 2.0),)))
    assert "trained on 2 where the env paid 1" in ins.check()["rllib-differs"].message


def test_offending_episodes_outlive_eviction():
    ins = inspector_of(
        [packet(i, 5, reward=np.nan if i == 6 else i % 5) for i in range(9)], memory=60_000
    )
    ins.check()
    for i in range(9, 3000):
        ins._store.take(packet(i, 5, reward=i % 5))
    assert len(ins.episodes[:9].filter(lambda episode: int(episode.id[1:]) < 9)) < 6
    assert ins.check()["non-finite"].steps["episode_id"].tolist() == ["e6"] * 5


def test_nan_in_an_image_or_an_info():
    images = np.random.default_rng(0).random((4, 9, 9, 1), np.float32)
    images[2, 4, 5] = np.nan
    ins = inspector_of([packet(0, 3, obs=images, infos=lambda t: {"x": np.nan if t == 1 else 0.5})])
    image, info = ins.check()
    assert image.message.startswith("next_obs[4][5][0] is nan at step 1")
    assert (info.severity, info.steps["t"].tolist()) == ("note", [0])


@given(
    axis=st.sampled_from([UNSTACKED, 0, 2]),
    count=st.integers(4, 12),
    spoiled=st.dictionaries(st.integers(0, 11), st.sampled_from([np.nan, np.inf, -np.inf])),
)
def test_a_frame_that_is_not_finite_counts_in_each_stack_that_has_it(axis, count, spoiled):
    frames, depth = np.ones((count, 9, 9), np.float32), 1 if axis == UNSTACKED else 4
    for place, value in spoiled.items():
        frames[place % count, 5, 6] = value
    images = count - depth + 1
    shape = {UNSTACKED: (9, 9), 0: (4, 9, 9), 2: (9, 9, 4)}[axis]
    column = clips([encode_clip(frames, shape, axis)], [0] * images + [-1], [*range(images), 0])
    expected = [not np.isfinite(frames[first : first + depth]).all() for first in range(images)]
    assert non_finite_rows(column).tolist() == [*expected, False]


def with_logits(logits):
    plain = packet(0, len(logits))
    columns = plain.blocks[0].columns | {LOGITS: Dense(np.concatenate([logits[:1], logits]))}
    return dataclasses.replace(plain, blocks=[Block(columns, len(logits) + 1)])


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_only_the_last_steps_with_a_choice_say_whether_a_policy_explores(dtype):
    random, sure, forced = (
        np.tile(np.array(logits, dtype), (1500, 1)) for logits in ([0, 0], [9, -9], [0, -np.inf])
    )

    def collapses(*parts):
        ins = inspector_of([with_logits(np.concatenate(parts))])
        findings = ins.check()
        assert not ins.status.errors
        return [finding for finding in findings if finding.code == "entropy-collapse"]

    assert not collapses(sure, random, forced)
    (finding,) = collapses(random, sure, forced)
    assert finding._count == 3000
    assert finding.steps["t"].tolist() == list(range(2000, 3000))
