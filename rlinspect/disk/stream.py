"""Reads one writer's files, which that writer may merge or thin at any time."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from ..formats.errors import DAMAGE
from ..model.columns import Array, ranges
from ..model.packet import INFO, Block, under
from ..model.report import Report
from ..store.index import by_block
from ..store.journal import SettledBatch
from ..store.renaming import with_ids
from .contents import NO_PART, steps_table
from .folder import reaching
from .listing import SEGMENTS, Chunk, Listing, list_again
from .parquet import decoded, numbers_in, opened, read_group
from .state import State, read_state

# A chunk that was just replaced is looked for this often.
TRIES = 5


class Cache:
    """The blocks that were read last."""

    def __init__(self) -> None:
        self.limit = self.nbytes = 0
        self._blocks: OrderedDict[Hashable, Block] = OrderedDict()

    def get(self, key: Hashable, read: Callable[[], Block]) -> Block:
        if (block := self._blocks.pop(key, None)) is None:
            block = read()
            self.nbytes += block.nbytes
        self._blocks[key] = block
        while self.nbytes > self.limit and self._blocks:
            self.nbytes -= self._blocks.popitem(last=False)[1].nbytes
        return block


class Found(NamedTuple):
    """The steps of some of the segments that were asked for, end to end."""

    places: Array
    block: Block


class Stream:
    def __init__(self, listing: Listing, trial: str, cache: Cache, report: Report) -> None:
        self.trial, self.state, self.job = trial, State(), "live"
        # How far it has been read: the rows, their env steps, the state and the batches.
        self.stop = self.steps = self.state_number = 0
        self.last_batches = -1
        # Its env steps with those that could not be read.
        self.counted = 0
        # The chunks whose thinning is accounted for.
        self.known: set[Chunk] = set()
        # By the episodes' numbers, or -1.
        self.serials = np.zeros(0, np.int32)
        # The episodes that have not ended, as their serials by their numbers.
        self.unfinished: dict[int, int] = {}
        # The ids that another writer had used before.
        self.renamed: dict[str, str] = {}
        self._cache, self._report = cache, report
        self.adopt(listing)

    def adopt(self, listing: Listing) -> None:
        self.listing, self.chunks = listing, listing.chunks()

    def relist(self) -> None:
        self.adopt(list_again(self.listing))

    def newer_state(self) -> State | None:
        """Those that were listed may have been replaced while the chunks were read."""
        for _ in range(TRIES):
            newest = max(self.listing.states, default=0)
            if self.state_number and newest <= self.state_number:
                return None
            if state := read_state(self.listing):
                self.state_number = newest
                return state
            self.relist()
        return None

    def with_distinct_ids(self, settled: SettledBatch) -> SettledBatch:
        if not self.renamed:
            return settled
        return settled._replace(batch=with_ids(settled.batch, lambda i: self.renamed.get(i, i)))

    def tell_of_damage(self, name: str, error: Exception, cost: str) -> None:
        self._report.notice(
            f"damaged:{self.listing.folder}/{name}",
            f"In {self.listing.folder}, {name} is damaged or gone ({type(error).__name__}: {error}), so "
            f"the recording lacks {cost}. The rest is whole.",
        )

    def where_steps_are(self, chunk: Chunk) -> Block:
        def read() -> Block:
            data = self.listing.folder.read(chunk.file(SEGMENTS))
            return decoded(data, ["number", "part", "row"])[0]

        return self._cache.get((chunk, SEGMENTS), read)

    def read_steps(self, numbers: Array, lengths: Array) -> Iterator[Found]:
        """Of those segments that still have them. Raises if the folder cannot be reached."""
        wanted = np.arange(len(numbers))
        for left in reversed(range(TRIES)):
            again = []
            for chunk, places in self._by_chunk(numbers, wanted):
                try:
                    if chunk is None:
                        raise FileNotFoundError("no chunk has these rows")
                    yield from list(self._read(chunk, places, numbers, lengths, persist=bool(left)))
                except FileNotFoundError as error:
                    again.append(places)
                    if not left:
                        self.tell_of_damage("a chunk", error, "its steps")
            if not again:
                return
            wanted = np.concatenate(again)
            self.relist()

    def _by_chunk(self, numbers: Array, wanted: Array) -> Iterator[tuple[Chunk | None, Array]]:
        places = (
            np.searchsorted([chunk.start for chunk in self.chunks], numbers[wanted], "right") - 1
        )
        places[
            numbers[wanted] >= np.array([*(chunk.stop for chunk in self.chunks), 0])[places]
        ] = -1
        for place, mine in by_block(places):
            yield self.chunks[place] if place >= 0 else None, wanted[mine]

    def _read(
        self, chunk: Chunk, places: Array, numbers: Array, lengths: Array, *, persist: bool
    ) -> Iterator[Found]:
        try:
            index = self.where_steps_are(chunk)
            known, part, row = (numbers_in(index, name) for name in ("number", "part", "row"))
        except DAMAGE as error:
            self.note_failure(chunk.file(SEGMENTS), error, "its steps", persist=persist)
            return
        places = places[np.isin(numbers[places], known[part != NO_PART])]
        at = np.searchsorted(known, numbers[places])
        for number, mine in by_block(part[at]):
            try:
                rows = ranges(row[at[mine]].astype(np.int64), lengths[places[mine]] + 1)
                yield Found(places[mine], self._rows(chunk, steps_table(number), rows))
            except DAMAGE as error:
                self.note_failure(
                    chunk.file(steps_table(number)), error, "its steps", persist=persist
                )

    def _rows(self, chunk: Chunk, table: str, rows: Array) -> Block:
        with self.listing.folder.open(chunk.file(table)) as source:
            file = opened(source)
            size, pieces, order = file.metadata.row_group(0).num_rows, [], []
            for group, mine in by_block(rows // size):
                whole = self._cache.get((chunk, table, group), partial(read_group, file, group))
                pieces.append(whole.take(rows[mine] % size))
                order.append(mine)
        block = Block.join(pieces)
        if (np.diff(read := np.concatenate(order)) < 0).any():
            block = block.take(np.argsort(read))
        # A file has each info that any of its episodes has.
        columns = {p: c for p, c in block.columns.items() if not under(p, INFO) or c.mask().any()}
        return replace(block, columns=columns)

    def note_failure(self, name: str, error: Exception, cost: str, *, persist: bool) -> None:
        """Raises if the folder does not answer, and with `persist` if the file may have moved."""
        if isinstance(error, FileNotFoundError):
            if persist:
                raise error
        elif isinstance(error, OSError):
            # Arrow raises the same for a wrong checksum as for a lost connection.
            with reaching(self.listing.folder):
                self.listing.folder.read(name)
        self.tell_of_damage(name, error, cost)
