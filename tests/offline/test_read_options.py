"""The config's datasets are the rows that Ray Data gives RLlib."""

import pandas as pd
import pyarrow.compute as pc
import pytest
from pyarrow.fs import LocalFileSystem, SubTreeFileSystem
from ray.data.datasource import PathPartitionFilter
from ray.rllib.algorithms.bc import BCConfig
from ray.rllib.offline.offline_data import OfflineData

import rlinspect
from rlinspect.rllib.new_stack import read_options
from tests.offline.marked import marks, new_stack, write_json, write_parquet
from tests.support.configs import OLD_RAY

FOLDERS = ["split=train", "split=train/old", "split=test", "_old/split=train", ".old/split=train"]


def train_only():
    return PathPartitionFilter.of(lambda partitions: partitions.get("split") == "train")


@pytest.mark.usefixtures("ray_cluster")
@pytest.mark.parametrize("kind", ["json", "parquet"])
def test_the_files_are_those_that_ray_data_reads(tmp_path, kind):
    names = [f"a.{kind}", f"_b.{kind}", f".c.{kind}", "d.JSONL", "e.ndjson", "f.pq"]
    for file in (tmp_path / folder / name for folder in FOLDERS for name in names):
        file.parent.mkdir(exist_ok=True, parents=True)
        table = pd.DataFrame({"file": [str(file)]})
        if kind == "json":
            table.to_json(file, orient="records", lines=True)
        else:
            table.to_parquet(file)
    paths, options = [str(tmp_path)], {"partition_filter": train_only()}
    if kind == "json":
        paths.append(str(tmp_path / "gone.json"))
        options |= {"ignore_missing_paths": True}
    else:
        options |= {"file_extensions": ["pq"], "filesystem": LocalFileSystem()}
        options |= {} if OLD_RAY else {"skip_paths": str(tmp_path / "split=train/old")}
    config = BCConfig().offline_data(
        input_=paths,
        input_read_method=f"read_{kind}",
        input_read_method_kwargs=options,
        materialize_data=False,
    )
    expected = {row["file"] for row in OfflineData(config).data.take_all()}
    assert read_options.unsupported(config) is None
    found = {str(file) for path in config.input_ for file in read_options.files_read(config, path)}
    assert found == expected != set()


def test_data_that_the_config_keeps_out_stays_out(build, tmp_path):
    paths = []
    for mark, split in enumerate(["train", "test"], 1):
        (tmp_path / f"split={split}").mkdir()
        paths.append(write_parquet(tmp_path / f"split={split}/a.parquet", mark))
    options = {"partition_filter": train_only()}
    algo = build(new_stack(paths).offline_data(input_read_method_kwargs=options))
    ins = rlinspect.attach(algo)
    assert [dataset.name for dataset in ins.offline.datasets] == paths[:1]
    ins.offline.add(write_json(tmp_path / "b.json", 3))
    assert set(marks(ins, algo)) == {1, 3}
    ins.offline.add(tmp_path)
    assert set(marks(ins, algo)) == {1, 2, 3}
    ins.offline.remove(tmp_path)
    assert set(marks(ins, algo)) == {1, 3}


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"filter": pc.field("rewards") > 0}, "'filter'"),
        ({"dataset_kwargs": {"filters": [("rewards", ">", 0)]}}, "'filters'"),
        ({"filesystem": SubTreeFileSystem("/data", LocalFileSystem())}, "local file system"),
    ],
)
def test_options_that_change_the_rows_are_named(options, reason):
    config = BCConfig().offline_data(input_read_method_kwargs=options)
    assert reason in read_options.unsupported(config)
