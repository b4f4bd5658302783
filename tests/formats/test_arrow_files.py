"""No extension type's code runs, whichever file is opened."""

import json
import re
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import rlinspect
from rlinspect.formats.replay_file import Part, read_replay, write_replay
from rlinspect.model.columns import blobs, encode
from rlinspect.offline.saving import load_datasets
from tests.support.folders import Job
from tests.support.local_ray import ROOT
from tests.support.packets import inspector_of, packet

CALLS = []


class CountedScalar(pa.ExtensionScalar):
    def as_py(self, **_):
        CALLS.append("as_py")


class Counted(pa.ExtensionType):
    # Parquet has a logical type of its own for this name, so Arrow has two ways to build it.
    def __init__(self):
        super().__init__(pa.large_binary(), "geoarrow.wkb")

    def __arrow_ext_serialize__(self):
        return b"{}"

    @classmethod
    def __arrow_ext_deserialize__(cls, *_):
        CALLS.append("deserialize")
        return cls()

    def __arrow_ext_scalar_class__(self):
        return CountedScalar


@pytest.fixture(autouse=True)
def registered():
    pa.register_extension_type(Counted())
    yield
    pa.unregister_extension_type("geoarrow.wkb")


def with_extensions(table):
    """Its binary columns get the type, and it gains columns with the type nested."""
    for i, field in enumerate(table.schema):
        if field.type == pa.large_binary():
            values = Counted().wrap_array(table.column(i).combine_chunks())
            table = table.set_column(i, field.with_type(Counted()), values)
    point = b"\1\1\0\0\0" + bytes(16)
    cells = Counted().wrap_array(pa.array([point] * len(table), pa.large_binary()))
    table = table.append_column("listed", pa.ListArray.from_arrays(range(len(table) + 1), cells))
    return table.append_column("nested", pa.StructArray.from_arrays([cells], ["part"]))


def rewrite(path, member, open_, new):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    table, sink = with_extensions(open_(members[member]).read_all()), pa.BufferOutputStream()
    with new(sink, table.schema) as writer:
        writer.write_table(table)
    members[member] = sink.getvalue().to_pybytes()
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    CALLS.clear()
    open_(members[member])
    assert CALLS
    CALLS.clear()


def test_recordings_and_saved_datasets(tmp_path):
    info = {"ARROW:extension:name": ["x", 1]}
    inspector_of([packet(0, 2, infos=lambda t: info)]).save(tmp_path / "run")
    rewrite(tmp_path / "run", "blocks/0.arrow", pa.ipc.open_stream, pa.ipc.new_stream)
    assert rlinspect.load(tmp_path / "run").episodes[0].infos[1] == info
    entry = {"name": "a", "origin": "added", "units": None, "recording": "run"}
    (tmp_path / "datasets.json").write_text(json.dumps({"format": 1, "datasets": [entry]}))
    assert load_datasets(tmp_path, {})[0].episodes[0].infos[1] == info
    assert not CALLS


def test_folders(tmp_path):
    with Job(tmp_path) as job:
        job.write(packet(0, 2, infos=lambda t: {"mixed": ["x", t]}))
    for file in tmp_path.glob("*/*.parquet"):
        pq.write_table(with_extensions(pq.read_table(file)), file)
    CALLS.clear()
    assert rlinspect.load(tmp_path).episodes[0].infos[1] == {"mixed": ["x", 1]}
    assert not CALLS


def test_replay_files(tmp_path):
    columns = {("x",): blobs("object", [encode("object", ["x", 1])])}
    write_replay(tmp_path / "buffer", {}, [Part([], columns, columns, columns)], print)
    rewrite(tmp_path / "buffer", "0/arrivals.arrow", pa.ipc.open_file, pa.ipc.new_file)
    assert read_replay(tmp_path / "buffer")[1][0].arrivals["x",].tolist() == [["x", 1]]
    assert not CALLS


@pytest.mark.parametrize("store_schema", [True, False])
def test_parquet(tmp_path, store_schema):
    rows = {"obs": [0], "new_obs": [1], "actions": [0], "rewards": [2.0], "dones": [True]}
    table = with_extensions(pa.table(rows))
    pq.write_table(table, tmp_path / "a.parquet", store_schema=store_schema)
    CALLS.clear()
    assert rlinspect.read(tmp_path / "a.parquet")[0].episode_return == 2
    assert not CALLS


def test_no_other_file_opens_arrow_or_parquet_data():
    reading = re.compile(
        r"\b(ipc|pq|parquet|feather)\.(?!new_|write_|IpcWriteOptions|ParquetWriter|metadata|batches|schema)\w"
        r"|from pyarrow(?! import fs\n)|pyarrow\.(dataset|feather)|\b(pd|pandas|data)\.read_\w+\("
        r"|\bpa\.(RecordBatch\w*Reader|MessageReader)"
    )
    found = {
        path.relative_to(ROOT).as_posix()
        for path in ROOT.glob("rlinspect/**/*.py")
        if reading.search(path.read_text("utf-8"))
    }
    assert found == {"rlinspect/formats/arrow_files.py"}
