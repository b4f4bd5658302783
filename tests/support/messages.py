"""Declares the dashboard's messages for its JavaScript, from their types in Python.

`python -m tests.support.messages` writes the file, and a test holds it up to date.
"""

import inspect
import json
import types
import typing

from rlinspect.widgets.component import Component, children_of, parts_of, requests_of
from rlinspect.widgets.dashboard import VIEWS, Request, Shell
from tests.support.local_ray import ROOT

FILE = ROOT / "rlinspect/widgets/static/messages.d.ts"
_HEAD = "// `make messages` writes this file from the types in the views' Python files.\n"
_SIMPLE = {
    str: "string",
    int: "number",
    float: "number",
    bool: "boolean",
    types.NoneType: "null",
    typing.Any: "any",
}
# The browser has a Request of its own.
_RENAMED = {Request: "DashboardRequest"}


def declarations():
    interfaces = {}
    for root in (Request, Shell, *VIEWS):
        _spelled(root, interfaces)
    return "\n".join([_HEAD, *(f"interface {name} {body}\n" for name, body in interfaces.items())])


def _spelled(hint, interfaces):
    """The type in TypeScript. The interfaces that it names are added to `interfaces`."""
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin is None and hint in _SIMPLE:
        return _SIMPLE[hint]
    if origin is None:
        name = _RENAMED.get(hint, hint.__name__)
        interfaces[name] = (_component if issubclass(hint, Component) else _record)(
            hint, interfaces
        )
        return name
    if origin is typing.Literal:
        return " | ".join(map(json.dumps, arguments))
    inner = [_spelled(argument, interfaces) for argument in arguments]
    if origin in (types.UnionType, typing.Union):
        return " | ".join(dict.fromkeys(inner))
    return {list: "Array<{}>", tuple: "[{}]", dict: "Record<{}>"}[origin].format(", ".join(inner))


def _record(kind, interfaces):
    hints = typing.get_type_hints(kind)
    return _block(_fields(hints, kind.__optional_keys__, interfaces))


def _component(kind, interfaces):
    requests = []
    for action, method in requests_of(kind).items():
        parameters = list(inspect.signature(method).parameters.values())[1:]
        hints = {p.name: typing.get_type_hints(method)[p.name] for p in parameters}
        optional = [p.name for p in parameters if p.default is not p.empty]
        fields = "; ".join(_fields(hints, optional, interfaces))
        requests.append(
            f"{action}: {{ {fields} }}" if fields else f"{action}: Record<string, never>"
        )
    groups = {
        "parts": _fields(parts_of(kind), (), interfaces),
        "requests": requests,
        "children": _fields(children_of(kind), (), interfaces),
    }
    return _block([f"{name}: {_block(lines)}" for name, lines in groups.items()])


def _fields(hints, optional, interfaces):
    return [
        f"{name}{'?' * (name in optional)}: {_spelled(hint, interfaces)}"
        for name, hint in hints.items()
    ]


def _block(lines):
    body = "".join(f"\n{line};" for line in lines).replace("\n", "\n  ")
    return f"{{{body}\n}}" if lines else "{}"


if __name__ == "__main__":
    FILE.write_text(declarations(), "utf-8")
