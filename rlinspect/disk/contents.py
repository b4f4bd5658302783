"""What a chunk holds, in memory and as files."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from ..formats.arrow_columns import AsText
from ..formats.errors import DAMAGE
from ..model.columns import Array, Dense, ranges
from ..model.packet import INFO, Block, under
from ..store.extracts import used_rows
from ..store.index import by_block
from .listing import SEGMENTS, Chunk, Listing, new_token
from .parquet import decoded, encoded, numbers_in, table_of, text_in

CURVE, STATISTICS, RESULTS, TOTALS = _OTHER_TABLES = "curve", "statistics", "results", "totals"
# The `part` of a segment whose steps are gone.
NO_PART = -1
_SEGMENT_BYTES = 150


def steps_table(part: int) -> str:
    return f"steps{part}"


@dataclass(frozen=True)
class Contents:
    """Each table's rows have a `number`. A segment's `part` and `row` point into `parts`."""

    start: int
    stop: int
    tables: Mapping[str, Block]
    parts: Sequence[Block]

    @property
    def segments(self) -> Block:
        return self.tables[SEGMENTS]

    def with_segments(self, **fields: Array) -> Contents:
        changed = {(name,): Dense(values) for name, values in fields.items()}
        segments = Block(self.segments.columns | changed, self.segments.rows)
        return Contents(self.start, self.stop, {**self.tables, SEGMENTS: segments}, self.parts)

    def packed(self) -> Contents:
        """With no row that is not used, and in as few parts as keep every column's type."""
        part, row, length = (numbers_in(self.segments, n).copy() for n in ("part", "row", "length"))
        held = np.flatnonzero(part != NO_PART)
        fields = {"block": part[held], "row": row[held], "length": length[held]}
        blocks = used_rows(fields, dict(enumerate(self.parts)))
        homes, offsets = np.zeros((2, len(blocks)), np.int64)
        parts = []
        for home, group in enumerate(_joinable(blocks)):
            rows = np.array([blocks[place].rows for place in group])
            homes[group], offsets[group] = home, np.cumsum(rows) - rows
            parts.append(Block.join([blocks[place] for place in group]))
        part[held], row[held] = homes[fields["block"]], fields["row"] + offsets[fields["block"]]
        size = np.zeros(len(part), np.int64)
        for home, mine in by_block(part[held]):
            starts = row[held[mine]].astype(np.int64)
            size[held[mine]] = parts[home].bytes_between(starts, starts + length[held[mine]] + 1)
        joined = Contents(self.start, self.stop, self.tables, parts)
        return joined.with_segments(part=part, row=row, bytes=size)


def weight(segments: Block) -> int:
    """About the memory that a chunk with these segments takes."""
    return int(numbers_in(segments, "bytes").sum()) + _SEGMENT_BYTES * segments.rows


def joined(pieces: Sequence[Contents]) -> Contents:
    moved, parts = [], list[Block]()
    for piece in pieces:
        part = numbers_in(piece.segments, "part")
        moved.append(piece.with_segments(part=np.where(part == NO_PART, part, part + len(parts))))
        parts += piece.parts
    names = dict.fromkeys(name for piece in moved for name in piece.tables)
    tables = {n: Block.join([p.tables[n] for p in moved if n in p.tables]) for n in names}
    return Contents(pieces[0].start, pieces[-1].stop, tables, parts)


def write_chunk(
    listing: Listing, contents: Contents, level: int, as_text: AsText, *, synced: bool
) -> Chunk:
    """`contents` must be packed. The chunk counts once its segments are there, so they come last."""
    chunk = Chunk(contents.start, contents.stop, level, new_token())
    files = {
        steps_table(part): encoded(block, as_text, keys=_keys(contents, part), whole=False)
        for part, block in enumerate(contents.parts)
    }
    for name in sorted(contents.tables, key=lambda name: name == SEGMENTS):
        files[name] = encoded(contents.tables[name], about=" ".join(contents.tables))
    sizes = listing.tables[chunk] = {}
    try:
        for name, data in files.items():
            sizes[name] = len(data)
            listing.folder.write(chunk.file(name), data, synced=synced)
    except BaseException:
        with suppress(OSError):
            listing.delete(chunk)
        listing.tables.pop(chunk, None)
        raise
    return chunk


def read_table(listing: Listing, chunk: Chunk, name: str, since: int) -> tuple[Block, list[str]]:
    """The rows from the number `since` on, and the names of the chunk's tables but for its steps."""
    table, names = decoded(listing.folder.read(chunk.file(name)))
    if since > chunk.start:
        table = table.take(np.flatnonzero(numbers_in(table, "number") >= since))
    return table, names.split()


def read_summaries(
    listing: Listing, chunk: Chunk, since: int
) -> tuple[dict[str, Block], dict[str, Exception]]:
    """The tables that an overview needs, and why any of them could not be read."""
    tables, failures = dict[str, Block](), dict[str, Exception]()
    # A listing made while the chunk was written may lack some of them.
    names = list(listing.tables[chunk])
    for name in (SEGMENTS, *_OTHER_TABLES) if chunk.stop > since else ():
        try:
            if name in names:
                tables[name], names = read_table(listing, chunk, name, since)
        except DAMAGE as error:
            failures[name] = error
    return tables, failures


def read_chunk(listing: Listing, chunk: Chunk, since: int) -> tuple[Contents, list[str]]:
    """All of it that is not damaged, and the files that are. Raises if its segments are."""
    segments, others = read_table(listing, chunk, SEGMENTS, since)
    tables, damaged, part = {SEGMENTS: segments}, [], numbers_in(segments, "part").copy()
    steps = {steps_table(number): number for number in np.unique(part[part != NO_PART]).tolist()}
    parts = [table_of(0)] * (int(part.max(initial=NO_PART)) + 1)
    for name in (*steps, *set(_OTHER_TABLES).intersection(others)):
        data = _fetched(listing, chunk, name)
        try:
            table = decoded(data)[0]
        except DAMAGE:
            damaged.append(chunk.file(name))
            part[part == steps.get(name, NO_PART)] = NO_PART
            continue
        if name in steps:
            parts[steps[name]] = table
        else:
            tables[name] = table.take(np.flatnonzero(numbers_in(table, "number") >= since))
    contents = Contents(max(chunk.start, since), chunk.stop, tables, parts)
    return contents.with_segments(part=part), damaged


def _fetched(listing: Listing, chunk: Chunk, table: str) -> bytes:
    """Empty if the file is lost. Raises if it may come back, or the chunk has been replaced."""
    try:
        return listing.folder.read(chunk.file(table))
    except FileNotFoundError:
        if listing.folder.has(chunk.file(SEGMENTS)):
            return b""
        raise


def _joinable(blocks: Sequence[Block]) -> list[list[int]]:
    """Infos come and go, and blocks that differ only in which they have are joined too."""
    groups: dict[Hashable, list[tuple[dict[Hashable, Hashable], list[int]]]] = {}
    for place, block in enumerate(blocks):
        layouts = {path: column.layout for path, column in block.columns.items()}
        alike = groups.setdefault(
            frozenset(i for i in layouts.items() if not under(i[0], INFO)), []
        )
        for known, places in alike:
            if all(known.get(path, layout) == layout for path, layout in layouts.items()):
                known.update(layouts)  # type: ignore[arg-type]
                places.append(place)
                break
        else:
            alike.append((dict(layouts), [place]))  # type: ignore[arg-type]
    return [places for alike in groups.values() for _, places in alike]


def _keys(contents: Contents, part: int) -> dict[str, pa.Array]:
    """What says whose each row of a part is, for a reader that has only that file."""
    segments = contents.segments
    mine = np.flatnonzero(numbers_in(segments, "part") == part)
    mine = mine[np.argsort(numbers_in(segments, "row")[mine])]
    rows = numbers_in(segments, "length")[mine].astype(np.int64) + 1
    owners = np.repeat(mine, rows)
    keys = {name: text_in(segments, name).take(owners) for name in ("episode_id", "agent_id")}
    t = ranges(first := numbers_in(segments, "t")[mine], rows)
    return keys | {"t": pa.array(t), "is_step": pa.array(t > np.repeat(first, rows))}
