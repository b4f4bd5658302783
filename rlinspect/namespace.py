"""The notebook's variables."""

from __future__ import annotations

import keyword
import sys
from typing import Any

from .errors import ArgumentError


def running_shell() -> Any:
    """The IPython shell that this code runs in, or None."""
    return sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None


def variables(namespace: dict[str, Any]) -> dict[str, Any]:
    """The user's own variables, without IPython's history of outputs."""
    return {name: value for name, value in list(namespace.items()) if not name.startswith("_")}


def require_variable_name(name: str) -> None:
    if not name.isidentifier() or keyword.iskeyword(name):
        raise ArgumentError(f"{name!r} cannot be the name of a variable. Use one such as df.")
