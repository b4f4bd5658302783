"""Immutable columns."""

from __future__ import annotations

import math
import pickle
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, TypeGuard

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike, NDArray

from .images import as_clip, decode_clip, decode_image, encode_image
from .pickling import pickled

Array = NDArray[Any]
# Where a value sits, such as ("obs", "goal"). A position in a tuple is written (i,).
Path = tuple[Hashable, ...]
Codec = Literal["text", "image", "object"]

# Larger arrays stay whole in one table column.
MAX_SPREAD = 64
_LARGEST_EXACT_FLOAT = 2**53
_BYTES_PER_SLICE = 1_000_000
# Arrow's default allocator keeps freed blocks to itself, and the process would outgrow `memory`.
_POOL = pa.system_memory_pool()


def is_image(shape: tuple[int, ...], dtype: np.dtype[Any]) -> bool:
    if len(shape) not in (2, 3) or math.prod(shape) <= MAX_SPREAD or dtype.kind not in "buif":
        return False
    has_channels = len(shape) == 3 and min(shape[0], shape[2]) <= 4
    return has_channels or dtype == np.uint8


def encode(codec: Codec, value: Any) -> bytes:
    if codec == "text":
        return value.encode("utf-8", "backslashreplace")
    if codec == "object":
        return pickled(value)
    return encode_image(value)


def decode(codec: Codec, blob: bytes) -> Any:
    if codec == "text":
        return blob.decode()
    if codec == "object":
        try:
            return pickle.loads(blob)
        except Exception as error:  # noqa: BLE001 - a user's class may fail in any way
            return f"<a recorded object that this process cannot rebuild: {error}>"
    return decode_image(blob)


@dataclass(frozen=True, slots=True)
class Dense:
    """Numbers of one shape and type. `present` is None when no row lacks its value."""

    values: Array
    present: Array | None = None
    # The values were Python lists, and are given back as lists.
    listed: bool = False

    def __len__(self) -> int:
        return len(self.values)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape[1:]

    @property
    def layout(self) -> Hashable:
        return self.shape, self.values.dtype, self.listed

    @property
    def nbytes(self) -> int:
        return self.values.nbytes + (0 if self.present is None else self.present.nbytes)

    def bytes_before(self, rows: Array) -> Array:
        return rows * (self.nbytes // max(len(self), 1))

    def mask(self) -> Array:
        return np.ones(len(self), bool) if self.present is None else self.present

    def take(self, rows: Array) -> Dense:
        present = None if self.present is None else self.present[rows]
        return dense(self.values.take(rows, axis=0), present, self.listed)

    def tolist(self) -> list[Any]:
        """The rows as values. Those that `mask` marks as absent hold a filler."""
        return list(self.values) if self.shape and not self.listed else self.values.tolist()


@dataclass(frozen=True, slots=True)
class Blobs:
    """One byte string a row, decoded on demand. Absent rows are null."""

    codec: Codec
    blobs: pa.LargeBinaryArray

    def __len__(self) -> int:
        return len(self.blobs)

    @property
    def layout(self) -> Hashable:
        return self.codec

    @property
    def nbytes(self) -> int:
        return self.blobs.get_total_buffer_size()

    def bytes_before(self, rows: Array) -> Array:
        offsets = np.frombuffer(self.blobs.buffers()[1], np.int64)
        return offsets[rows + self.blobs.offset] + rows * offsets.itemsize

    def mask(self) -> Array:
        return self.blobs.is_valid().to_numpy(zero_copy_only=False)

    def codes(self) -> Array:
        """Equal numbers for equal rows."""
        return pc.dictionary_encode(self.blobs, "encode").indices.to_numpy()

    def take(self, rows: Array) -> Blobs:
        return Blobs(self.codec, pc.take(self.blobs, rows, memory_pool=_POOL))

    def tolist(self) -> list[Any]:
        return [None if b is None else decode(self.codec, b) for b in self.blobs.to_pylist()]


@dataclass(frozen=True, slots=True)
class Clips:
    """Images that are compressed several at a time. Each row has a clip's number, or -1 if it is
    absent, and its place in that clip.
    """

    clips: pa.LargeBinaryArray
    numbers: Array
    places: Array
    codec: ClassVar[Codec] = "image"
    layout: ClassVar[Hashable] = "clips"

    def __len__(self) -> int:
        return len(self.numbers)

    @property
    def nbytes(self) -> int:
        return self.clips.get_total_buffer_size() + self.numbers.nbytes + self.places.nbytes

    def bytes_before(self, rows: Array) -> Array:
        """A clip's bytes are shared out among its rows."""
        sizes = np.append(pc.binary_length(self.clips).to_numpy() + 8, 0)
        shares = sizes[self.numbers] / np.bincount(self.numbers + 1)[self.numbers + 1]
        own = self.numbers.itemsize + self.places.itemsize
        return np.append(0, np.cumsum(shares + own))[rows].round().astype(np.int64)

    def mask(self) -> Array:
        return self.numbers >= 0

    def take(self, rows: Array) -> Clips:
        """It holds on to no clip but those of its own rows."""
        numbers = self.numbers[rows]
        used = np.unique(numbers[numbers >= 0])
        anew = np.where(numbers < 0, -1, used.searchsorted(numbers)).astype(np.int32)
        whole = len(used) == len(self.clips)
        kept = self.clips if whole else pc.take(self.clips, used, memory_pool=_POOL)
        return Clips(kept, anew, self.places[rows])

    def tolist(self) -> list[Any]:
        found = {row: image.copy() for row, image in each_image(self)}
        return list(map(found.get, range(len(self))))


Column = Dense | Blobs | Clips
Columns = dict[Path, Column]


def is_image_column(column: Column) -> TypeGuard[Blobs | Clips]:
    return not isinstance(column, Dense) and column.codec == "image"


def each_image(column: Blobs | Clips) -> Iterator[tuple[int, Array]]:
    """The rows that have an image, each with its image, in no set order.

    They come one at a time, since an image may be thousands of times its stored size.
    """
    if isinstance(column, Blobs):
        for row, stored in enumerate(column.blobs):
            if blob := stored.as_py():
                yield row, decode_image(blob)
        return
    for clip, own in each_clip(column):
        images = decode_clip(clip)
        yield from zip(own.tolist(), (images[place] for place in column.places[own].tolist()))


def each_clip(column: Clips) -> Iterator[tuple[bytes, Array]]:
    """With the rows whose images it holds."""
    rows = np.flatnonzero(column.mask())
    rows = rows[np.argsort(column.numbers[rows], kind="stable")]
    numbers, firsts = np.unique(column.numbers[rows], return_index=True)
    for number, own in zip(numbers.tolist(), np.split(rows, firsts[1:])):
        yield column.clips[number].as_py(), own


def dense(values: Array, present: Array | None = None, listed: bool = False) -> Dense:
    """A `Dense` that holds no mask if every row is present."""
    return Dense(values, None if present is None or present.all() else present, listed)


def blobs(codec: Codec, encoded: Sequence[bytes | None]) -> Blobs:
    # Arrow's builder is slow to start, and leaves spare capacity that it does not report.
    offsets = np.cumsum([0, *(len(blob or b"") for blob in encoded)], dtype=np.int64)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(filter(None, encoded)))]
    if None in encoded:
        present = [blob is not None for blob in encoded]
        buffers[0] = pa.py_buffer(np.packbits(present, bitorder="little"))
    return Blobs(codec, pa.Array.from_buffers(pa.large_binary(), len(encoded), buffers))


def clips(encoded: Sequence[bytes], numbers: ArrayLike, places: ArrayLike) -> Clips:
    rows = np.asarray(numbers, np.int32), np.asarray(places, np.uint8)
    return Clips(blobs("image", encoded).blobs, *rows)


def from_array(values: Array, present: Array | None = None) -> Column:
    """The column for an array with one entry a row. Images are compressed."""
    if values.dtype.kind in "biufc" and not is_image(values.shape[1:], values.dtype):
        return dense(values, present)
    codec: Codec = "object"
    if values.dtype.kind in "biuf":
        codec = "image"
    elif values.dtype.kind == "U" and values.ndim == 1:
        codec = "text"
    wanted = np.ones(len(values), bool) if present is None else present
    return blobs(codec, [encode(codec, v) if w else None for v, w in zip(values, wanted)])


def labels(values: Sequence[Any], rows: Array, present: Array) -> Column:
    """values[rows] as a column of ids, absent where `present` is false."""
    if all(isinstance(value, (int, np.integer)) for value in values):
        return dense(np.array(values)[rows], present)
    encoded = [encode("text", str(value)) for value in values]
    return blobs("text", [*encoded, None]).take(np.where(present, rows, len(values)))


def common_dtype(arrays: Sequence[Array]) -> np.dtype[Any] | None:
    """The type that holds every value of `arrays` exactly, if there is one."""
    dtypes = {array.dtype for array in arrays}
    if len(dtypes) == 1:
        return dtypes.pop()
    if any(dtype.kind == "b" for dtype in dtypes):
        return None
    common = np.result_type(*dtypes)
    if common.kind in "fc":
        whole = [array for array in arrays if array.dtype.kind in "iu" and array.size]
        if any(max(int(a.max()), -int(a.min())) > _LARGEST_EXACT_FLOAT for a in whole):
            return None
    return common


def same_values(one: Array, other: Array) -> bool:
    """NaN equals itself here."""
    if one.dtype.kind == "f" and one.dtype == other.dtype and one.itemsize <= 8:
        # Comparing the bytes takes a tenth of the time.
        ours, theirs = (pa.py_buffer(np.ascontiguousarray(array)) for array in (one, other))
        return one.shape == other.shape and ours.equals(theirs)
    return np.array_equal(one, other, equal_nan=one.dtype.kind == other.dtype.kind == "f")


def repeats(column: Column, other: Column) -> bool:
    """Whether `other` has the same value in each row in which `column` has one."""
    rows = np.flatnonzero(column.mask())
    if not other.mask()[rows].all():
        return False
    column, other = column.take(rows), other.take(rows)
    if isinstance(column, Dense):
        return isinstance(other, Dense) and same_values(column.values, other.values)
    if isinstance(column, Clips):
        return (
            isinstance(other, Clips)
            and np.array_equal((column.numbers, column.places), (other.numbers, other.places))
            and column.clips.equals(other.clips)
        )
    return (
        column.layout == other.layout
        and isinstance(other, Blobs)
        and column.blobs.equals(other.blobs)
    )


def concat(pieces: Sequence[Column | int]) -> Column:
    """Join columns end to end. A number stands for that many absent rows."""
    columns = [piece for piece in pieces if not isinstance(piece, int)]
    first = columns[0]
    if len(pieces) == 1:
        return first
    if isinstance(first, Dense):
        alike = [c.values for c in columns if isinstance(c, Dense) and c.shape == first.shape]
        if (
            len(alike) == len(columns)
            and not _is_rare(first, pieces)
            and (dtype := common_dtype(alike)) is not None
        ):
            return _concat_dense(pieces, first, dtype)
    if any(isinstance(c, Clips) for c in columns) and all(map(is_image_column, columns)):
        return _concat_clips(list(map(_as_clips, pieces)))
    codec: Codec = "object"
    if isinstance(first, Blobs) and all(column.layout == first.codec for column in columns):
        codec = first.codec
    return Blobs(codec, pa.concat_arrays([_as_blobs(piece, codec) for piece in pieces], _POOL))


def _is_rare(column: Dense, pieces: Sequence[Column | int]) -> bool:
    """Whether filling the gaps between large arrays would take more than the arrays do."""
    if math.prod(column.shape) <= MAX_SPREAD:
        return False
    return sum(p if isinstance(p, int) else -len(p) for p in pieces) > 0


def _concat_dense(pieces: Sequence[Any], first: Dense, dtype: np.dtype[Any]) -> Dense:
    values = np.concatenate(
        [np.zeros((p, *first.shape), dtype) if isinstance(p, int) else p.values for p in pieces],
        dtype=dtype,
    )
    if not any(isinstance(p, int) or p.present is not None for p in pieces):
        return Dense(values, None, first.listed)
    present = [np.zeros(p, bool) if isinstance(p, int) else p.mask() for p in pieces]
    return dense(values, np.concatenate(present), first.listed)


def _concat_clips(pieces: Sequence[Clips]) -> Clips:
    firsts = np.cumsum([0, *(len(piece.clips) for piece in pieces)]).tolist()
    numbers = [np.where(p.mask(), p.numbers + first, p.numbers) for p, first in zip(pieces, firsts)]
    places = np.concatenate([piece.places for piece in pieces])
    return Clips(
        pa.concat_arrays([p.clips for p in pieces], _POOL), np.concatenate(numbers), places
    )


def _as_clips(piece: Column | int) -> Clips:
    if isinstance(piece, Clips):
        return piece
    images = _as_blobs(piece, "image").to_pylist()
    present = np.array([image is not None for image in images], bool)
    numbers = np.where(present, np.cumsum(present) - 1, -1)
    return clips(list(map(as_clip, filter(None, images))), numbers, np.zeros(len(images)))


def _as_blobs(piece: Column | int, codec: Codec) -> pa.LargeBinaryArray:
    if isinstance(piece, int):
        return pa.nulls(piece, pa.large_binary())
    if isinstance(piece, Blobs) and piece.codec == codec:
        return piece.blobs
    rows = zip(piece.tolist(), piece.mask())
    return blobs(codec, [encode(codec, value) if there else None for value, there in rows]).blobs


def ranges(starts: Array, lengths: Array) -> Array:
    """The runs start, start + 1, ... of the given lengths, end to end."""
    offsets = np.repeat(starts - (np.cumsum(lengths) - lengths), lengths)
    offsets += np.arange(len(offsets))
    return offsets


def row_slices(array: Any, nbytes: int | None = None) -> Iterator[slice]:
    """Slices that cover an array or a tensor, each small enough to make copies of."""
    step = max((nbytes or _BYTES_PER_SLICE) * len(array) // max(array.nbytes, 1), 1)
    return (slice(start, start + step) for start in range(0, len(array), step))
