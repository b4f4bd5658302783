from __future__ import annotations

from typing import Any


def read(path: Any) -> Any:
    raise NotImplementedError


def load(path: Any) -> Any:
    raise NotImplementedError


def browse(episodes: Any) -> Any:
    raise NotImplementedError
