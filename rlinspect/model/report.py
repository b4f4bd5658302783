"""Sends each different fault to a sink, once."""

from __future__ import annotations

from typing import NamedTuple

from ..tracebacks import Failure, Faults
from .events import Fault, Sink

_MAX_NOTICES = 200


class _Guard(NamedTuple):
    report: Report
    key: str
    consequence: str

    def __enter__(self) -> None:
        pass

    def __exit__(self, _: object, error: BaseException | None, __: object) -> bool:
        if isinstance(error, Exception):
            self.report.error(self.key, self.consequence, error)
        return isinstance(error, Exception)


class Report:
    def __init__(self, sink: Sink) -> None:
        self._sink = sink
        self._faults, self._noticed = Faults(), set[str]()

    def error(self, key: str, consequence: str, cause: Exception | Failure) -> None:
        text = f"{consequence} {cause if isinstance(cause, Failure) else Failure.of(cause)}"
        if self._faults.is_new(key, text):
            self._sink.take(Fault("error", key, text))

    def guarded(self, key: str, consequence: str) -> _Guard:
        """A block whose exception is reported, since nothing of ours may reach the user's run."""
        return _Guard(self, key, consequence)

    def notice(self, key: str, text: str) -> None:
        if key not in self._noticed and len(self._noticed) < _MAX_NOTICES:
            self._noticed.add(key)
            self._sink.take(Fault("notice", key, text))
