"""Byte counts as people write and read them."""

from __future__ import annotations

import math
import numbers
import re

from .errors import ArgumentError

MIN_MEMORY, MIN_DISK = 50_000, 200_000
_SIZE = re.compile(r"\s*(\d+\.?\d*|\.\d+)\s*(?:([kmgt])(i?))?b?\s*", re.IGNORECASE)


def parse_memory(size: object) -> int:
    return _parse("memory", size, MIN_MEMORY, "200MB")


def parse_disk(size: object) -> int:
    return _parse("disk", size, MIN_DISK, "20GB")


def parse_limit(size: object) -> int:
    """Of a page, whose scripts alone take 2 MB."""
    return _parse("limit", size, 3_000_000, "25MB")


def _parse(option: str, size: object, least: int, example: str) -> int:
    """Turn a number of bytes, or a size such as "200MB" or "1.5GiB", into bytes."""
    if isinstance(size, str) and (match := _SIZE.fullmatch(size)):
        number, prefix, binary = match.groups()
        power = "kmgt".index(prefix.lower()) + 1 if prefix else 0
        count = float(number) * (1024 if binary else 1000) ** power
    elif isinstance(size, numbers.Real) and not isinstance(size, bool) and math.isfinite(size):
        count = float(size)
    else:
        raise ArgumentError(
            f"{option}={size!r} is not a size. Give a number of bytes, or a size such as {example!r}."
        )
    if count < least:
        raise ArgumentError(
            f"{option}={size!r} is too small to hold a recording. Give at least "
            f"{format_bytes(least)}, for example {option}={example!r}."
        )
    return int(count)


def format_bytes(count: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:.3g} TB"
