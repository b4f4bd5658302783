"""The paths that users give, checked in one place."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from pathlib import Path
from urllib.request import url2pathname

from ..errors import ArgumentError
from .errors import FileError

# pathlib turns s3://bucket into s3:/bucket. A single letter is a Windows drive.
_URL = re.compile(r"([a-z][a-z0-9+.-]+):(//|(?=/))(.*)", re.IGNORECASE | re.DOTALL)

_CHECKPOINT_FILES = ("class_and_ctor_args.pkl", "algorithm_state.pkl")
# The endings of well-known formats.
DOCUMENT_ENDINGS = frozenset(
    {".html", ".htm", ".md", ".pdf", ".ipynb", ".py", ".docx", ".yaml", ".yml", ".toml"}
    | {".png", ".jpg", ".jpeg", ".gif", ".svg", ".webp", ".bmp", ".tif", ".tiff"}
    | {".mp4", ".webm", ".avi", ".mov", ".mkv", ".mp3", ".wav"}
)
_DATA_ENDINGS = frozenset(
    {".json", ".jsonl", ".ndjson", ".csv", ".tsv", ".txt", ".xml", ".xls", ".xlsx", ".sqlite"}
    | {".parquet", ".pq", ".arrow", ".feather", ".orc", ".avro", ".msgpack", ".tfrecord", ".rrd"}
    | {".pkl", ".pickle", ".npy", ".npz", ".h5", ".hdf5", ".mat", ".pt", ".pth", ".onnx"}
    | {".zip", ".tar", ".tgz", ".gz", ".bz2", ".xz", ".zst", ".lz4", ".br", ".7z", ".rar"}
)


def local_path(given: object) -> Path:
    """A path or file:// URL as a path on this machine. It need not exist."""
    text = os.fspath(given) if isinstance(given, (str, os.PathLike)) else None
    if not isinstance(text, str) or not text:
        raise ArgumentError(f"{given!r} is not a path. Give a string or a pathlib.Path.")
    # Path.expanduser would raise for a name such as ~draft.json.
    path = Path(os.path.expanduser(_without_scheme(text)))  # noqa: PTH111
    try:
        with suppress(FileNotFoundError, NotADirectoryError):
            path.stat()
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", error)
        raise FileError(f"Cannot use the path {text[:300]!r}: {reason}. Give another.") from error
    return path


def is_checkpoint(given: object) -> bool:
    """By the names of its files alone, since opening them would run code."""
    if is_remote(given):
        return False
    return any((local_path(given) / name).exists() for name in _CHECKPOINT_FILES)


def refuse_checkpoint(given: object) -> None:
    if is_checkpoint(given):
        raise FileError(
            f"{given} is a checkpoint, which holds weights and no episodes. "
            "rlinspect.rollout(path) plays some with it."
        )


def is_remote(given: object) -> bool:
    url = _URL.fullmatch(given) if isinstance(given, str) else None
    return url is not None and url[1].lower() not in ("file", "local")


def _without_scheme(text: str) -> str:
    if not (url := _URL.fullmatch(text)):
        return text
    scheme, rest = url[1].lower(), url[3]
    if scheme == "local":
        # Ray Data's name for the driver's disk.
        return rest
    if scheme != "file":
        raise FileError(
            f"{text} is not a local path, and rlinspect reads and writes only those. Use a path on "
            "this machine, and copy the data with another tool."
        )
    rest = re.sub("^localhost/", "/", rest)
    # What follows file:// is a host, but people also put a relative path there.
    host = rest.partition("/")[0]
    if not rest or (host and not os.path.lexists(host)):
        raise FileError(f"{text} is not a local path. Write file:///folder/name, or a plain path.")
    return url2pathname(rest)


def path_to_write(given: object, what: str, own_ending: str | None = None) -> Path:
    """A local path whose ending does not promise another format than the `what` that is written."""
    path = local_path(given)
    ending = path.suffix.lower()
    if ending != own_ending and ending in DOCUMENT_ENDINGS | _DATA_ENDINGS and not path.is_dir():
        cure = f"no ending, or with {own_ending}" if own_ending else "no ending"
        raise ArgumentError(
            f"{path.name} has the ending of another format: this call makes {what}, not {ending}. "
            f"Nothing was written. Give a name with {cure}."
        )
    return path
