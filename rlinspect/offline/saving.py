"""The list of datasets in a folder: files by their paths, and data from memory as recordings."""

from __future__ import annotations

import json
import os
import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path

from ..episodes import Episodes
from ..formats.atomic import replacing
from ..formats.errors import FileError, MissingFileError
from ..formats.paths import local_path, path_to_write
from ..formats.recording import load_recording, save_recording
from .dataset import Dataset
from .sources import from_files

_LIST = "datasets.json"
_FORMAT = 1


def save_datasets(datasets: Sequence[Dataset], path: str | os.PathLike[str]) -> None:
    folder, entries = path_to_write(path, "a folder").absolute(), []
    stale = list(folder.glob(f"dataset-{'[0-9a-f]' * 32}.rlinspect"))
    # Each save gives the recordings new names, so they take after the most private earlier file.
    earlier = [*stale, *folder.glob(_LIST)]
    like = min(earlier, key=lambda file: file.stat().st_mode & 0o077, default=None)
    for dataset in datasets:
        recording = None if dataset.files else f"dataset-{uuid.uuid4().hex}.rlinspect"
        if recording:
            store, serials = dataset.episodes._store, dataset.episodes._set.serials
            save_recording(
                store,
                folder / recording,
                title=dataset.name,
                iteration=0,
                serials=serials,
                like=like,
            )
        entries.append(
            {
                "name": dataset.name,
                "origin": dataset.origin,
                "units": dataset.units,
                "files": list(map(str, dataset.files)),
                "left_out": sorted(dataset.left_out),
                "recording": recording,
            }
        )
    with replacing(folder / _LIST) as listing:
        listing.write(json.dumps({"format": _FORMAT, "datasets": entries}, indent=1).encode())
    for file in stale:
        file.unlink()


def load_datasets(path: str | os.PathLike[str], names: Mapping[str, str]) -> list[Dataset]:
    file = local_path(path).absolute() / _LIST
    if not file.is_file():
        raise MissingFileError(f"There is no {file}. Give a folder that ins.offline.save wrote.")
    try:
        saved = json.loads(file.read_bytes())
        if saved["format"] > _FORMAT:
            raise FileError(f"{file} is of the newer format {saved['format']}. Upgrade rlinspect.")
        datasets = []
        for entry in saved["datasets"]:
            if entry["units"] not in (None, "env", "module"):
                raise ValueError(f"units is {entry['units']!r}, not 'env', 'module' or null")
            fields = {"origin": entry["origin"], "units": entry["units"]}
            if entry["recording"]:
                store, _ = load_recording(file.with_name(entry["recording"]))
                datasets.append(Dataset(entry["name"], Episodes(store), **fields))
            else:
                files, left_out = tuple(map(Path, entry["files"])), frozenset(entry["left_out"])
                datasets.append(
                    from_files(entry["name"], files, names, left_out=left_out, **fields)
                )
    except FileError:
        raise
    except (ValueError, TypeError, KeyError) as error:
        raise FileError(f"{file} is damaged ({error!r}). Save the datasets again.") from error
    return datasets
