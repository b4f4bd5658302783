"""The files that the browser needs."""

from __future__ import annotations

import functools
import gzip
import importlib.resources
from pathlib import Path

_STATIC = Path(__file__).parent / "static"


def modules() -> dict[str, str]:
    return {file.name: file.read_text("utf-8") for file in _STATIC.glob("*.js")}


def styles() -> str:
    return "\n".join(file.read_text("utf-8") for file in sorted(_STATIC.glob("*.css")))


@functools.cache
def packed_plotly() -> bytes:
    source = importlib.resources.files("plotly") / "package_data/plotly.min.js"
    return gzip.compress(source.read_bytes(), 6)
