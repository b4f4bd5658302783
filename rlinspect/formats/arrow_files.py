"""The only place where Arrow or Parquet data is opened, so that no extension type's code runs.

Arrow builds a registered extension type as soon as it reads a schema that names one, and some of
Ray's unpickle. So the keys that it acts on are renamed first, to others of the same length, and
such a column arrives as its plain storage.
"""

from __future__ import annotations

import base64
import os
import struct
from collections.abc import Iterator, Sequence
from typing import IO

import pyarrow as pa
import pyarrow.parquet as pq

from ..model.columns import Array
from .errors import ContentError

PARQUET_MAGIC = b"PAR1"
_PARQUET_TAIL = struct.Struct("<I4s")
_IPC_FILE_MAGIC = b"ARROW1\0\0"
_COUNTS = struct.Struct("<4i")
_TENSOR_ALIGNMENT = 64
_SCHEMA, _HIDDEN_SCHEMA = b"ARROW:schema", b"inert:schema"
_EXTENSION, _HIDDEN_EXTENSION = b"ARROW:extension:name", b"inert:extension:name"


def read_table(data: bytes) -> pa.Table:
    """The table in an IPC stream or file. A file is a stream between a magic number and an index."""
    start = len(_IPC_FILE_MAGIC) if data.startswith(_IPC_FILE_MAGIC) else 0
    source = pa.BufferReader(data)
    source.seek(start)
    pa.ipc.read_message(source)
    schema, batches = data[start : source.tell()], memoryview(data)[source.tell() :]
    table = pa.ipc.open_stream(_inert(schema) + batches).read_all()
    table.validate(full=True)
    return table


def read_serialized_array(data: bytes) -> Array:
    """What `pyarrow.serialize` made of one array: counts, a stream that points to it, a tensor."""
    source = pa.BufferReader(data)
    try:
        counts = _COUNTS.unpack(source.read(_COUNTS.size))
        pa.ipc.read_message(source)
        (field,) = pa.ipc.read_schema(pa.py_buffer(_inert(data[_COUNTS.size : source.tell()])))
        if sum(counts) != 1 or [kind.type for kind in field.type] != [pa.int32()]:
            raise ValueError("it holds something else")
        pa.ipc.read_message(source)
        # The stream's end marker comes first.
        source.seek((source.tell() // _TENSOR_ALIGNMENT + 1) * _TENSOR_ALIGNMENT)
        return pa.ipc.read_tensor(source).to_numpy()
    except (ValueError, TypeError, EOFError, OSError, struct.error, pa.ArrowException) as error:
        raise ContentError(
            "a value that Ray packed with pyarrow.serialize is damaged, or is not one array of "
            f"numbers ({error}). Only those can be read."
        ) from error


def extension_of(field: pa.Field) -> tuple[bytes, bytes]:
    """The name and metadata of the extension type that a field was written with, or both empty."""
    about = field.metadata or {}
    return about.get(_HIDDEN_EXTENSION, b""), about.get(b"ARROW:extension:metadata", b"")


def _inert(schema: bytes) -> bytes:
    # With its length in front, the key is not mistaken for part of a column's name.
    length = struct.pack("<I", len(_EXTENSION))
    return schema.replace(length + _EXTENSION, length + _HIDDEN_EXTENSION)


class Parquet:
    """An open Parquet file. `schema` has the fields as they were written, for `extension_of`."""

    def __init__(self, file: IO[bytes]) -> None:
        self.footer = footer_of(file)
        footer = self.footer.replace(_SCHEMA, _HIDDEN_SCHEMA)
        self.metadata = _reader(pa.BufferReader(PARQUET_MAGIC + footer)).metadata
        self._reader = _reader(file, self.metadata)
        self.schema = self._reader.schema_arrow
        if described := (self.metadata.metadata or {}).get(_HIDDEN_SCHEMA):
            try:
                self.schema = pa.ipc.read_schema(pa.py_buffer(_inert(base64.b64decode(described))))
            except ValueError as error:
                raise ContentError("its schema is damaged.") from error

    def batches(self, rows: int) -> Iterator[pa.RecordBatch]:
        return self._reader.iter_batches(rows, range(self.metadata.num_row_groups))

    def table(self, group: int, fields: Sequence[int]) -> pa.Table:
        """Some fields of a row group, with their metadata. Each must have one leaf."""
        read = self._reader.read_row_group(group, fields, use_threads=False)
        read.validate(full=True)
        written = [self.schema.field(i).with_type(c.type) for i, c in zip(fields, read.columns)]
        return pa.Table.from_arrays(read.columns, schema=pa.schema(written))


def _reader(source: object, metadata: pq.FileMetaData | None = None) -> pq.ParquetReader:
    # ParquetFile and read_metadata would build extension types for Parquet's own logical types.
    reader = pq.ParquetReader()
    reader.open(source, metadata=metadata, page_checksum_verification=True)
    return reader


def footer_of(file: IO[bytes]) -> bytes:
    end = file.seek(0, os.SEEK_END) - _PARQUET_TAIL.size
    file.seek(max(end, 0))
    length, magic = _PARQUET_TAIL.unpack(file.read().rjust(_PARQUET_TAIL.size))
    if magic != PARQUET_MAGIC or length > end:
        raise ContentError("it is cut short or is not Parquet: it does not end as Parquet does.")
    file.seek(end - length)
    return file.read()
