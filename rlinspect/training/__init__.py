from __future__ import annotations

from typing import Any


class Run: ...


class Trainer:
    def __init__(self, connection: Any) -> None:
        self._connection = connection

    def train(self, iterations: int | None, *, until: Any, background: bool) -> Run:
        raise NotImplementedError

    def sample(self, steps: int | None) -> list[Any]:
        raise NotImplementedError

    def learn(self, episodes: Any) -> dict[str, Any]:
        raise NotImplementedError
