from __future__ import annotations

from typing import Any


def write_episodes(snapshot: Any, path: Any) -> None:
    raise NotImplementedError


def save_recording(store: Any, path: Any, *, title: str, iteration: int) -> None:
    raise NotImplementedError
