"""The notebook's variables."""

from __future__ import annotations

import sys
from typing import Any


def running_shell() -> Any:
    """The IPython shell that this code runs in, or None."""
    return sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None


def variables(namespace: dict[str, Any]) -> dict[str, Any]:
    """The user's own variables, without IPython's history of outputs."""
    return {name: value for name, value in list(namespace.items()) if not name.startswith("_")}
