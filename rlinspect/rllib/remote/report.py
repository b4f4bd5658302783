"""What went wrong inside a worker, kept until the driver asks."""

from __future__ import annotations

from typing import Literal, NamedTuple

from ...tracebacks import Faults
from .wire import Failure

_MAX_NOTICES = 200


class Message(NamedTuple):
    kind: Literal["error", "notice"]
    key: str
    text: str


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
    def __init__(self) -> None:
        self._messages: list[Message] = []
        self._faults, self._noticed = Faults(), set[str]()

    def error(self, key: str, consequence: str, cause: Exception | Failure) -> None:
        text = f"{consequence} {cause if isinstance(cause, Failure) else Failure.of(cause)}"
        if self._faults.is_new(key, text):
            self._messages.append(Message("error", key, text))

    def guarded(self, key: str, consequence: str) -> _Guard:
        """A block whose exception is reported, since nothing of ours may reach a worker."""
        return _Guard(self, key, consequence)

    def notice(self, key: str, text: str) -> None:
        if key not in self._noticed and len(self._noticed) < _MAX_NOTICES:
            self._noticed.add(key)
            self._messages.append(Message("notice", key, text))

    def take(self) -> list[Message]:
        messages, self._messages = self._messages, []
        return messages
