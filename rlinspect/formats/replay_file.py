"""A saved replay buffer: a ZIP of a JSON header and Arrow tables, as in docs/stored-formats.md."""

from __future__ import annotations

import json
import os
import zipfile
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from ..model.columns import Columns
from .arrow_columns import AsText, from_table, to_table
from .arrow_files import read_table
from .atomic import replacing
from .errors import FileError, MissingFileError
from .paths import local_path, path_to_write

FORMAT, VERSION = "rlinspect-replay", 1
_HEADER = "replay.json"
_TABLES = ("steps", "arrivals", "recorded")


class Part(NamedTuple):
    """Some trajectories of one agent. For each, `steps` has T rows and the other tables T + 1."""

    trajectories: list[dict[str, Any]]
    steps: Columns
    arrivals: Columns
    recorded: Columns


def write_replay(
    path: str | os.PathLike[str], header: dict[str, Any], parts: Iterable[Part], as_text: AsText
) -> None:
    """Only one part is in memory at a time."""
    target = path_to_write(path, "a replay file", ".zip")
    with replacing(target) as file, zipfile.ZipFile(file, "w") as archive:
        listed = []
        for number, part in enumerate(parts):
            listed.append(part.trajectories)
            for name in _TABLES:
                table, sink = to_table(getattr(part, name), as_text), pa.BufferOutputStream()
                options = pa.ipc.IpcWriteOptions(compression="zstd")
                with pa.ipc.new_file(sink, table.schema, options=options) as writer:
                    writer.write_table(table)
                archive.writestr(f"{number}/{name}.arrow", sink.getvalue().to_pybytes())
        whole = {"format": FORMAT, "version": VERSION, **header, "parts": listed}
        archive.writestr(_HEADER, json.dumps(whole, default=np.generic.item))


def read_replay(path: str | os.PathLike[str]) -> tuple[dict[str, Any], list[Part]]:
    """The header and the parts. ZIP's checksums vouch for each."""
    file = local_path(path)
    if not file.is_file():
        raise MissingFileError(f"There is no file {path}. Give one that ins.replay.save() wrote.")
    try:
        with zipfile.ZipFile(file) as archive:
            header = json.loads(archive.read(_HEADER))
            if header["format"] != FORMAT:
                raise ValueError(f"its format is {header['format']!r}")
            if header["version"] == VERSION:
                return header, [
                    Part(
                        trajectories,
                        *(_table(archive, f"{number}/{name}.arrow") for name in _TABLES),
                    )
                    for number, trajectories in enumerate(header["parts"])
                ]
    except MemoryError:
        raise
    except Exception as error:
        # Damaged bytes make zipfile, json and Arrow raise nearly anything.
        raise damaged(path, error) from error
    raise FileError(
        f"{path} has version {header['version']!r} of the replay format, and this rlinspect reads "
        f"version {VERSION}. Upgrade rlinspect. The buffer is unchanged."
    )


def damaged(path: object, error: Exception) -> FileError:
    return FileError(
        f"{path} is damaged, or is not a file that ins.replay.save() wrote "
        f"({type(error).__name__}: {error}). The buffer is unchanged."
    )


def _table(archive: zipfile.ZipFile, name: str) -> Columns:
    return from_table(read_table(archive.read(name)))
