"""What goes wrong with files."""

from __future__ import annotations

import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa

from ..errors import RLInspectError

# What reading a damaged recording may raise.
DAMAGE = (
    *(ValueError, TypeError, LookupError, AttributeError, EOFError, OSError, RuntimeError),
    *(ArithmeticError, zipfile.BadZipFile, zlib.error, pa.ArrowException),
)


class FileError(RLInspectError, ValueError):
    """A file cannot be read or written. The message says which, where in it, and why."""


class MissingFileError(FileError, FileNotFoundError):
    """A path names no file, or none that holds data."""


class ContentError(ValueError):
    """What is wrong with some data. `located` adds where it is."""


@contextmanager
def located(where: str) -> Iterator[None]:
    try:
        yield
    except ContentError as error:
        raise FileError(f"{where}: {error}") from error.__cause__
