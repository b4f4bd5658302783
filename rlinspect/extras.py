"""Imports the packages that only some calls need."""

from __future__ import annotations

import importlib
from typing import Any

from .errors import UnsupportedError


def imported(module: str, extra: str, purpose: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise UnsupportedError(
            f"{purpose} needs {module}, which cannot be imported ({error}). Install it with: "
            f"pip install 'rlinspect[{extra}]'"
        ) from error
