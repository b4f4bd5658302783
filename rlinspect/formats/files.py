"""Which files a path stands for."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path, PurePath
from typing import Any

from ..errors import ArgumentError, suggestion
from .errors import FileError, MissingFileError
from .minari_datasets import is_metadata
from .paths import DOCUMENT_ENDINGS, local_path

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]
# Called with a key and a message, as `Report.notice` is.
Notify = Callable[[str, str], None]

JSON_NAME = r".*\.(json|jsonl|ndjson)"
_DATA_NAME = rf".*\.(parquet|zip)|{JSON_NAME}(\.(gz|bz2|xz|zst|lz4|br))?"
# With output="logdir", RLlib writes its batches beside these files of Tune's.
_NOT_DATA = ("params.json", "result.json", "rllib_checkpoint.json")
_MINARI_NAMESPACE = "namespace_metadata.json"
_NAMES_SHOWN = 5


def silently(_key: str, _message: str) -> None:
    """Stands in for a `Notify` where nothing is being read."""


def data_files(paths: Paths, notify: Notify = silently) -> list[Path]:
    """The files of a file, folder, glob or list of them: in the order given, then by name."""
    given: Any = [paths] if isinstance(paths, (str, os.PathLike)) else paths
    if isinstance(given, (bytes, dict)) or not isinstance(given, Iterable):
        raise ArgumentError(
            f"Expected a file, a folder, a glob or a list of them, not a {type(paths).__name__}."
        )
    found: dict[Path, Path] = {}
    for file in (file for path in given for file in _expand(local_path(path), notify)):
        if not os.path.isfile(file):  # noqa: PTH113 - Path.is_file may raise
            raise FileError(f"Cannot read {file}: it is a broken link, or no ordinary file.")
        found.setdefault(file.resolve(), file)
    if not found:
        raise MissingFileError("The list of paths is empty. Give at least one file or folder.")
    return list(found.values())


def _files_in(folder: Path) -> list[Path]:
    """All files at any depth, through links and past hidden names."""

    def unreadable(error: OSError) -> None:
        raise FileError(f"Cannot list {error.filename}: {error.strerror}.") from error

    files, seen = [], set()
    for place, folders, names in os.walk(folder, onerror=unreadable, followlinks=True):
        real = Path(place).resolve()
        folders[:] = [] if real in seen else sorted(n for n in folders if not n.startswith("."))
        if real not in seen:
            files += [Path(place, name) for name in names if not name.startswith(".")]
        seen.add(real)
    return sorted(files, key=name_order)


def is_named(name: PurePath, pattern: str) -> bool:
    found = re.fullmatch(pattern, name.name, re.IGNORECASE | re.DOTALL)
    return bool(found) and name.name not in _NOT_DATA


def tell_unread(notify: Notify, place: Path, names: Iterable[PurePath], cure: str) -> None:
    """Name the files that were passed over, unless they cannot hold data."""
    if unread := [name for name in names if name.suffix.lower() not in DOCUMENT_ENDINGS]:
        notify(
            f"unread:{place}",
            f"In {place}, these are not named as offline data is, and were not read: "
            f"{some_of(unread)}. If one holds data, {cure}.",
        )


def some_of(names: Sequence[PurePath]) -> str:
    more = len(names) - _NAMES_SHOWN
    return ", ".join(map(str, names[:_NAMES_SHOWN])) + (f" and {more:,} more" if more > 0 else "")


def _expand(path: Path, notify: Notify) -> list[Path]:
    matches = [path] if os.path.lexists(path) else sorted(_matches(path), key=name_order)
    if not matches:
        beside = [other.name for other in path.parent.glob("*")]
        place = "" if path.is_absolute() else f" The working folder is {Path.cwd()}."
        raise MissingFileError(
            f"No file or folder matches {path}.{suggestion(path.name, beside)}{place}"
        )
    files = [
        file
        for match in matches
        for file in (_data_in(match, notify) if os.path.isdir(match) else [match])  # noqa: PTH112
    ]
    if not files:
        raise MissingFileError(
            f"The folder {path} holds no offline data: no .json, .parquet or .zip file at any "
            "depth. Give the folder that config.offline_data(output=...) named."
        )
    return files


def _matches(pattern: Path) -> Iterator[Path]:
    # The folders that exist are taken as they are spelled, brackets and all.
    base = next((folder for folder in pattern.parents if folder.is_dir()), Path())
    for match in glob.glob(str(pattern.relative_to(base)), root_dir=base, recursive=True):  # noqa: PTH207
        yield base / match


def _data_in(folder: Path, notify: Notify) -> list[Path]:
    files = _files_in(folder)
    if datasets := [file for file in files if is_metadata(file)]:
        # Minari reads the other files of its datasets, and keeps one for each namespace.
        homes = {file.parent for file in datasets}
        rest = {f for f in files if homes.isdisjoint(f.parents) and f.name != _MINARI_NAMESPACE}
        files = [file for file in files if file in rest or file in datasets]
    others = (file.relative_to(folder) for file in files if not is_named(file, _DATA_NAME))
    tell_unread(notify, folder, others, "give its own path")
    return [file for file in files if is_named(file, _DATA_NAME)]


def name_order(path: Path) -> list[Any]:
    """Numbers count as numbers, since RLlib writes _9.json and then _10.json."""
    parts = re.split("([0-9]+)", str(path))
    return [int(part) if i % 2 else part for i, part in enumerate(parts)]
