"""Puts a table into one of the notebook's variables, without overwriting the user's own."""

from __future__ import annotations

import itertools
import keyword
import weakref
from typing import Any

import pandas as pd

from .errors import ArgumentError

# The table last exported to each name.
_exported: weakref.WeakValueDictionary[str, pd.DataFrame] = weakref.WeakValueDictionary()


def require_variable_name(name: str) -> None:
    if not name.isidentifier() or keyword.iskeyword(name):
        raise ArgumentError(f"{name!r} cannot be the name of a variable. Use one such as df.")


def free_name(namespace: dict[str, Any], stem: str) -> str:
    """The first of `stem`, `stem2`, `stem3`... that holds nothing at all."""
    names = itertools.chain([stem], (f"{stem}{number}" for number in itertools.count(2)))
    return next(name for name in names if name not in namespace)


def holds_export(namespace: dict[str, Any], name: str) -> bool:
    """Whether `name` still holds the table last exported to it."""
    return name in _exported and namespace.get(name) is _exported.get(name)


def export_table(
    namespace: dict[str, Any], name: str, table: pd.DataFrame, *, chosen: bool = False
) -> None:
    """Assign `table` to a name that is free, or still holds the table last exported to it.

    A name that the user has `chosen`, rather than accepted, may hold any DataFrame.
    """
    require_variable_name(name)
    held = namespace.get(name)
    replaceable = isinstance(held, pd.DataFrame) and (chosen or holds_export(namespace, name))
    if held is not None and not replaceable:
        raise ArgumentError(
            f"{name} already holds a {type(held).__name__}, which exporting would overwrite. "
            f"Choose another name, such as {free_name(namespace, name)}, or run: del {name}"
        )
    namespace[name] = _exported[name] = table
