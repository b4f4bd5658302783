"""Which files a path stands for."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ..errors import ArgumentError, suggestion
from .atomic import as_path
from .errors import FileError, MissingFileError

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

_DATA_NAME = re.compile(
    r".*\.(parquet|zip|(json|jsonl|ndjson)(\.(gz|bz2|xz|zst|lz4))?)", re.IGNORECASE
)
# With output="logdir", RLlib writes its batches beside these files of Tune's.
_NOT_DATA = ("params.json", "result.json", "rllib_checkpoint.json")


def data_files(paths: Paths) -> list[Path]:
    """The files of a file, folder, glob or list of them: in the order given, then by name."""
    given: Any = [paths] if isinstance(paths, (str, os.PathLike)) else paths
    if isinstance(given, (bytes, dict)) or not isinstance(given, Iterable):
        raise ArgumentError(
            f"Expected a file, a folder, a glob or a list of them, not a {type(paths).__name__}."
        )
    found = {file.resolve(): file for path in given for file in _expand(path)}
    if not found:
        raise MissingFileError("The list of paths is empty. Give at least one file or folder.")
    return list(found.values())


def _expand(given: Any) -> list[Path]:
    if isinstance(given, str):
        given = re.sub("^(file|local)://", "", given)
        if "://" in given:
            raise FileError(f"{given} is not a local path. Copy the data to this machine first.")
    path = as_path(given)
    if path.is_dir():
        files = _in_folder(path)
        if not files:
            raise MissingFileError(
                f"The folder {path} holds no offline data: no .json, .parquet or .zip file at any "
                "depth. Give the folder that config.offline_data(output=...) named."
            )
        return files
    if path.exists():
        return [path]
    matches = sorted(map(Path, glob.glob(str(path), recursive=True)), key=_order)  # noqa: PTH207
    if files := [
        f for match in matches for f in (_in_folder(match) if match.is_dir() else [match])
    ]:
        return files
    beside = [other.name for other in path.parent.glob("*")]
    place = "" if path.is_absolute() else f" The working folder is {Path.cwd()}."
    raise MissingFileError(
        f"No file or folder matches {path}.{suggestion(path.name, beside)}{place}"
    )


def _in_folder(folder: Path) -> list[Path]:
    files = [
        file
        for file in folder.rglob("*")
        if _DATA_NAME.fullmatch(file.name)
        and file.name not in _NOT_DATA
        and not any(part.startswith(".") for part in file.relative_to(folder).parts)
        and file.is_file()
        # RLlib unzips x.zip into x.json beside it.
        and not (file.suffix == ".zip" and file.with_suffix(".json").exists())
    ]
    return sorted(files, key=_order)


def _order(path: Path) -> list[Any]:
    """Numbers count as numbers, since RLlib writes _9.json and then _10.json."""
    parts = re.split("([0-9]+)", str(path))
    return [int(part) if i % 2 else part for i, part in enumerate(parts)]
