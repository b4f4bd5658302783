from __future__ import annotations

from typing import Any


def states_figure(snapshot: Any, x: str, y: str, *, color: str, iteration: Any) -> Any:
    raise NotImplementedError
