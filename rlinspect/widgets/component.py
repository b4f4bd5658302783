"""The messages between a piece of the dashboard and its JavaScript, and their types.

Parts go to the browser as widget state. Requests come back as calls of `on_<action>` methods.
`make messages` writes both down for the JavaScript, in `static/messages.d.ts`.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from typing import Any, Generic, TypeVar, get_args, get_type_hints

Payload = TypeVar("Payload")


class Component:
    """Its class declares a `Part` for each thing that it shows, and annotates its own components."""

    def __init__(self, widget: object, path: str) -> None:
        # Each part is the widget's trait `<path>_<part>`.
        self.widget, self.path = widget, path


class Part(Generic[Payload]):
    """Assigning to it sends the payload, unless the browser has just that already."""

    def __set_name__(self, _: type, name: str) -> None:
        self._name = name

    def __set__(self, component: Component, payload: Payload | None) -> None:
        setattr(component.widget, f"{component.path}_{self._name}", payload)


def parts_of(kind: type[Component]) -> dict[str, Any]:
    """The type of each part's payload."""
    parts = inspect.getmembers(kind, lambda member: isinstance(member, Part))
    return {name: get_args(part.__orig_class__)[0] for name, part in parts}


def requests_of(kind: type[Component]) -> dict[str, Callable[..., None]]:
    members = inspect.getmembers(kind)
    return {name.removeprefix("on_"): member for name, member in members if name.startswith("on_")}


def children_of(kind: type[Component]) -> dict[str, type[Component]]:
    hints = get_type_hints(kind).items()
    return {name: hint for name, hint in hints if Component in getattr(hint, "__mro__", ())}


def trait_names(kind: type[Component], path: str) -> Iterator[str]:
    yield from (f"{path}_{name}" for name in parts_of(kind))
    for name, child in children_of(kind).items():
        yield from trait_names(child, f"{path}_{name}")
