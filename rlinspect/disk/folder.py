"""A folder on this machine or behind a URI, whose files appear whole or not at all."""

from __future__ import annotations

import json
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

import pyarrow as pa
from pyarrow import fs

from ..formats.atomic import replacing
from ..formats.errors import FileError
from ..formats.paths import is_remote, local_path
from ..model.values import encodable

FORMAT = 1
MARKER = "rlinspect.json"
# Their uploads are atomic, and their moves are not.
_OBJECT_STORES = ("s3", "gcs", "abfs")
_CREDENTIALS_AND_OPTIONS = re.compile(r"(?<=://)[^?]*@|\?.*")


@dataclass(frozen=True)
class Folder:
    system: fs.FileSystem = field(compare=False, repr=False)
    path: str
    # For messages. It has no credentials.
    shown: str

    @staticmethod
    def at(given: object) -> Folder:
        if not is_remote(given):
            path = local_path(given).absolute()
            return Folder(fs.LocalFileSystem(), path.as_posix(), str(path))
        shown = _CREDENTIALS_AND_OPTIONS.sub("", str(given)).rstrip("/")
        try:
            system, inside = fs.FileSystem.from_uri(given)
        except (OSError, ValueError, pa.ArrowException) as error:
            reason = str(error).replace(str(given), shown)
            raise FileError(
                f"Cannot use {shown}: {reason}. Give a path, or a URI that pyarrow.fs takes."
            ) from None
        return Folder(system, inside.rstrip("/"), shown)

    def __truediv__(self, name: str) -> Folder:
        return Folder(self.system, f"{self.path}/{name}", f"{self.shown}/{name}") if name else self

    def __str__(self) -> str:
        return self.shown

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def is_utf8(self) -> bool:
        """Arrow's file systems take no other path."""
        return encodable(self.path) == self.path

    def has(self, name: str) -> bool:
        return self.system.get_file_info(f"{self.path}/{name}").is_file

    def entries(self, *, recursive: bool = False) -> list[fs.FileInfo]:
        """Less those that are not named in UTF-8, which cannot be ours."""
        selector = fs.FileSelector(self.path, allow_not_found=True, recursive=recursive)
        return list(filter(_has_utf8_path, self.system.get_file_info(selector)))

    def open(self, name: str) -> IO[bytes]:
        return self.system.open_input_file(f"{self.path}/{name}")

    def read(self, name: str) -> bytes:
        with self.open(name) as file:
            return file.read()

    def write(self, name: str, data: bytes, *, synced: bool = False) -> None:
        """A local file is `synced` if it must survive a power cut, and not only a kill."""
        system, target = self.system, f"{self.path}/{name}"
        if system.type_name in _OBJECT_STORES:
            self._put(target, data)
        elif synced and system.type_name == "local":
            with replacing(Path(target)) as file:
                file.write(data)
        else:
            temporary = f".{uuid.uuid4().hex}.tmp"
            try:
                system.create_dir(self.path)
                self._put(f"{self.path}/{temporary}", data)
                system.move(f"{self.path}/{temporary}", target)
            except BaseException:
                with suppress(OSError):
                    self.delete(temporary)
                raise

    def _put(self, path: str, data: bytes) -> None:
        with self.system.open_output_stream(path, compression=None) as file:
            file.write(data)

    def delete(self, name: str) -> None:
        with suppress(FileNotFoundError):
            self.system.delete_file(f"{self.path}/{name}")

    def is_recording(self) -> bool:
        """Raises if it is one that this version cannot read."""
        # Saved files and datasets open under any path.
        if not self.is_utf8 and not Path(self.path, MARKER).exists():
            return False
        with reaching(self):
            if self.system.get_file_info(self.path).is_file or not self.has(MARKER):
                return False
            try:
                version = int(json.loads(self.read(MARKER))["format"])
            except (ValueError, TypeError, KeyError, OverflowError) as error:
                raise FileError(
                    f'{self}/{MARKER} is damaged ({error}). It should hold {{"format": {FORMAT}}}.'
                ) from error
        if version > FORMAT:
            raise FileError(
                f"{self} is a recording folder of format {version}, and this rlinspect knows "
                f"formats up to {FORMAT}. Upgrade rlinspect."
            )
        return True

    def mark(self) -> None:
        self.write(MARKER, json.dumps({"format": FORMAT}).encode(), synced=True)

    def claim(self) -> None:
        """Make it a recording's folder, unless it is one. Raises if it holds anything else."""
        with reaching(self):
            if self.system.get_file_info(self.path).is_file:
                raise FileError(f"{self} is a file, and path= takes a folder. Give another path.")
            # Listed first, since another job may be claiming it too, and writes the marker first.
            names = [entry.base_name for entry in self.entries()]
            if self.is_recording():
                return
            if others := [n for n in names if not n.startswith(".") and n != "lost+found"]:
                raise FileError(
                    f"{self} holds something other than a recording, such as {min(others)}. Nothing "
                    "was written. Give a new or empty folder, or one that rlinspect has written."
                )
            self.mark()


def _has_utf8_path(entry: fs.FileInfo) -> bool:
    try:
        return bool(entry.path)
    except UnicodeDecodeError:
        return False


def claimed(given: object | None) -> Folder | None:
    """The folder that `path=` names, ready to be written to."""
    if given is None:
        return None
    (folder := Folder.at(given)).claim()
    return folder


def address_of(given: object) -> str:
    """What names the same folder in another process."""
    return str(given) if is_remote(given) else str(local_path(given).absolute())


@contextmanager
def reaching(folder: Folder) -> Iterator[None]:
    if not folder.is_utf8:
        raise FileError(
            f"Cannot use {encodable(folder.shown)}: a recording folder's path must be valid UTF-8. "
            "Give another path, such as a symbolic link to it."
        )
    try:
        yield
    except FileError:
        raise
    except OSError as error:
        raise FileError(f"Cannot use {folder}: {error}. Check the path and its access.") from error
