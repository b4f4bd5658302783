"""What goes wrong with files."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from ..errors import RLInspectError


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
