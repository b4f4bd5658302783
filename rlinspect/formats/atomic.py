"""Writing a file so that a failure leaves what was there before."""

from __future__ import annotations

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ..errors import ArgumentError
from .errors import FileError


def as_path(path: object) -> Path:
    if not isinstance(path, (str, os.PathLike)) or not os.fspath(path):
        raise ArgumentError(f"{path!r} is not a path. Give a string or a pathlib.Path.")
    return Path(path).expanduser()


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path to write to, and move it to `path` if the block succeeds.

    Missing folders are made. An `OSError` in the block becomes a `FileError`.
    """
    target = as_path(path).resolve()
    if target.is_dir():
        raise FileError(f"Cannot write {path}: it is a folder. Give the name of a file.")
    # Readers of a folder, Ray Data's too, skip names that begin with a dot.
    temporary = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        yield temporary
        with temporary.open("rb+") as written:
            os.fsync(written.fileno())
        temporary.replace(target)
    except FileError:
        raise
    except OSError as error:
        raise FileError(
            f"Cannot write {path}: {error.strerror or error}. Whatever was there is unchanged."
        ) from error
    finally:
        with suppress(OSError):
            temporary.unlink()
