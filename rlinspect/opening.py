"""Opening offline data and saved recordings. None of it needs Ray."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from .disk.folder import MARKER, Folder
from .disk.reader import Reader
from .episodes import Episodes
from .episodes.comparison import Comparison
from .errors import ArgumentError
from .formats import load_recording, read_store
from .formats.errors import FileError, MissingFileError
from .formats.files import Paths
from .formats.paths import is_remote, local_path, refuse_checkpoint
from .formats.recording import is_recording
from .inspector import Inspector
from .model.events import IterationEnded
from .model.recording import Recording
from .model.values import encodable
from .sizes import parse_memory
from .store.extracts import gathered, recording_of
from .store.store import Store
from .whatif.setups import setups


class _ReadEpisodes(Episodes):
    """All the episodes of some files. In a notebook they show as a dashboard."""

    def __init__(self, store: Store, title: str) -> None:
        super().__init__(store)
        self._title = title

    @cached_property
    def _inspector(self) -> Inspector:
        return Inspector(self._store, title=self._title)

    def _repr_mimebundle_(self, **_: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        return self._inspector.dashboard.bundle(repr(self))


def read(path: Paths) -> Episodes:
    """Read offline data. Nothing in a file is ever run as code.

    Args:
        path: A file, folder or glob, or a list of them, in one of RLlib's offline formats or as
            step tables in Parquet. A Minari dataset or its folder works too.

    Returns:
        The episodes. In a notebook they show as the dashboard.

    Raises:
        FileError: A file is missing, damaged or of no known format.

    Examples:
        >>> ins.episodes.write("output")
        >>> rlinspect.read("output").summary()
    """
    if isinstance(path, (str, os.PathLike)):
        if not is_remote(path) and Folder.at(path).is_recording():
            raise FileError(
                f"{path} is a recording, not offline data. Open it with rlinspect.load."
            )
        return _ReadEpisodes(read_store(path), local_path(path).name or str(path))
    return _ReadEpisodes(read_store(path), "offline data")


def load(path: Paths, *, follow: bool = False, memory: int | str = "1GB") -> Inspector:
    """Open a recording. This needs no Ray, and never runs code from it.

    Args:
        path: A file that `save` wrote, a folder or URI that `path=` wrote, or a list of those,
            which then stand side by side as trials.
        follow: Whether each read sees what a running job has written by then. The dashboard then
            updates by itself.
        memory: The most that a folder's summaries, batches and the steps last read may take.

    Returns:
        An inspector with no algorithm.

    Raises:
        FileError: The recording is missing, damaged, or from a later version of rlinspect.

    Examples:
        >>> ins.save("run.rlinspect")
        >>> rlinspect.load("run.rlinspect").check()
    """
    budget = parse_memory(memory)
    several = isinstance(path, Iterable) and not isinstance(path, (str, bytes))
    given: list[Any] = list(path) if several else [path]  # type: ignore[arg-type]
    if not given:
        raise ArgumentError("load() was given an empty list. Give at least one recording.")
    folders = [Folder.at(each) for each in given]
    if not several and not _is_folder(given[0], folders[0]):
        store, title = load_recording(given[0])
        return Inspector(store, title=title)
    reader = Reader(budget)
    for each, folder, label in zip(given, folders, _labels(folders) if several else [""]):
        if _is_folder(each, folder):
            reader.add_folder(folder, label)
        else:
            reader.add_file(load_recording(each)[0], label)
    inspector = Inspector(reader.store, title=f"{len(given)} runs" if given[1:] else reader.title)
    inspector._workspace.reader = reader if follow else None
    return inspector


def is_loadable(path: str) -> bool:
    """Whether `load` is the call that opens it, rather than `read`."""
    return is_remote(path) or Folder.at(path).is_recording() or is_recording(local_path(path))


def _is_folder(given: Any, folder: Folder) -> bool:
    """Raises for a folder that is not a recording's."""
    if folder.is_recording():
        return True
    refuse_checkpoint(given)
    if is_remote(given) or local_path(given).is_dir():
        raise MissingFileError(
            f"{folder} is not a recording: it has no {MARKER}. Give the folder that a job has as its "
            "path=, once that job has begun. RLlib's offline files open with rlinspect.read."
        )
    return False


def _labels(folders: list[Folder]) -> list[str]:
    """As few of the paths' last parts as tell them apart."""
    parts = [encodable(folder.path).removesuffix(".rlinspect").split("/") for folder in folders]
    for count in range(1, max(map(len, parts)) + 1):
        if len(set(labels := ["/".join(each[-count:]) for each in parts])) == len(labels):
            return labels
    raise ArgumentError("load() was given one recording twice. Give each of them once.")


def browse(episodes: Episodes | Comparison) -> Inspector:
    """Open a dashboard of some episodes alone, as they are now.

    Args:
        episodes: Any `Episodes`, or a `Comparison`. Its two sides become two trials, and those with
            seeds get the Pairs view.

    Returns:
        An inspector with no algorithm.

    Examples:
        >>> rlinspect.browse(ins.episodes.worst(10))
    """
    if isinstance(episodes, _ReadEpisodes):
        return episodes._inspector
    if isinstance(episodes, Comparison):
        return _side_by_side(episodes)
    if not isinstance(episodes, Episodes):
        raise ArgumentError(
            f"browse() takes Episodes, and was given a {type(episodes).__name__}. For example: "
            "rlinspect.browse(rlinspect.read(path).best(10))."
        )
    store = _store_of(recording_of(episodes._store, episodes._set.serials))
    if known := setups.get(episodes._store):
        setups[store] = known
    return Inspector(store, title=f"{len(episodes):,} episodes")


def _side_by_side(comparison: Comparison) -> Inspector:
    sides, names = comparison._episodes, comparison.names
    recording = gathered([side.only(place) for side in sides for place in range(len(side))])
    trials = np.repeat([name.encode() for name in names], [len(side) for side in sides])
    store = _store_of(replace(recording, episodes={**recording.episodes, "trial": trials}))
    for name, source in zip(names, comparison._stores):
        if setup := setups.get(source, {}).get(""):
            setups.setdefault(store, {})[name] = setup
    return Inspector(store, title=" and ".join(names))


def _store_of(recording: Recording) -> Store:
    return Store.of(recording, IterationEnded(int(recording.episodes["iteration"].max(initial=0))))
