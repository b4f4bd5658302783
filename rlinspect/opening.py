"""Opening offline data and saved recordings. None of it needs Ray."""

from __future__ import annotations

import os
from functools import cached_property
from typing import Any

from .episodes import Episodes
from .errors import ArgumentError
from .formats import load_recording, read_store
from .formats.files import Paths
from .formats.paths import local_path
from .inspector import Inspector
from .model.events import IterationEnded
from .store.extracts import recording_of
from .store.store import Store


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
    """The episodes in a file, folder, glob or list of them, in any of RLlib's offline formats.

    In a notebook the result shows as the dashboard. Nothing in a file is ever run as code.
    """
    if isinstance(path, (str, os.PathLike)):
        return _ReadEpisodes(read_store(path), local_path(path).name or str(path))
    return _ReadEpisodes(read_store(path), "offline data")


def load(path: str | os.PathLike[str]) -> Inspector:
    """The recording that `ins.save` wrote, as an inspector with no algorithm."""
    store, title = load_recording(path)
    return Inspector(store, title=title)


def browse(episodes: Episodes) -> Inspector:
    """An inspector, and so a dashboard, of these episodes alone, as they are now."""
    if isinstance(episodes, _ReadEpisodes):
        return episodes._inspector
    if not isinstance(episodes, Episodes):
        raise ArgumentError(
            f"browse() takes Episodes, and was given a {type(episodes).__name__}. For example: "
            "rlinspect.browse(rlinspect.read(path).best(10))."
        )
    recording = recording_of(episodes._store, episodes._set.serials)
    last = IterationEnded(int(recording.episodes["iteration"].max(initial=0)))
    return Inspector(Store.of(recording, last), title=f"{len(episodes):,} episodes")
