"""Blocks as Parquet files, and tables as blocks."""

from __future__ import annotations

import os
import zlib
from collections.abc import Iterable, Mapping, Sequence
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ..formats.arrow_columns import AsText, from_table, is_stored_column, to_table
from ..formats.arrow_files import Parquet, footer_of
from ..model.columns import Array, Blobs, Column, Dense, blobs, encode
from ..model.packet import Block

# One episode is read without reading much else.
_ROW_GROUP_BYTES = 1_000_000
_SEAL = b"CRC:"
_REPETITIVE = ["agent_id", "module_id", "phase", "name", "column", "series"]


def table_of(rows: int, **columns: Column | Array) -> Block:
    named = {(n,): Dense(c) if isinstance(c, np.ndarray) else c for n, c in columns.items()}
    return Block(dict(named), rows)  # type: ignore[arg-type]


def text(values: Iterable[str | None]) -> Blobs:
    return blobs("text", [None if value is None else encode("text", value) for value in values])


def numbers_in(table: Block, name: str) -> Array:
    column = table.columns[name,]
    if not isinstance(column, Dense) or column.shape:
        raise ValueError(f"its column {name} does not hold numbers")
    return column.values


def text_in(table: Block, name: str) -> pa.Array:
    column = table.columns[name,]
    if not isinstance(column, Blobs):
        raise ValueError(f"its column {name} does not hold text")
    return column.blobs.view(pa.large_string())


def fixed_width(texts: pa.Array) -> Array:
    """As numpy's bytes, with no Python object for each."""
    widths = pc.min_max(pc.binary_length(texts)).as_py()
    width = widths["max"] or 1
    padded = texts if widths["min"] == width else pc.ascii_rpad(texts, width, "\0")
    fixed = padded.cast(pa.binary(width))
    return np.frombuffer(fixed.buffers()[1], f"S{width}", len(texts), fixed.offset * width)


def encoded(
    block: Block,
    as_text: AsText = lambda *_: None,
    *,
    keys: Mapping[str, Any] | None = None,
    about: str = "",
    whole: bool = True,
) -> bytes:
    """`keys` are columns for other readers. A file that is read `whole` has one row group."""
    group_rows = max(block.rows if whole else block.rows * _ROW_GROUP_BYTES // block.nbytes, 1)
    table = to_table(block.with_resets(), as_text, group_rows)
    for place, (name, column) in enumerate((keys or {}).items()):
        table = table.add_column(place, name, column)
    sink = pa.BufferOutputStream()
    pq.write_table(
        table.replace_schema_metadata({"about": about} if about else None),
        sink,
        row_group_size=group_rows,
        compression="zstd",
        use_dictionary=[*_REPETITIVE, *(keys or ())],
        write_statistics=False,
        write_page_checksum=True,
    )
    data = sink.getvalue().to_pybytes()
    footer = footer_of(pa.BufferReader(data))
    return b"".join([data[: -len(footer)], _seal(footer), footer])


def _seal(footer: bytes) -> bytes:
    """Parquet has checksums for its pages only. Other readers never look at what precedes the footer."""
    return _SEAL + zlib.crc32(footer).to_bytes(4, "little")


def opened(file: IO[bytes]) -> Parquet:
    table_file = Parquet(file)
    file.seek(-len(table_file.footer) - len(expected := _seal(table_file.footer)), os.SEEK_END)
    if (found := file.read(len(expected))) != expected and found.startswith(_SEAL):
        raise ValueError("its footer has the wrong checksum")
    return table_file


def read_group(file: Parquet, group: int, names: Sequence[str] | None = None) -> Block:
    wanted = [
        place
        for place, field in enumerate(file.schema)
        if is_stored_column(field) and (names is None or field.name in names)
    ]
    return Block.of(from_table(file.table(group, wanted)), file.metadata.row_group(group).num_rows)


def decoded(data: bytes, names: Sequence[str] | None = None) -> tuple[Block, str]:
    """The file's block, and what it says `about` itself."""
    file = opened(pa.BufferReader(data))
    groups = [read_group(file, group, names) for group in range(file.metadata.num_row_groups)]
    return Block.join(groups), (file.metadata.metadata or {}).get(b"about", b"").decode()
