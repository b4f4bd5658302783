"""What goes wrong with files."""

from __future__ import annotations

from ..errors import RLInspectError


class FileError(RLInspectError, ValueError):
    """A file cannot be read or written. The message says which, where in it, and why."""


class MissingFileError(FileError, FileNotFoundError):
    """A path names no file, or none that holds data."""
