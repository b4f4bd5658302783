"""What went wrong inside a worker, kept until the driver asks."""

from __future__ import annotations

from typing import Literal, NamedTuple

from .wire import Failure

_MAX_KEYS = 200


class Message(NamedTuple):
    kind: Literal["error", "notice"]
    key: str
    text: str


class Report:
    def __init__(self) -> None:
        self._messages: list[Message] = []
        self._told: set[str] = set()

    def error(self, key: str, consequence: str, cause: Exception | Failure) -> None:
        if key not in self._told:
            failure = cause if isinstance(cause, Failure) else Failure.of(cause)
            self._add(Message("error", key, f"{consequence} {failure}"))

    def notice(self, key: str, text: str) -> None:
        if key not in self._told:
            self._add(Message("notice", key, text))

    def take(self) -> list[Message]:
        messages, self._messages = self._messages, []
        return messages

    def _add(self, message: Message) -> None:
        if len(self._told) < _MAX_KEYS or message.kind == "error":
            self._told.add(message.key)
            self._messages.append(message)
