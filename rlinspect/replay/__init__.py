from __future__ import annotations

from typing import Any


class Replay:
    def __init__(self, connection: Any) -> None:
        self._connection = connection

    def _require(self) -> Replay:
        raise NotImplementedError
