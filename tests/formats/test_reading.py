import bz2
import gzip
import json
import lzma
import pickle
import subprocess
import sys
import zipfile

import lz4.frame
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from ray.rllib.utils.compression import pack

import rlinspect
from tests.formats.batches import line, steps

GOOD = line(steps(1, 0, 3))


def read(tmp_path, text, name="data.json"):
    (tmp_path / name).write_text(text)
    return rlinspect.read(tmp_path / name)


@settings(max_examples=60)
@given(
    lengths=st.lists(st.integers(1, 7), min_size=1, max_size=5),
    random=st.randoms(use_true_random=False),
    packed=st.sampled_from(
        [(), ("obs", "new_obs"), ("obs", "new_obs", "actions", "rewards", "infos")]
    ),
    with_t=st.booleans(),
    with_dones=st.booleans(),
)
def test_episodes_that_share_and_span_lines(
    tmp_path_factory, lengths, random, packed, with_t, with_dones
):
    done, parts = [0] * len(lengths), []
    while running := [e for e, length in enumerate(lengths) if done[e] < length]:
        episode = random.choice(running)
        stop = random.randint(done[episode] + 1, lengths[episode])
        parts.append(steps(episode, done[episode], stop, stop == lengths[episode]))
        done[episode] = stop
    text = ""
    while parts:
        count = random.randint(1, 3)
        one = line(*parts[:count], packed=packed, **({} if with_t else {"t": None}))
        text, parts = (
            text + (one.replace("terminateds", "dones") if with_dones else one),
            parts[count:],
        )

    episodes = read(tmp_path_factory.mktemp("lines"), text)
    assert len(episodes) == len(lengths)
    for number, length in enumerate(lengths):
        episode, truth = episodes[str(number)], steps(number, 0, length)
        assert (episode.status, episode.phase, episode.from_start) == (
            "terminated",
            "offline",
            True,
        )
        np.testing.assert_array_equal(episode.observations[:-1], truth["obs"])
        np.testing.assert_array_equal(episode.observations[1:], truth["new_obs"])
        np.testing.assert_array_equal(episode.actions, truth["actions"])
        np.testing.assert_array_equal(episode.rewards, truth["rewards"])
        assert episode.infos == [{}, *truth["infos"]]
        assert episode.episode_return == truth["rewards"].sum()


def test_ids_that_repeat_or_are_missing_and_lines_out_of_order(tmp_path):
    assert read(tmp_path, line(steps(1, 0, 3), eps_id=[7.0] * 3))[0].id == "7"
    again = read(tmp_path, GOOD * 2 + line(steps(2, 4, 6)) + line(steps(2, 0, 4, done=False)))
    assert again.summary()[["episode_id", "length"]].values.tolist() == [
        ["1", 3],
        ["1~2", 3],
        ["2", 6],
    ]
    unnamed = read(tmp_path, line(steps(1, 0, 3), steps(2, 0, 2, done=False), eps_id=None, t=None))
    assert [(len(e), e.status) for e in unnamed] == [(3, "terminated"), (2, "abandoned")]
    gap = read(tmp_path, line(steps(1, 0, 2, done=False)) + line(steps(1, 5, 7)))
    assert gap.to_dataframe()["t"].tolist() == [0, 1, 5, 6]
    assert not gap.best(1)


def test_a_new_obs_that_is_not_the_next_obs_is_shown_as_it_is(tmp_path):
    with pytest.warns(rlinspect.RLInspectWarning, match="At 2 steps, new_obs is not"):
        episodes = read(tmp_path, line(steps(1, 0, 3), new_obs=[[1, 2], [1, 3], [1, 3]]))
    table = episodes.to_dataframe()
    assert (len(episodes), table["obs[1]"].tolist()) == (1, [0, 1, 2])
    assert table["next_obs[1]"].tolist() == [2, 3, 3]


def test_nested_observations_and_images(tmp_path):
    pictures = np.arange(4 * 300, dtype=np.uint8).reshape(4, 10, 10, 3)
    obs, new_obs = (
        pack({"view": pictures[part], "pair": (np.arange(4)[part], np.ones((3, 2)))})
        for part in (slice(3), slice(1, 4))
    )
    actions = [[0, 1, 2], [5, 6, 7]]
    (episode,) = read(tmp_path, line(steps(1, 0, 3), obs=obs, new_obs=new_obs, actions=actions))
    assert episode.actions == [(0, 5), (1, 6), (2, 7)]
    np.testing.assert_array_equal([each["view"] for each in episode.observations], pictures)
    assert episode.to_dataframe()["next_obs.pair[0]"].tolist() == [1, 2, 3]


def test_nan_as_pandas_writes_it(tmp_path):
    columns = steps(1, 0, 3)
    columns["obs"][1, 0] = columns["new_obs"][0, 0] = np.nan
    table = pd.DataFrame({name: values.tolist() for name, values in columns.items()})
    table.to_json(tmp_path / "a.json", orient="records", lines=True)
    with pytest.warns(rlinspect.RLInspectWarning, match="nulls among its numbers"):
        (episode,) = rlinspect.read(tmp_path / "a.json")
    np.testing.assert_array_equal(episode.observations, [[1, 0], [np.nan, 1], [1, 2], [1, 3]])


def test_compressed_files_folders_globs_and_lists(tmp_path):
    (tmp_path / "deep").mkdir()
    zstd = pa.Codec("zstd").compress
    packers = {"gz": gzip.compress, "bz2": bz2.compress, "xz": lzma.compress}
    packers |= {"lz4": lz4.frame.compress, "zst": lambda data: zstd(data, asbytes=True)}
    for number, (suffix, compress) in enumerate(packers.items(), 8):
        data = compress(line(steps(number, 0, 2)).encode())
        (tmp_path / "deep" / f"part_{number}.json.{suffix}").write_bytes(data)
    with zipfile.ZipFile(tmp_path / "z.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("z.json", "\ufeff" + GOOD.replace("\n", "\r\n\r\n"))
    (tmp_path / "result.json").write_text("{}")

    def ids(path):
        return [int(episode.id) for episode in rlinspect.read(path)]

    with pytest.warns(rlinspect.RLInspectWarning, match=r"not read: result\.json"):
        assert ids(tmp_path) == [8, 9, 10, 11, 12, 1]
    assert ids(f"{tmp_path}/*/part_1*") == [10, 11, 12]
    assert ids([tmp_path / "z.zip", tmp_path / "deep" / "part_9.json.bz2", tmp_path / "z.zip"]) == [
        1,
        9,
    ]


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (GOOD[:70], "cut short"),
        (line(steps(2, 0, 3), rewards=None), "no column 'rewards'"),
        (line(steps(2, 0, 3), obs=None, terminateds=None), "no column 'obs' or 'terminateds'"),
        (line(steps(2, 0, 3), actions=[0, 1]), "'actions' has 2 rows, but 'rewards' has 3"),
        (line(steps(2, 0, 3), obs=[[0, 0, 0]], new_obs=[[0, 0, 0]]), "'obs' has 1 rows"),
        (line(steps(2, 0, 3), eps_id=[2]), "'eps_id' has 1 rows"),
        (line(steps(2, 0, 3), obs=pack(np.zeros((5, 2)))), "'obs' has 5 rows"),
        (line(steps(2, 0, 3), obs=pack(np.zeros((3, 2)))[:-12]), "'obs', a packed value is"),
        (line(steps(2, 0, 3), obs=np.zeros((3, 5)).tolist()), r"shape \(5,\) in 'obs'"),
        (line(steps(2, 0, 3), rewards=[1, "2,5", 3]), "one number a row, but has '2,5'"),
        (line(steps(2, 0, 3), actions=[1, None, 3]), "'actions' has a null"),
        (line(steps(2, 0, 3), actions=["1", "0", "1"]), "'actions' has numbers in quotes"),
        (line(steps(2, 0, 3), type="Batch"), "its type is 'Batch'"),
        ('{"type": "MultiAgentBatch"}', "needs 'policy_batches'"),
        ("[1, 2]", "JSON list"),
        ("{\n}", "several lines"),
        ("obs,action", "not valid JSON"),
    ],
    ids=lambda value: "" if value.startswith('{"') else value,
)
def test_a_bad_line_is_named(tmp_path, bad, message):
    with pytest.raises(rlinspect.FileError, match=f"data.json, line 3: .*{message}"):
        read(tmp_path, f"{GOOD}\n{bad}")


def test_bad_paths_and_files(tmp_path):
    with pytest.raises(FileNotFoundError, match="holds no offline data"):
        rlinspect.read(tmp_path)
    with pytest.raises(rlinspect.FileError, match=r"no steps in .*data.json"):
        read(tmp_path, "\n")
    with pytest.raises(rlinspect.MissingFileError, match=r"dta.json. Did you mean 'data.json'"):
        rlinspect.read(tmp_path / "dta.json")
    with pytest.raises(rlinspect.ArgumentError, match="not a NoneType"):
        rlinspect.read(None)
    (tmp_path / "cut.json.gz").write_bytes(gzip.compress(GOOD.encode())[:-30])
    with pytest.raises(rlinspect.FileError, match=r"cut.json.gz, line 1: .*cut short"):
        rlinspect.read(tmp_path / "cut.json.gz")

    whole = read(tmp_path, GOOD)
    whole.write(tmp_path / "cut.parquet")
    (tmp_path / "cut.parquet").write_bytes((tmp_path / "cut.parquet").read_bytes()[:-20])
    with pytest.raises(rlinspect.FileError, match=r"cut.parquet: it is cut short"):
        rlinspect.read(tmp_path / "cut.parquet")
    rows = {"obs": [0, 1], "new_obs": [1, 2], "actions": [0, 0], "dones": [False, True]}
    pq.write_table(pa.table({**rows, "rewards": [1.0, None]}), tmp_path / "rows.parquet")
    with pytest.raises(rlinspect.FileError, match=r"rows.parquet, row 2: .*'rewards'"):
        rlinspect.read(tmp_path / "rows.parquet")
    pq.write_table(pa.table({"item": [b"\x80"]}), tmp_path / "items.parquet")
    with pytest.raises(rlinspect.FileError, match=r"items.parquet, row 1: the episode has no"):
        rlinspect.read(tmp_path / "items.parquet")


def test_parquet_of_batches_and_of_tensors_with_a_pickled_shape(tmp_path):
    records = [json.loads(line(steps(n, 0, 3), packed=("obs", "new_obs"))) for n in (1, 2)]
    pq.write_table(pa.Table.from_pylist(records), tmp_path / "batches.parquet")
    expected = read(tmp_path, "\n".join(map(json.dumps, records))).to_dataframe()
    pd.testing.assert_frame_equal(
        rlinspect.read(tmp_path / "batches.parquet").to_dataframe(), expected
    )

    # As Ray 2.49 to 2.54 wrote them. With Ray imported, Arrow itself refuses such a file.
    import ray.data  # noqa: F401

    tensor = {b"ARROW:extension:name": b"ray.data.arrow_tensor_v2"}
    tensor[b"ARROW:extension:metadata"] = pickle.dumps((2, 2))
    table = pa.table({"actions": [0], "rewards": [1.0], "dones": [True]})
    for name in ("obs", "new_obs"):
        field = pa.field(name, pa.large_list(pa.float32()), metadata=tensor)
        table = table.append_column(field, pa.array([[1, 2, 3, 4]], field.type))
    pq.write_table(table, tmp_path / "tensors.parquet")
    assert rlinspect.read(tmp_path / "tensors.parquet").to_dataframe()["obs[1][0]"].tolist() == [3]


def test_a_long_read_shows_progress_and_a_short_one_none(tmp_path, capsys, monkeypatch):
    read(tmp_path, GOOD)
    assert not capsys.readouterr().err
    monkeypatch.setattr("rlinspect.progress.QUIET_SECONDS", 0)
    read(tmp_path, GOOD * 2)
    shown = capsys.readouterr().err
    assert shown.count("Reading") > 1
    assert "100%" in shown.rpartition("\r")[2]
    assert shown.endswith("6 steps]\n")


def test_the_result_shows_as_a_dashboard_and_none_of_it_loads_ray(tmp_path):
    (tmp_path / "data.json").write_text(GOOD + line(steps(2, 0, 4), packed=("obs",)))
    code = """
import sys, rlinspect
episodes = rlinspect.read("data.json")
ins = rlinspect.browse(episodes)
shown = episodes._repr_mimebundle_()[0]["application/vnd.jupyter.widget-view+json"]
assert shown["model_id"] == ins.dashboard.model_id and ins.dashboard.episodes_table["total"] == 2
episodes.write("out")
rlinspect.browse(rlinspect.read("out").best(1)).save("best")
loaded = rlinspect.load("best")
assert loaded.dashboard.failure is None and [e.id for e in loaded.episodes] == ["2"]
assert not {"ray", "torch"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
