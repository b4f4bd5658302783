"""The checks on the options that `attach`, `record` and `TuneCallback` take."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Mapping
from typing import Any

from .capture.arguments import takes
from .capture.options import Options
from .errors import ArgumentError, suggestion
from .sizes import parse_disk, parse_memory

_OF_CAPTURE = {"memory": "1GB", "state": None, "render": False, "sample_rate": 1.0}
DEFAULTS: dict[str, Any] = {**_OF_CAPTURE, "path": None, "disk": "20GB"}
# Where a recording is only written, and nobody browses what is held.
UNSEEN_MEMORY = "200MB"


class _Default:
    """Tells an option that was left out from one given its default, which matters the second time."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __repr__(self) -> str:
        return repr(DEFAULTS[self._name])


UNSET: Mapping[str, Any] = {name: _Default(name) for name in DEFAULTS}


def with_defaults(checked: Mapping[str, Any]) -> Options:
    return Options(**of_capture({**checked_options("", **DEFAULTS), **checked}))


def of_capture(checked: Mapping[str, Any]) -> dict[str, Any]:
    """Those that `Options` has."""
    return {name: value for name, value in checked.items() if name in _OF_CAPTURE}


def checked_options(call: str, /, **given: Any) -> dict[str, Any]:
    """Those that were not left out, in the form that `Options` has them."""
    if name := next((name for name in given if name not in DEFAULTS), None):
        raise ArgumentError(
            f"{call}() has no option {name!r}.{suggestion(name, DEFAULTS)} "
            f"Its options are {', '.join(DEFAULTS)}."
        )
    checks: dict[str, Callable[[Any], Any]] = {
        "memory": parse_memory,
        "state": _state,
        "render": _render,
        "sample_rate": _sample_rate,
        # Claiming the folder checks it.
        "path": lambda path: path,
        "disk": parse_disk,
    }
    return {
        name: checks[name](value)
        for name, value in given.items()
        if not isinstance(value, _Default)
    }


def _state(state: Any) -> Any:
    if state is not None and not takes(state, 1):
        raise ArgumentError(
            f"state={state!r} is not a function of one env. For example: state=lambda env: "
            "env.state."
        )
    return state


def _sample_rate(rate: Any) -> float:
    if isinstance(rate, bool) or not isinstance(rate, numbers.Real) or not 0 < float(rate) <= 1:
        raise ArgumentError(
            f"sample_rate={rate!r} is not a share of the episodes. Give a number above 0 and at "
            "most 1, such as 0.1 for a tenth."
        )
    return float(rate)


def _render(render: Any) -> Any:
    if isinstance(render, bool) or (isinstance(render, str) and render == "eval"):
        return render
    if isinstance(render, numbers.Integral) and int(render) > 0:
        return int(render)
    raise ArgumentError(
        f"render={render!r} is not understood. Give False, True, 'eval' for evaluation episodes "
        "only, or a number N of 1 or more for every Nth episode."
    )
