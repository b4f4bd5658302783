"""Faults and notices, each told to the user once."""

from __future__ import annotations

import threading
from collections.abc import Iterable

from ..errors import warn
from ..model.events import Fault
from ..tracebacks import Faults, readable

_MAX_EACH = 50


class Problems:
    def __init__(self) -> None:
        self._errors: dict[str, str] = {}
        self._notices: dict[str, str] = {}
        self._faults = Faults()
        self._lock = threading.Lock()

    @property
    def errors(self) -> list[str]:
        with self._lock:
            return list(self._errors.values())

    @property
    def notices(self) -> list[str]:
        with self._lock:
            return list(self._notices.values())

    def add(self, fault: Fault) -> None:
        """Many runners may send the same one."""
        if fault.kind == "notice":
            self._tell(self._notices, fault.key, fault.text)
        elif self._faults.is_new(fault.key, message := readable(fault.text)):
            self._tell(self._errors, message, message)

    def recall(self, errors: Iterable[str], notices: Iterable[str]) -> None:
        """Take in a saved recording's. They were told when they happened, so nothing warns."""
        with self._lock:
            for told, messages in ((self._errors, errors), (self._notices, notices)):
                for message in messages:
                    if len(told) <= _MAX_EACH:
                        told[message] = message

    def _tell(self, told: dict[str, str], key: str, message: str) -> None:
        with self._lock:
            if len(told) >= _MAX_EACH and key not in told:
                key = "more"
                message = f"There are more than these {_MAX_EACH}; the rest are not listed."
            if key in told:
                return
            told[key] = message
        warn(message)
