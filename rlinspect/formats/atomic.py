"""Writing a file so that a failure leaves what was there before."""

from __future__ import annotations

import os
import shutil
import stat
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from .errors import FileError


@contextmanager
def replacing(path: Path, like: Path | None = None) -> Iterator[IO[bytes]]:
    """Yield a temporary file to write to, and move it to `path` if the block succeeds.

    It gets the permissions of `like`, which by default is the file that it replaces. Missing folders
    are made. An `OSError` in the block becomes a `FileError`.
    """
    target = path.resolve()
    if target.exists() and not target.is_file():
        kind = "a folder" if target.is_dir() else "no ordinary file"
        raise FileError(f"Cannot write {path}: it is {kind}. Give the name of a file.")
    earlier = like or target
    mode = 0o600 if earlier.exists() else 0o666
    # Readers of a folder, Ray Data's too, skip names that begin with a dot.
    temporary = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with open(temporary, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            if earlier.exists():
                _copy_permissions(earlier, temporary)
            yield file
            file.flush()
            os.fsync(file.fileno())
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


def _copy_permissions(source: Path, to: Path) -> None:
    """What the user or the file system may not set stays as it is, which is private."""
    old, new = source.stat(), to.stat()
    with suppress(OSError):
        if new.st_gid != old.st_gid:
            os.chown(to, -1, old.st_gid)
        if new.st_uid != old.st_uid:
            os.chown(to, old.st_uid, -1)
    with suppress(OSError):
        if to.stat().st_gid == old.st_gid:
            # Unlike chmod, this carries an access control list too.
            shutil.copystat(source, to)
        else:
            to.chmod(stat.S_IMODE(old.st_mode) & ~stat.S_IRWXG)
