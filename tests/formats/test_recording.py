import dataclasses
import json
import pickle
import warnings
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rlinspect
from rlinspect.model.packet import TERMINATED, TRUNCATED
from tests.support.configs import per_agent, ppo
from tests.support.envs import COME_AND_GO, Game, Ledger, picture
from tests.support.packets import inspector_of, packet

FORMAT_1 = Path(__file__).with_name("format_1.rlinspect")
INFOS = st.dictionaries(
    st.sampled_from(["a", "b", "a.b", 3]),
    st.recursive(
        st.one_of(
            st.integers(-(2**70), 2**70), st.floats(), st.booleans(), st.text(max_size=3), st.none()
        ),
        lambda inner: st.one_of(st.lists(inner, max_size=2), st.dictionaries(st.just("b"), inner)),
        max_leaves=3,
    ),
    max_size=3,
)


def assert_same(loaded, ins):
    for table in (
        lambda i: i.episodes.summary(),
        lambda i: i.episodes.to_dataframe().map(repr),
        lambda i: i.learning_curve(),
        lambda i: i.batches.statistics(),
    ):
        pd.testing.assert_frame_equal(table(loaded), table(ins))
    assert repr([e.infos for e in loaded.episodes]) == repr([e.infos for e in ins.episodes])
    statuses = [dataclasses.replace(each.status, memory_bytes=0) for each in (loaded, ins)]
    assert statuses[0] == statuses[1]
    assert loaded._store.facts == ins._store.facts
    assert len(loaded.batches) == len(ins.batches)
    for mine, theirs in zip(loaded.batches, ins.batches):
        assert mine.iteration == theirs.iteration
        pd.testing.assert_frame_equal(mine.to_dataframe(), theirs.to_dataframe())
        for module in mine.module_ids:
            pd.testing.assert_frame_equal(mine.describe(module), theirs.describe(module))


@settings(max_examples=40)
@given(
    st.lists(
        st.tuples(
            st.lists(INFOS, min_size=3, max_size=5), st.sampled_from([0, TERMINATED, TRUNCATED])
        ),
        max_size=4,
    )
)
def test_saving_and_loading_changes_nothing(tmp_path_factory, episodes):
    packets = []
    for number, (infos, ending) in enumerate(episodes):
        options = {"infos": infos.__getitem__, "source": str(number), "iteration": number}
        packets.append(packet(number, 1, ending=0, **options))
        packets.append(packet(number, len(infos) - 2, t=1, ending=ending, **options))
    ins, path = inspector_of(packets), tmp_path_factory.mktemp("saved") / "run"
    ins.save(path)
    assert_same(rlinspect.load(path), ins)


def test_a_live_run_with_states_frames_batches_and_pins(build, tmp_path):
    algo = build(ppo(Ledger, batch=30))
    ins = rlinspect.attach(algo, state=lambda env: {"t": env.t}, render=True)
    algo.train()
    algo.train()
    ins.episodes.best(2).pin()
    ins.save(tmp_path / "run")
    loaded = rlinspect.load(tmp_path / "run")
    assert_same(loaded, ins)
    assert (len(loaded.batches), loaded.episodes.summary()["pinned"].sum()) == (2, 2)
    np.testing.assert_array_equal(loaded.episodes[1].frames[2], picture(1, 2))
    assert repr(loaded).startswith("Inspector of PPO on Ledger, iteration 2, not attached")
    assert loaded.dashboard.episodes_table == ins.dashboard.episodes_table


def test_agents_with_open_decisions(build, tmp_path):
    algo = build(per_agent(ppo(Game, {"script": COME_AND_GO}, batch=14), "abc"))
    ins = rlinspect.attach(algo)
    algo.train()
    algo.train()
    ins.save(tmp_path / "run")
    assert_same(rlinspect.load(tmp_path / "run"), ins)


def test_what_was_evicted_stays_counted(tmp_path):
    ins = inspector_of((packet(n, 50, iteration=n) for n in range(200)), memory=60_000)
    assert ins.status.evicted_steps
    ins.save(tmp_path / "run")
    assert_same(rlinspect.load(tmp_path / "run"), ins)


class Gadget:
    def __repr__(self):
        return "a gadget"


def test_an_object_is_saved_as_text_and_nothing_as_pickle(tmp_path):
    ins = inspector_of([packet(0, 1, infos=lambda t: {"thing": Gadget(), "list": ["a", t]})])
    with pytest.warns(rlinspect.RLInspectWarning, match="info.thing holds a Gadget"):
        ins.save(tmp_path / "run")
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        loaded = rlinspect.load(tmp_path / "run")
    assert loaded.episodes[0].infos[1] == {"thing": "a gadget", "list": ["a", 1]}
    assert "Gadget" in loaded.status.notices[0]
    block = pa.ipc.open_stream(zipfile.ZipFile(tmp_path / "run").read("blocks/0.arrow")).read_all()
    with pytest.raises(pickle.UnpicklingError):
        pickle.loads(block["info.thing"][0].as_py())


def rewritten(path, change):
    with zipfile.ZipFile(FORMAT_1) as old, zipfile.ZipFile(path, "w") as new:
        for name in old.namelist():
            new.writestr(name, change(name, old.read(name)))
    return path


def with_manifest(**changes):
    return lambda name, data: (
        json.dumps(json.loads(data) | changes) if name.endswith("json") else data
    )


def test_format_1_stays_readable():
    ins = rlinspect.load(FORMAT_1)
    summary = ins.episodes.summary()
    assert summary["length"].tolist() == [7, 3, 2]
    assert summary["status"].tolist() == ["terminated", "truncated", "running"]
    assert summary["pinned"].tolist() == [False, True, False]
    episode = ins.episodes[1]
    assert episode.observations.tolist() == [[5, 1, t] for t in range(4)]
    assert episode.rewards.tolist() == [1.125, 1.25, 1.375]
    assert episode.infos[2] == {"cost": 2, "word": "é", "mixed": [2, "a"]}
    assert episode.states == [{"t": t} for t in range(4)]
    np.testing.assert_array_equal(episode.frames[3], picture(1, 3))
    assert ins.batches[0].to_dataframe()["kind"].value_counts()["step"] == 12
    assert ins.learning_curve()["episodes"].tolist() == [2]


def test_columns_and_keys_added_later_are_passed_over(tmp_path):
    def extend(name, data):
        if name != "episodes.arrow":
            return with_manifest(novelty=1)(name, data)
        table, sink = pa.ipc.open_stream(data).read_all(), pa.BufferOutputStream()
        table = table.append_column("novelty", [[1, 2, 3]]).drop_columns("cut_short")
        with pa.ipc.new_stream(sink, table.schema) as writer:
            writer.write_table(table)
        return sink.getvalue().to_pybytes()

    assert_same(rlinspect.load(rewritten(tmp_path / "later", extend)), rlinspect.load(FORMAT_1))


def test_newer_foreign_and_missing_files(tmp_path):
    with pytest.raises(rlinspect.FileError, match=r"format 3.*Upgrade"):
        rlinspect.load(rewritten(tmp_path / "newer", with_manifest(format=3)))
    with pytest.raises(rlinspect.FileError, match=r"damaged.*block"):
        rlinspect.load(rewritten(tmp_path / "wrong", with_manifest(block_rows=[])))
    with pytest.raises(rlinspect.FileError, match="not a recording"):
        rlinspect.load(__file__)
    with pytest.raises(rlinspect.FileError, match=r"Open it with rlinspect.load"):
        rlinspect.read(FORMAT_1)
    with pytest.raises(FileNotFoundError, match="Did you mean 'newer'"):
        rlinspect.load(tmp_path / "newr")


def test_damage_anywhere_is_refused_or_harmless(tmp_path):
    whole, expected = FORMAT_1.read_bytes(), rlinspect.load(FORMAT_1).episodes.to_dataframe()
    refused = 0
    for place in range(0, len(whole), 97):
        for damaged in (
            whole[:place],
            whole[:place] + bytes([whole[place] ^ 255]) + whole[place + 1 :],
        ):
            (tmp_path / "damaged").write_bytes(damaged)
            try:
                loaded = rlinspect.load(tmp_path / "damaged")
            except rlinspect.FileError:
                refused += 1
            else:
                pd.testing.assert_frame_equal(loaded.episodes.to_dataframe(), expected)
    assert refused > 1.8 * len(whole) / 97


def test_browse_shows_just_the_episodes_given():
    ins = inspector_of(packet(n, 3, reward=n, infos=lambda t: {"cost": t}) for n in range(5))
    best = ins.episodes.best(2)
    shown = rlinspect.browse(best)
    pd.testing.assert_frame_equal(shown.episodes.summary(), best.summary())
    pd.testing.assert_frame_equal(shown.episodes.to_dataframe(), best.to_dataframe())
    assert (shown.status.recorded_steps, shown.dashboard.episodes_table["total"]) == (6, 2)
    assert not rlinspect.browse(best[:0]).episodes
