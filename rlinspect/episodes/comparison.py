from __future__ import annotations

from typing import Any


class Comparison:
    def __init__(self, one: Any, other: Any, names: tuple[str, str]) -> None:
        raise NotImplementedError
