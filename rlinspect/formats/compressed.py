"""What compressed files hold, and which of them only repeat a file beside them."""

from __future__ import annotations

import bz2
import gzip
import io
import lzma
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import IO, Any

import lz4.frame
import pyarrow as pa

from .errors import FileError
from .files import JSON_NAME, Notify, is_named, silently, tell_unread

DAMAGE = (OSError, EOFError, RuntimeError, zlib.error, lzma.LZMAError, zipfile.BadZipFile)
_DECOMPRESSORS: dict[str, Callable[[Any], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".lz4": lz4.frame.open,
    ".zst": lambda file: io.BufferedReader(pa.CompressedInputStream(file, "zstd")),
    ".br": lambda file: io.BufferedReader(pa.CompressedInputStream(file, "brotli")),
}
_BYTES_AT_ONCE = 2**20


def streams(
    path: Path, file: IO[bytes], notify: Notify = silently
) -> Iterator[tuple[PurePosixPath | None, IO[bytes]]]:
    """The unpacked content of an open file. For a ZIP file, that of each member, with its name."""
    if not _is_zip(path):
        yield None, _unpacked(path.suffix, file)
        return
    try:
        archive, others = zipfile.ZipFile(file), []
        for member in archive.infolist():
            name = PurePosixPath(member.filename)
            if member.is_dir() or any(p.startswith(".") and p != ".." for p in name.parts):
                continue
            if is_named(_unpacked_name(name), JSON_NAME):
                yield name, _unpacked(name.suffix, archive.open(member))
            else:
                others.append(name)
    except DAMAGE as error:
        raise FileError(f"{path} cannot be unzipped: {error}.") from error
    tell_unread(notify, path, others, "unzip it and give its own path")


def copies_among(files: Sequence[Path], notify: Notify = silently) -> dict[Path, list[Path]]:
    """For each compressed file whose whole content is in other files, those files.

    RLlib unzips x.zip beside itself, and people keep x.json beside x.json.gz.
    """
    unpacked: dict[Path, Path] = {}
    for file in sorted(files, key=lambda file: len(file.name)):
        if not _is_zip(file):
            unpacked.setdefault(_unpacked_name(file), file)
    copies = {}
    for file in files:
        if _is_zip(file) or unpacked[_unpacked_name(file)] != file:
            # Damage is reported when the file is read.
            with suppress(FileError, *DAMAGE):
                if originals := _originals(file, unpacked, notify):
                    copies[file] = originals
    return copies


def _originals(path: Path, unpacked: dict[Path, Path], notify: Notify) -> list[Path]:
    with path.open("rb") as file:
        pairs = []
        for member, stream in streams(path, file, notify):
            places = [_unpacked_name(path)]
            if member:
                name = _unpacked_name(member)
                places = [
                    path.parent / name,
                    path.with_suffix("") / name,
                    path.with_suffix(".json"),
                ]
            twin = next((unpacked[place] for place in places if place in unpacked), None)
            pairs.append((twin, twin is not None and _holds(twin, stream)))
    twins = [twin for twin, _ in pairs if twin]
    if all(same for _, same in pairs):
        return twins
    if twins:
        notify(
            f"twins:{path}",
            f"{path} differs from {twins[0]}, so both were read. If one is an edited or partial copy "
            "of the other, steps are doubled: move it away.",
        )
    return []


def _holds(path: Path, content: IO[bytes]) -> bool:
    with path.open("rb") as file:
        own = _unpacked(path.suffix, file)
        while (piece := own.read(_BYTES_AT_ONCE)) == content.read(_BYTES_AT_ONCE):
            if not piece:
                return True
    return False


def _is_zip(path: Path) -> bool:
    return path.suffix.lower() == ".zip"


def _unpacked(suffix: str, file: IO[bytes]) -> IO[bytes]:
    return _DECOMPRESSORS.get(suffix.lower(), lambda plain: plain)(file)


def _unpacked_name(name: Any) -> Any:
    return name.with_suffix("") if name.suffix.lower() in _DECOMPRESSORS else name
