"""The names of a writer's files, and which of them count."""

from __future__ import annotations

import re
import time
import uuid
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from operator import attrgetter
from typing import NamedTuple

from pyarrow import fs

from .folder import Folder

SEGMENTS = "segments"
_WRITER = re.compile(r"\d{8}T\d{12}Z-[0-9a-f]{8}")
_CHUNK = re.compile(r"([a-z]+\d*)-(\d{10})-(\d{10})-(\d)-([0-9a-f]{8})\.parquet")
_BATCHES = re.compile(r"batches-(\d+)-\d+of(\d+)\.parquet")
_STATE = re.compile(r"state-(\d+)\.json")
_TEMPORARY = re.compile(r"\.[0-9a-f]{32}\.tmp")
# A file that nothing has referred to for this long is not about to be.
_FORSAKEN_SECONDS = 600


def new_token() -> str:
    return uuid.uuid4().hex[:8]


def new_writer_name() -> str:
    """They sort by when they began."""
    seconds, micro = divmod(time.time_ns() // 1000, 10**6)
    return f"{time.strftime('%Y%m%dT%H%M%S', time.gmtime(seconds))}{micro:06}Z-{new_token()}"


def state_name(number: int) -> str:
    return f"state-{number:010}.json"


def batches_name(first: int, place: int, count: int) -> str:
    return f"batches-{first:010}-{place}of{count}.parquet"


class Chunk(NamedTuple):
    """The rows with the numbers from `start` up to `stop`, thinned `level` times."""

    start: int
    stop: int
    level: int
    token: str

    def file(self, table: str) -> str:
        return f"{table}-{self.start:010}-{self.stop:010}-{self.level}-{self.token}.parquet"


@dataclass
class Listing:
    """One writer's files."""

    folder: Folder
    # Empty for a writer that stands directly in the recording's folder.
    trial: str = ""
    # Each chunk's files, as their sizes by table.
    tables: dict[Chunk, dict[str, int]] = field(default_factory=dict)
    # By the number of their first batch: the files of batches written together, with their sizes.
    batches: dict[int, dict[str, int]] = field(default_factory=dict)
    states: list[int] = field(default_factory=list)
    # What a killed writer left unfinished.
    forsaken: dict[str, int] = field(default_factory=dict)
    other_bytes: int = 0

    @property
    def nbytes(self) -> int:
        groups = (*self.tables.values(), *self.batches.values(), self.forsaken)
        return self.other_bytes + sum(sum(sizes.values()) for sizes in groups)

    def chunks(self) -> list[Chunk]:
        """Those that count, in order. A wider or thinner one replaces those that it covers."""
        chosen: list[Chunk] = []
        whole = (chunk for chunk, sizes in self.tables.items() if SEGMENTS in sizes)
        for chunk in sorted(whole, key=lambda c: (c.start, -c.stop, -c.level, c.token)):
            if not chosen or chunk.stop > chosen[-1].stop:
                chosen.append(chunk)
        return chosen

    def replaced(self) -> list[Chunk]:
        counting = set(self.chunks())
        return [c for c, sizes in self.tables.items() if SEGMENTS in sizes and c not in counting]

    def whole_batches(self) -> Iterator[tuple[int, list[str]]]:
        """Newest first."""
        for first, sizes in sorted(self.batches.items(), reverse=True):
            if all(name.endswith(f"of{len(sizes)}.parquet") for name in sizes):
                yield first, sorted(sizes)

    def delete(self, chunk: Chunk) -> None:
        # Without its segments, a chunk no longer counts.
        for table in sorted(self.tables[chunk], key=lambda table: table != SEGMENTS):
            self.folder.delete(chunk.file(table))
        del self.tables[chunk]

    def delete_batches(self, first: int) -> None:
        for name in self.batches[first]:
            self.folder.delete(name)
        del self.batches[first]


def list_writers(root: Folder) -> list[Listing]:
    """In the order they began."""
    by_folder: dict[str, list[fs.FileInfo]] = defaultdict(list)
    for entry in root.entries(recursive=True):
        by_folder[entry.path[len(root.path) + 1 :].rpartition("/")[0]].append(entry)
    found = []
    for home, entries in by_folder.items():
        trial, _, writer = home.rpartition("/")
        if _WRITER.fullmatch(writer):
            found.append(_listed(Listing(root / home, trial), entries))
    return sorted(found, key=lambda listing: listing.folder.name)


def list_again(earlier: Listing) -> Listing:
    return _listed(Listing(earlier.folder, earlier.trial), earlier.folder.entries())


def _listed(listing: Listing, entries: Iterable[fs.FileInfo]) -> Listing:
    old: set[Chunk] = set()
    long_ago = (time.time() - _FORSAKEN_SECONDS) * 1e9
    for entry in filter(attrgetter("is_file"), entries):
        name, is_old = entry.base_name, (entry.mtime_ns or 0) < long_ago
        if match := _CHUNK.fullmatch(name):
            chunk = Chunk(int(match[2]), int(match[3]), int(match[4]), match[5])
            listing.tables.setdefault(chunk, {})[match[1]] = entry.size
            if is_old:
                old.add(chunk)
        elif match := _BATCHES.fullmatch(name):
            listing.batches.setdefault(int(match[1]), {})[name] = entry.size
        elif is_old and _TEMPORARY.fullmatch(name):
            listing.forsaken[name] = entry.size
        else:
            listing.other_bytes += entry.size
            if match := _STATE.fullmatch(name):
                listing.states.append(int(match[1]))
    for chunk in old:
        if SEGMENTS not in listing.tables[chunk]:
            listing.forsaken |= {
                chunk.file(t): size for t, size in listing.tables.pop(chunk).items()
            }
    return listing
