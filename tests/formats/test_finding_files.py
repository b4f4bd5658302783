"""`read` neither leaves data out nor doubles it without saying so."""

import gzip
import io
import json
import os
import zipfile

import msgpack
import msgpack_numpy
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from ray.rllib.env.single_agent_episode import SingleAgentEpisode

import rlinspect
from rlinspect.formats import limits, read_store
from tests.formats.batches import line, steps

ONE, TWO, THREE = (line(steps(number, 0, 3)).encode() for number in (1, 2, 3))


def zipped(members):
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return data.getvalue()


def put(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True, parents=True)
        (folder / name).write_bytes(content)


def found(path):
    episodes = rlinspect.read(path)
    return sorted(e.id for e in episodes), " ".join(rlinspect.browse(episodes).status.notices)


@pytest.mark.filterwarnings("ignore::rlinspect.RLInspectWarning")
@pytest.mark.parametrize(
    ("files", "ids", "notice"),
    [
        (
            {
                "a.ZIP": zipped(
                    {"a.JSON": ONE, "b.ndjson": TWO, "c/c.json.gz": gzip.compress(THREE)}
                )
            },
            "1 2 3",
            "",
        ),
        (
            {"a.zip": zipped({"a.json": ONE, "__MACOSX/._a.json": b"\0", "b.parquet": b""})},
            "1",
            "not read: b.parquet.",
        ),
        (
            {"a.json": ONE, "part-0": TWO, "README.md": b"", ".old/a.json": ONE},
            "1",
            "not read: part-0.",
        ),
        ({"a.json": ONE, "result.json": TWO}, "1", "not read: result.json."),
        ({"a.json": ONE, "b.json.br": pa.compress(TWO, "brotli", asbytes=True)}, "1 2", ""),
        (
            {"a.json": ONE, "a.json.gz": gzip.compress(ONE), "a.zip": zipped({"x.json": ONE})},
            "1",
            "",
        ),
        (
            {"a.json.gz": gzip.compress(ONE), "a.json.zst": pa.compress(ONE, "zstd", asbytes=True)},
            "1",
            "",
        ),
        (
            {"z.zip": zipped({"a.json": ONE, "b.json": TWO}), "a.json": ONE, "z/b.json": TWO},
            "1 2",
            "",
        ),
        ({"a.json": ONE, "a.zip": zipped({"other.json": TWO + THREE})}, "1 2 3", "both were read"),
        ({"a.json": ONE, "a.json.gz": gzip.compress(ONE + TWO)}, "1 1~2 2", "both were read"),
        ({"a.json": ONE, "b.json": ONE}, "1 1~2", ""),
        ({"a.json": line(steps(1, 0, 3), infos=["x"] * 3).encode()}, "1", "infos are not dicts"),
    ],
)
def test_folders(tmp_path, files, ids, notice):
    put(tmp_path, files)
    read, told = found(tmp_path)
    assert read == ids.split()
    assert notice in told if notice else not told


def test_links_are_followed_once(tmp_path):
    put(tmp_path, {"data/a.json": ONE, "elsewhere/b.json": TWO})
    for name, target in {
        "in": "../elsewhere",
        "again": "../elsewhere",
        "up": ".",
        "c.json": "a.json",
    }.items():
        (tmp_path / "data" / name).symlink_to(target)
    assert found(tmp_path / "data") == (["1", "2"], "")
    (tmp_path / "data/d.json").symlink_to("gone.json")
    with pytest.raises(rlinspect.FileError, match=r"d.json: it is a broken link"):
        rlinspect.read(tmp_path / "data")


def test_a_folder_that_cannot_be_listed_is_named(tmp_path, monkeypatch):
    put(tmp_path, {"a.json": ONE, "locked/b.json": TWO})
    scandir = os.scandir

    def refusing(path):
        # Permissions would not stop root.
        if path.endswith("locked"):
            raise PermissionError(13, "Permission denied", path)
        return scandir(path)

    monkeypatch.setattr(os, "scandir", refusing)
    with pytest.raises(rlinspect.FileError, match="locked: Permission denied"):
        rlinspect.read(tmp_path)


def test_a_glob_below_a_folder_with_brackets(tmp_path):
    put(tmp_path, {"run [1]/a.json": ONE, "run [1]/b/c.json": TWO, "run 1/a.json": THREE})
    assert found(f"{tmp_path}/run [1]/**/*.json") == (["1", "2"], "")
    assert found(f"{tmp_path}/run [0-9]/*.json") == (["3"], "")


def test_episodes_that_fit_only_one_at_a_time_are_read_once(tmp_path, monkeypatch):
    def packed(name, width, info):
        episode = SingleAgentEpisode(
            name,
            observations=[np.zeros(width)] * 2,
            actions=[0],
            rewards=[0],
            infos=[{}, info],
            len_lookback_buffer=0,
        )
        return msgpack.packb(episode.get_state(), default=msgpack_numpy.encode)

    large = {"x": list(range(400))}
    items = [packed("a", 1, {}), packed("b", 2, large), packed("c", 2, large)]
    pq.write_table(pa.table({"item": items}), tmp_path / "a.parquet")
    monkeypatch.setattr(limits, "MAX_UNPACKED_BYTES", 20_000)
    assert found(tmp_path) == (["a", "b", "c"], "")


def test_the_column_that_a_schema_names_wins(tmp_path):
    put(tmp_path, {"a.json": json.dumps({"expert": [7, 8, 9]} | json.loads(ONE)).encode()})
    (episode,) = rlinspect.Episodes(read_store(tmp_path, {"actions": "expert"}))
    assert episode.actions.tolist() == [7, 8, 9]
