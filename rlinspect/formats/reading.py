"""RLlib's offline files as a store."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from .. import progress
from ..model.trajectory import EpisodeData, transition_columns
from ..store.store import Store
from .arrow_files import PARQUET_MAGIC
from .compressed import copies_among
from .errors import FileError, located
from .files import Paths, data_files
from .json_lines import read_json
from .minari_datasets import is_metadata, is_minari_dataset, read_minari, read_minari_folder
from .parquet_files import read_parquet
from .paths import refuse_checkpoint
from .recording import is_recording
from .stitching import stitch
from .transitions import Transitions


def read_store(path: Paths, names: Mapping[str, str] | None = None) -> Store:
    """A store with all the episodes in a file, folder, glob or list of them, and room to spare.

    `names` gives the files' own name for any of RLlib's columns, as `input_read_schema` does.
    """
    if isinstance(path, (str, os.PathLike)):
        refuse_checkpoint(path)
    store = Store()
    if is_minari_dataset(path):
        read_minari(path, transitions := Transitions(store.report.notice, {}))
        return _filled(store, transitions, "the Minari dataset")
    files = data_files(path, store.report.notice)
    copies = copies_among(files, store.report.notice)
    files = [file for file in files if file not in copies]
    transitions = Transitions(store.report.notice, names or {})
    sizes = [file.stat().st_size for file in files]
    folders: dict[Path, int] = {}
    whole = f"{files[0]}" + (f" and {len(files) - 1:,} more files" if len(files) > 1 else "")
    with progress.Bar(
        desc="Reading", total=sum(sizes), unit="B", unit_scale=True, delay=progress.QUIET_SECONDS
    ) as bar:
        for number, (file, end) in enumerate(zip(files, itertools.accumulate(sizes)), 1):
            transitions.file = number
            transitions.folder = folders.setdefault(file.parent, len(folders))
            start = bar.n
            for position in _read_file(file, transitions):
                bar.set_postfix_str(f"{transitions.count:,} steps", refresh=False)
                bar.update(start + int(position) - bar.n)
            bar.update(end - bar.n)
    return _filled(store, transitions, whole)


def _filled(store: Store, transitions: Transitions, whole: str) -> Store:
    if not transitions.count:
        raise FileError(f"There are no steps in {whole}. Sample first, or check the path.")
    with located(whole):
        store.take(stitch(transitions, store.report))
    return store


def store_of(episodes: Iterable[EpisodeData]) -> Store:
    """A store with these single-agent episodes, as if they had been read from a file."""
    store = Store()
    transitions = Transitions(store.report.notice, {})
    with located("The data"):
        for episode in episodes:
            (trajectory,) = episode.trajectories
            others = {"infos": list(trajectory.infos), "eps_id": [episode.id] * len(trajectory)}
            transitions.add(transition_columns(trajectory) | others)
        store.take(stitch(transitions, store.report))
    return store


def _read_file(file: Path, into: Transitions) -> Iterator[float]:
    try:
        if is_recording(file):
            raise FileError(
                f"{file} is a recording, not offline data. Open it with rlinspect.load."
            )
        if is_metadata(file):
            yield from read_minari_folder(file, into)
            return
        with file.open("rb") as opened:
            parquet = opened.read(4) == PARQUET_MAGIC or file.suffix.lower() == ".parquet"
            opened.seek(0)
            yield from (read_parquet if parquet else read_json)(file, opened, into)
    except OSError as error:
        raise FileError(f"Cannot read {file}: {error.strerror or error}.") from error
