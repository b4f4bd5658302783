"""Which data Ray Data takes from a config's `input_`, given its `input_read_method_kwargs`."""

from __future__ import annotations

import inspect
from pathlib import Path
from typing import Any

import pyarrow.fs
import ray.data
from ray.data.datasource import file_meta_provider
from ray.rllib.utils import force_list

from ...formats.files import data_files, name_order
from ...formats.paths import local_path

# With these, the rows that RLlib gets are not those in the files.
_CHANGE_ROWS = ("filter", "filters", "tensor_column_schema", "_block_udf", "catalog")


def unsupported(config: Any) -> str | None:
    options = config.input_read_method_kwargs
    system = config.input_filesystem or options.get("filesystem")
    local = system is None or isinstance(system, pyarrow.fs.LocalFileSystem)
    if config.input_read_method not in ("read_parquet", "read_json") or not local:
        return "its input is not JSON or Parquet on the local file system"
    given = {**options, **(options.get("dataset_kwargs") or {})}
    if changing := [name for name in _CHANGE_ROWS if given.get(name) is not None]:
        return f"{changing[0]!r} in its input_read_method_kwargs changes the rows of its files"
    return None


def files_read(config: Any, given: Any) -> list[Path]:
    """The files of one path in `input_`. Ray Data keeps no list, so its rules are followed here."""
    options, path = config.input_read_method_kwargs, local_path(given).absolute()
    skipped = {local_path(each).absolute() for each in force_list(options.get("skip_paths"))}
    if path in skipped or (options.get("ignore_missing_paths") and not path.exists()):
        return []
    files = _listed(path) if path.is_dir() else data_files(path)
    files = [file for file in files if skipped.isdisjoint([file, *file.parents])]
    parameters = inspect.signature(getattr(ray.data, config.input_read_method)).parameters
    extensions = options.get("file_extensions", parameters["file_extensions"].default)
    if extensions is not None:
        endings = tuple(f".{each.lower().removeprefix('.')}" for each in force_list(extensions))
        files = [file for file in files if file.name.lower().endswith(endings)]
    if (partition_filter := options.get("partition_filter")) is not None:
        files = list(map(Path, partition_filter([file.as_posix() for file in files])))
    return files


def _listed(folder: Path) -> list[Path]:
    # Which hidden names it passes over depends on the version.
    listed = file_meta_provider._expand_directory(folder.as_posix(), pyarrow.fs.LocalFileSystem())
    return sorted((Path(file) for file, _ in listed), key=name_order)
