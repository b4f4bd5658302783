"""Datasets made of what `add` is given, and what is left of them after `remove`."""

from __future__ import annotations

import dataclasses
import itertools
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from ..episodes import Episode, Episodes
from ..errors import ArgumentError, NotFoundError, suggestion
from ..formats.compressed import copies_among
from ..formats.errors import MissingFileError
from ..formats.files import Notify, data_files, silently, some_of
from ..formats.paths import local_path
from ..formats.reading import read_store, store_of
from ..model.trajectory import EpisodeData
from ..rllib.recognise import is_rllib_episode
from ..store.extracts import gathered, recording_of
from ..store.store import Store
from .dataset import Dataset


def is_path(item: object) -> bool:
    return isinstance(item, (str, os.PathLike))


def files_of(path: Any, notify: Notify = silently) -> tuple[Path, ...]:
    return tuple(file.resolve() for file in data_files(path, notify))


def from_files(
    name: str,
    files: tuple[Path, ...],
    names: Mapping[str, str],
    *,
    origin: str = "added",
    units: str | None = None,
    left_out: frozenset[str] = frozenset(),
) -> Dataset:
    episodes = Episodes(read_store(files, names))
    kept = [episode_id not in left_out for episode_id in episodes._set.ids()]
    return Dataset(name, episodes[kept], origin, files, units, left_out)


def with_added(datasets: Sequence[Dataset], added: Dataset) -> list[Dataset]:
    """`added` comes last, with a number after its name if that is taken."""
    taken = {dataset.name for dataset in datasets}
    numbered = (f"{added.name} {number}" for number in itertools.count(2))
    name = next(n for n in itertools.chain([added.name], numbered) if n not in taken)
    return [*datasets, dataclasses.replace(added, name=name)]


def with_path(
    datasets: Sequence[Dataset],
    path: Any,
    names: Mapping[str, str],
    name: str | None,
    units: str | None,
    notify: Notify,
) -> list[Dataset]:
    """Each file counts once, and a path that spans more than one dataset takes none of its files."""
    files = files_of(path, notify)
    given, title = set(files), str(name or path)
    for dataset in datasets:
        own = set(dataset.files)
        # An added folder may have gained or lost files since.
        renewed = dataset.origin == "added" and dataset.name == title and bool(own & given)
        if renewed and not any(file.exists() for file in own - given):
            datasets = [other for other in datasets if other is not dataset]
            units = units or dataset.units
            break
        if given <= own:
            title = dataset.name if given == own and not name else title
            again = from_files(
                title, files, names, origin=dataset.origin, units=units or dataset.units
            )
            return with_added(without_files(datasets, files, names), again)
    taken = _with_copies({file for dataset in datasets for file in dataset.files}, files)
    if (name or units) and (staying := [file for file in files if file in taken]):
        notify(
            f"in-use:{path}",
            f"These files of {path} are in use already, and keep their datasets' name and units: "
            f"{some_of(staying)}. To change those, add the files themselves.",
        )
    result = [d if given.isdisjoint(d.files) else _read_again(d, d.files, names) for d in datasets]
    new = tuple(file for file in files if file not in taken)
    return with_added(result, from_files(title, new, names, units=units)) if new else result


def _with_copies(used: set[Path], files: Sequence[Path]) -> set[Path]:
    """The files in use, and those that hold the same data packed or unpacked."""
    copies = copies_among(sorted({*used, *files}))
    unpacked = used.union(*(originals for copy, originals in copies.items() if copy in used))
    return unpacked | {copy for copy, originals in copies.items() if unpacked.issuperset(originals)}


def copy_of(episodes: Episodes) -> Episodes:
    """The episodes as they are now, safe from eviction."""
    return Episodes(Store.of(recording_of(episodes._store, episodes._set.serials)))


def from_memory(
    items: Sequence[Any], read: Callable[[Any], list[EpisodeData]], units: str | None
) -> Iterator[tuple[Episodes, str | None]]:
    """Each `Episodes` by itself, single episodes together, and all else by its units."""
    yield from ((copy_of(item), units) for item in items if isinstance(item, Episodes))
    if singles := [item._snapshot for item in items if isinstance(item, Episode)]:
        yield Episodes(Store.of(gathered(singles))), units
    loose = [item for item in items if not isinstance(item, (Episodes, Episode))]
    by_units: dict[str | None, list[EpisodeData]] = defaultdict(list)
    for episode in read(loose) if loose else ():
        by_units["module" if episode.processed else units or "env"].append(episode)
    for known, episodes in by_units.items():
        yield Episodes(store_of(episodes)), known


def without_files(
    datasets: Sequence[Dataset], files: Sequence[Path], names: Mapping[str, str]
) -> list[Dataset]:
    gone, left = set(files), []
    for dataset in datasets:
        rest = tuple(file for file in dataset.files if file not in gone)
        if rest == dataset.files:
            left.append(dataset)
        elif rest:
            left.append(_read_again(dataset, rest, names))
    return left


def _read_again(dataset: Dataset, files: tuple[Path, ...], names: Mapping[str, str]) -> Dataset:
    """The dataset with these files, and still without the episodes that were removed from it."""
    again = from_files(dataset.name, files, names, origin=dataset.origin, units=dataset.units)
    if not dataset.left_out:
        return again
    # Ids such as 3~2 and episode-3 depend on the other files, so episodes are known by content.
    removed: dict[tuple[str, int], list[bytes]] = defaultdict(list)
    for episode in Episodes(dataset.episodes._store):
        if episode.id in dataset.left_out:
            removed[_file_id(episode), len(episode)].append(episode._digest)
    left_out = set()
    for episode in sorted(again.episodes, key=lambda each: each.id not in dataset.left_out):
        alike = removed[_file_id(episode), len(episode)]
        if alike and (digest := episode._digest) in alike:
            alike.remove(digest)
            left_out.add(episode.id)
    kept = again.episodes[[episode.id not in left_out for episode in again.episodes]]
    return dataclasses.replace(again, episodes=kept, left_out=frozenset(left_out))


def _file_id(episode: Episode) -> str:
    """Its id without what reading added to make it unique."""
    return re.sub(r"^episode-[0-9]+$|~[0-9]+$", "", episode.id)


def without(datasets: Sequence[Dataset], item: Any, names: Mapping[str, str]) -> list[Dataset]:
    """What is left once `item` is removed. Raises if none of it is there."""
    known = [dataset.name for dataset in datasets]
    if isinstance(item, Dataset) or is_path(item):
        name = item.name if isinstance(item, Dataset) else os.fspath(item)
        left = [dataset for dataset in datasets if dataset.name != name]
        if len(left) == len(datasets) and is_path(item):
            left = _without_path(datasets, name, names)
        given, hint = repr(name), suggestion(name, known)
    else:
        left, given, hint = _without_episodes(datasets, item), f"that {type(item).__name__}", ""
    if left == list(datasets):
        raise NotFoundError(
            f"The algorithm does not train on {given}, so nothing was removed."
            f"{hint} Its datasets are {known}."
        )
    return left


def _without_path(
    datasets: Sequence[Dataset], path: str, names: Mapping[str, str]
) -> list[Dataset]:
    try:
        files = files_of(path)
    except MissingFileError:
        # It may have been deleted since it was read.
        return without_files(datasets, [local_path(path).resolve()], names)
    left = without_files(datasets, files, names)
    if left != list(datasets):
        return left
    # Its episodes may have been added from memory.
    theirs, pathless = Episodes(read_store(files, names)), [d for d in datasets if not d.files]
    rest = {dataset.name: dataset for dataset in _without_episodes(pathless, theirs)}
    return [d if d.files else rest[d.name] for d in datasets if d.files or d.name in rest]


def _without_episodes(datasets: Sequence[Dataset], item: Any) -> list[Dataset]:
    wanted, left = _by_id(item), []
    for dataset in datasets:
        ids = dataset.episodes._set.ids()
        gone = [
            name in wanted and _same(wanted[name], dataset.episodes[index])
            for index, name in enumerate(ids)
        ]
        if not any(gone):
            left.append(dataset)
        elif not all(gone):
            left_out = dataset.left_out.union(name for name, out in zip(ids, gone) if out)
            episodes = dataset.episodes[[not out for out in gone]]
            left.append(dataclasses.replace(dataset, episodes=episodes, left_out=left_out))
    return left


def _by_id(item: Any) -> dict[str, Episode | None]:
    """With the episode itself where an id alone is not enough: files may number theirs 0, 1, 2."""
    if isinstance(item, (Episode, Episodes)):
        episodes = [item] if isinstance(item, Episode) else item
        return {e.id: e if e.phase == "offline" else None for e in episodes}
    if isinstance(item, pd.DataFrame) and "episode_id" in item:
        return dict.fromkeys(map(str, item["episode_id"].unique()))
    if is_rllib_episode(item):
        return {str(item.id_): None}
    raise ArgumentError(
        f"This {type(item).__name__} names no data to remove. Give a path, a dataset or its name, "
        "episodes, or a table with the column episode_id."
    )


def _same(one: Episode | None, other: Episode) -> bool:
    return one is None or one._digest == other._digest
