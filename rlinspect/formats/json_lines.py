"""JSON lines, plain or compressed."""

from __future__ import annotations

import json
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from . import limits
from .compressed import DAMAGE, streams
from .errors import ContentError, located
from .records import add_batch, add_steps, add_together, is_step
from .transitions import Transitions

_STEPS_AT_ONCE = 4096
_PIECE_BYTES = 2**24


def read_json(path: Path, file: IO[bytes], into: Transitions) -> Iterator[float]:
    """Yields how many of the file's bytes are read."""
    for member, stream in streams(path, file, into.notify):
        for _ in _read_lines(f"{path} ({member})" if member else str(path), stream, into):
            yield file.tell()


def _read_lines(name: str, stream: IO[bytes], into: Transitions) -> Iterator[None]:
    steps: list[dict[str, Any]] = []
    numbers: list[int] = []

    def flush() -> None:
        add_together(steps, lambda s: add_steps(s, into), lambda i: f"{name}, line {numbers[i]}")
        steps.clear()
        numbers.clear()

    number = 0
    while True:
        number += 1
        with located(f"{name}, line {number}"):
            line = _next_line(stream)
            if not line:
                break
            if line.isspace():
                continue
            record = _parse(line)
            if is_step(record, into):
                steps.append(record)
                numbers.append(number)
                if len(steps) < _STEPS_AT_ONCE:
                    continue
                flush()
            else:
                flush()
                add_batch(record, into)
        yield
    flush()


def _next_line(stream: IO[bytes]) -> bytes:
    pieces: list[bytes] = []
    try:
        while not pieces or (pieces[-1] and not pieces[-1].endswith(b"\n")):
            pieces.append(stream.readline(_PIECE_BYTES))
            limits.require_size(sum(map(len, pieces)))
    except DAMAGE as error:
        raise ContentError(f"the file is damaged or cut short ({error}).") from error
    return b"".join(pieces)


def _parse(line: bytes) -> dict[str, Any]:
    try:
        record = json.loads(line.decode("utf-8-sig"))
    except RecursionError:
        raise limits.too_deep() from None
    except UnicodeDecodeError as error:
        raise ContentError("it is not UTF-8 text. Expected JSON lines or Parquet.") from error
    except ValueError as error:
        raise ContentError(_not_json(line.strip(), error)) from error
    if not isinstance(record, dict):
        raise ContentError(f"it holds a JSON {type(record).__name__}. Expected one batch a line.")
    return record


def _not_json(line: bytes, error: ValueError) -> str:
    if line in (b"{", b"["):
        return "the JSON is spread over several lines. RLlib's format is one batch a line."
    reason = f"{error.msg}: column {error.pos + 1}" if hasattr(error, "pos") else error  # type: ignore[attr-defined]
    if line.startswith(b"{") and line.count(b"{") > line.count(b"}"):
        return (
            f"the line is cut short ({reason}). If its writer was stopped, delete the line; "
            "if it is still writing, wait."
        )
    return f"it is not valid JSON ({reason}). Expected one batch a line."
