"""Exceptions as text that a person can read."""

from __future__ import annotations

import linecache
import re
import traceback
from collections import defaultdict
from dataclasses import dataclass

_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_FRAME_WITHOUT_SOURCE = re.compile(r'^  File "(.+)", line (\d+), in .+$(?!\n    )', re.MULTILINE)
_RAISED = re.compile(r"^(?:\w+\.)*(\w*(?:Error|Exception)\b(?:\(\w+\))?: .+)$", re.MULTILINE)
_NUMBER = re.compile(r"\b(?:0x)?[0-9a-f]{8,}\b|-?\d+")
_MAX_VARIANTS = 10


def traceback_text(error: BaseException) -> str:
    """The whole traceback, with the exception's causes."""
    return readable("".join(traceback.format_exception(error)).rstrip())


def readable(text: str) -> str:
    """Without Ray's colour codes, and with the source lines that only this process has.

    A worker gets a notebook's functions without their source.
    """

    def with_source(frame: re.Match[str]) -> str:
        source = linecache.getline(frame[1], int(frame[2])).strip()
        return f"{frame[0]}\n    {source}" if source else frame[0]

    return _FRAME_WITHOUT_SOURCE.sub(with_source, _COLOUR.sub("", text))


def summary(error: BaseException) -> str:
    """The exception's type and message, or its cause's if it only passes one on."""
    # RLlib wraps an env's exception in one that says nothing.
    while not str(error) and error.__cause__ is not None:
        error = error.__cause__
    message = readable(str(error))
    # Ray's message is the worker's traceback, in which causes come first.
    if '\n  File "' in message and (raised := _RAISED.search(message)):
        return raised[1]
    return f"{type(error).__name__}: {message}"


def failure_text(error: BaseException | None) -> str:
    """What a job that ended on `error` tells of it, which is nothing if it ended well."""
    if isinstance(error, SystemExit):
        return f"It exited with {error.code!r}." if error.code else ""
    if not isinstance(error, (Exception, KeyboardInterrupt)):
        return ""
    return f"{summary(error)}\n\n{traceback_text(error)}"


@dataclass(frozen=True)
class Failure:
    """An exception as data: raised inside a worker, it would take the worker out of service."""

    summary: str
    traceback: str
    # The nearest built-in class, since the exception's own may not exist on the driver.
    kind: type[Exception] = Exception

    @staticmethod
    def of(error: Exception) -> Failure:
        kind = next(c for c in type(error).__mro__ if c.__module__ == "builtins")
        return Failure(summary(error), traceback_text(error), kind)

    def __str__(self) -> str:
        return f"{self.summary}\n\n{readable(self.traceback)}"


class Faults:
    """Tells a new fault from one that comes again, perhaps with other numbers in its message."""

    def __init__(self) -> None:
        self._seen: dict[str, set[str]] = defaultdict(set)

    def is_new(self, key: str, message: str) -> bool:
        """One `key` has only so many, so that a noisy one leaves room for the others."""
        seen, fault = self._seen[key], _NUMBER.sub("#", message)
        if fault in seen or len(seen) >= _MAX_VARIANTS:
            return False
        seen.add(fault)
        return True
