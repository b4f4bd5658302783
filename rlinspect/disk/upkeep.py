"""Keeps a folder's files few, and their sum within `disk`.

A chunk is replaced by writing its successor and then deleting it, so a kill between the two loses
nothing. A writer rewrites its own chunks, and those of writers that are no longer live.
"""

from __future__ import annotations

import itertools
import math
import time
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from ..formats.arrow_columns import noting_text
from ..formats.errors import DAMAGE
from ..model.report import Report
from ..sizes import format_bytes
from .contents import Contents, joined, read_chunk, weight, write_chunk
from .folder import Folder
from .listing import SEGMENTS, Chunk, Listing, list_writers
from .parquet import decoded
from .state import State, read_state
from .thinning import NO_STEPS, NO_SUMMARIES, thinned

# Shares of `disk`. Thinning begins at the first, and leaves the second.
_FULL, _ROOMY = 0.85, 0.75
BATCHES_SHARE = 0.1
# The newest steps are thinned after the older ones, and the very newest after old summaries.
_NEW_SHARE, _NEWEST_SHARE = 0.3, 0.1
# A chunk takes at most this much in memory, and this share of `disk`.
_MAX_CHUNK_BYTES, _CHUNK_SHARE = 16_000_000, 1 / 16
# About what a Parquet file takes with no row in it.
_FILE_BYTES = 4000
_MERGED_AT_ONCE = 8
_TRIES = 3
_MAX_BATCH_FILES = 64
# New steps do not wait for longer than this, unless the folder would outgrow `disk`.
_THINNING_SECONDS = 1.0
# Listing takes at most this share of the time, unless the folder may be full.
_LISTING_SHARE = 0.0001


class _Candidate(NamedTuple):
    """A chunk that could be thinned. The least is thinned first."""

    turn: int
    level: int
    writer: int
    chunk: Chunk


def chunk_bytes(disk: int) -> int:
    """Of the steps in a new chunk, before they are compressed."""
    return min(_MAX_CHUNK_BYTES, max(int(disk * _CHUNK_SHARE), 32_000))


class Upkeep:
    def __init__(
        self, root: Folder, own: Listing, report: Report, own_state: Callable[[], State]
    ) -> None:
        self.own = own
        self._root, self._report, self._own_state = root, report, own_state
        self._others: list[Listing] = []
        self._weights: dict[Chunk, float] = {}
        # Small chunks will soon be merged, and reading them back would double the cost of that.
        self._recent: dict[Chunk, Contents] = {}
        self._next_listing, self._listed_bytes = 0.0, 0
        # While thinning is under way: each writer that may be thinned, with what it says to keep.
        self._adopted: list[tuple[Listing, State]] = []
        # A folder that cannot get any smaller is tried again once it has grown.
        self._smallest = 0

    def add(self, contents: Contents) -> None:
        chunk = write_chunk(self.own, contents, 0, noting_text(self._report), synced=False)
        self._weights[chunk] = weight(contents.segments) + _FILE_BYTES
        if self._weights[chunk] < _MAX_CHUNK_BYTES / _MERGED_AT_ONCE:
            self._recent[chunk] = contents
            if len(self._recent) > _MERGED_AT_ONCE:
                del self._recent[next(iter(self._recent))]

    def look_again(self) -> None:
        """For when the folder is not as it was left."""
        self._next_listing, self._adopted = 0.0, []

    def tidy(self, disk: int) -> None:
        """Call this after each write."""
        for _ in range(_TRIES):
            try:
                self._bound(disk)
                self._merge(disk)
                return
            except FileNotFoundError:
                # Another writer has thinned the same chunk first.
                self.look_again()

    def _bound(self, disk: int) -> None:
        self._trim_batches([self.own], disk * BATCHES_SHARE)
        if not self._adopted:
            # The others may each have written as much meanwhile.
            unseen = (self.own.nbytes - self._listed_bytes) * (len(self._others) + 1)
            grown = unseen > disk * (1 - _FULL) / 2
            if grown or time.monotonic() > self._next_listing:
                self._list()
            if self._total() <= max(disk * _FULL, self._smallest):
                return
            self._adopt()
        deadline = time.monotonic() + _THINNING_SECONDS
        while self._thin_once(disk):
            if time.monotonic() > deadline and self._total() <= disk * (1 + _FULL) / 2:
                return
        self._adopted = []

    def _merge(self, disk: int) -> None:
        """Join small neighbours."""
        while not self._adopted and (run := self._to_merge(disk)):
            self._rewrite(self.own, run, run[0].level, None)

    def _total(self) -> int:
        return sum(listing.nbytes for listing in (self.own, *self._others))

    def _list(self) -> None:
        started = time.monotonic()
        listings = list_writers(self._root)
        self._others = [each for each in listings if each.folder != self.own.folder]
        empty = Listing(self.own.folder, self.own.trial)
        self.own = next((each for each in listings if each.folder == self.own.folder), empty)
        self._sweep(self.own)
        self._listed_bytes = self.own.nbytes
        self._next_listing = started + (time.monotonic() - started) / _LISTING_SHARE

    def _sweep(self, listing: Listing) -> None:
        for chunk in listing.replaced():
            listing.delete(chunk)
        while listing.forsaken:
            listing.folder.delete(listing.forsaken.popitem()[0])

    def _adopt(self) -> None:
        self._list()
        for listing in self._others:
            state = read_state(listing)
            # A writer's first file is a state.
            if state is not None and state.job() != "live":
                self._sweep(listing)
                self._adopted.append((listing, state))
        self._adopted.append((self.own, self._own_state()))

    def _thin_once(self, disk: int) -> bool:
        """Returns whether there is more to do."""
        mine = [listing for listing, _ in self._adopted]
        live = [other.nbytes for other in self._others if all(other is not m for m in mine)]
        # Each of the other live writers will get within its share by itself.
        room = disk * _ROOMY - sum(min(size, disk * _ROOMY / (len(live) + 1)) for size in live)
        self._trim_batches(mine, room * BATCHES_SHARE)
        if sum(listing.nbytes for listing in mine) <= room:
            self._smallest = 0
            return False
        if candidates := list(self._candidates(mine, room)):
            self._thin(candidates, disk)
            return True
        self._smallest = self._total() + disk // 32
        if self._total() > disk:
            self._report.notice(
                "disk-over",
                f"The folder {self._root} is larger than disk={format_bytes(disk)}: it keeps "
                "pinned episodes, findings' evidence and the learning curve. Give more disk.",
            )
        return False

    def _candidates(self, listings: Sequence[Listing], room: float) -> Iterator[_Candidate]:
        newer = 0
        for place, listing in reversed(list(enumerate(listings))):
            for chunk in reversed(listing.chunks()):
                turn = int(newer < room * _NEW_SHARE) if chunk.level < NO_STEPS else 2
                turn += 3 * (newer < room * _NEWEST_SHARE)
                newer += sum(listing.tables[chunk].values())
                if chunk.level < NO_SUMMARIES and self._weight(listing, chunk) < math.inf:
                    yield _Candidate(turn, chunk.level, place, chunk)

    def _thin(self, candidates: Sequence[_Candidate], disk: int) -> None:
        """The first of the candidates, with those after it that are alike."""
        first = min(candidates)
        listing, state = self._adopted[first.writer]
        alike = {each.chunk for each in candidates if each[:3] == first[:3]}
        chunks, level = listing.chunks(), first.level + 1
        place = chunks.index(first.chunk)
        run = self._fitting(
            listing, list(itertools.takewhile(alike.__contains__, chunks[place:])), disk
        )
        if place:
            earlier = chunks[place - 1]
            if not first.turn:
                # It would get there anyway, one level at a time.
                level = max(level, min(earlier.level, NO_STEPS))
            # Otherwise thinning would leave many files that are little more than their footers.
            adjoins = earlier.level == level and earlier.stop >= first.chunk.start
            run = [earlier, *run] if adjoins and self._fill(listing, earlier, disk) < 0.5 else run
        self._rewrite(listing, run, level, state)
        self._tell_of_thinning(level, disk)

    def _tell_of_thinning(self, level: int, disk: int) -> None:
        lost = "old episodes keep only their summaries, but for an even sample"
        if level == NO_SUMMARIES:
            lost = "the oldest episodes lose their summaries too"
        self._report.notice(
            f"disk-thinned:{level == NO_SUMMARIES}",
            f"The folder has reached disk={format_bytes(disk)}, so {lost}. Pinned episodes and "
            "findings' evidence stay whole.",
        )

    def _trim_batches(self, listings: Sequence[Listing], room: float) -> None:
        for listing in reversed(listings):
            for count, first in enumerate(sorted(listing.batches, reverse=True)):
                room -= sum(listing.batches[first].values())
                if room < 0 or count >= _MAX_BATCH_FILES:
                    listing.delete_batches(first)

    def _to_merge(self, disk: int) -> list[Chunk]:
        """Neighbours that fill a chunk, or enough of them that the largest at least doubles."""
        own = self.own
        for (_, small), group in itertools.groupby(
            own.chunks(), lambda chunk: (chunk.level, self._fill(own, chunk, disk) < 0.5)
        ):
            chunks = list(group) if small else []
            for start in range(len(chunks) - 1):
                run = self._fitting(own, chunks[start:], disk)
                weights = [self._weights[chunk] for chunk in run]
                full = 1 < len(run) < len(chunks) - start
                if full or (len(run) >= _MERGED_AT_ONCE and max(weights) <= sum(weights) / 2):
                    return run
        return []

    def _fitting(self, listing: Listing, chunks: Sequence[Chunk], disk: int) -> list[Chunk]:
        """The first of the chunks, and as many as follow it without a gap and fit."""
        run, fill = [chunks[0]], self._fill(listing, chunks[0], disk)
        for chunk in chunks[1:]:
            fill += self._fill(listing, chunk, disk)
            if fill > 1 or chunk.start > run[-1].stop:
                break
            run.append(chunk)
        return run

    def _fill(self, listing: Listing, chunk: Chunk, disk: int) -> float:
        """1 for a chunk that is as large as it may be."""
        rows = sum(size - _FILE_BYTES for size in listing.tables[chunk].values())
        return max(self._weight(listing, chunk) / _MAX_CHUNK_BYTES, rows / (disk * _CHUNK_SHARE))

    def _weight(self, listing: Listing, chunk: Chunk) -> float:
        """Infinite for one whose segments are damaged, which is then left as it is."""
        if chunk not in self._weights:
            data = listing.folder.read(chunk.file(SEGMENTS))
            try:
                self._weights[chunk] = weight(decoded(data)[0]) + _FILE_BYTES
            except DAMAGE:
                self._weights[chunk] = math.inf
        return self._weights[chunk]

    def _rewrite(
        self, listing: Listing, run: Sequence[Chunk], level: int, state: State | None
    ) -> None:
        pieces: list[Contents] = []
        for chunk in run:
            since = pieces[-1].stop if pieces else 0
            if chunk in self._recent and since <= chunk.start:
                pieces.append(self._recent.pop(chunk))
                continue
            try:
                piece, damaged = read_chunk(listing, chunk, since)
            except DAMAGE:
                # Weighing it again finds out whether it is damaged.
                del self._weights[chunk]
                raise
            pieces.append(piece)
            for name in damaged:
                self._report.notice(
                    name, f"{listing.folder}/{name} was damaged, and is now deleted."
                )
        contents = joined(pieces)
        if state is not None:
            contents = thinned(contents, level, state)
        contents = contents.packed()
        new = write_chunk(listing, contents, level, noting_text(self._report), synced=True)
        self._weights[new] = weight(contents.segments) + _FILE_BYTES
        for chunk in run:
            listing.delete(chunk)
            del self._weights[chunk]
