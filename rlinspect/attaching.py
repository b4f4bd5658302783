"""`attach`, and the checks on its options."""

from __future__ import annotations

import dataclasses
import inspect
import numbers
from collections.abc import Callable, Mapping
from typing import Any

from .errors import ArgumentError, suggestion
from .inspector import Inspector
from .interrupts import uninterrupted
from .rllib.recognise import require_algorithm
from .sizes import parse_memory
from .store.store import Store

DEFAULTS = {"memory": "1GB", "state": None, "render": False, "sample_rate": 1.0}
_ATTACHED = "_rlinspect_inspector"


class _Default:
    """Tells an option that was left out from one given its default, which matters the second time."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __repr__(self) -> str:
        return repr(DEFAULTS[self._name])


_UNSET: Mapping[str, Any] = {name: _Default(name) for name in DEFAULTS}


def attach(
    algo: Any,
    *,
    memory: int | str = _UNSET["memory"],
    state: Callable[[Any], Any] | None = _UNSET["state"],
    render: bool | int | str = _UNSET["render"],
    sample_rate: float = _UNSET["sample_rate"],
    **unknown: Any,
) -> Inspector:
    """Record all that a built RLlib Algorithm samples from now on.

    Attaching again returns the same inspector, and changes only the options that are given.

    Args:
        algo: The algorithm, trained or not. Neither it nor its config needs any change.
        memory: The most that the recording may take: bytes, or a size such as "200MB".
        state: Gets the unwrapped env after each reset and step; a copy of its result is kept.
        render: Which episodes get frames: False, "eval", True, or N for every Nth.
        sample_rate: The share of episodes to record, chosen on the runners.
    """
    given = {
        "memory": memory,
        "state": state,
        "render": render,
        "sample_rate": sample_rate,
        **unknown,
    }
    options = checked_options({k: v for k, v in given.items() if not isinstance(v, _Default)})
    require_algorithm(algo)

    # Imported here, so that importing rlinspect loads neither Ray nor torch.
    from .capture.options import Options
    from .rllib.connection import Connection

    inspector = attached_to(algo)
    if inspector is not None:
        connection = inspector._live("attach")
        if options:
            connection.set_options(dataclasses.replace(connection.options, **options))
        return inspector
    first = Options(**checked_options(DEFAULTS) | options)
    with uninterrupted():
        connection = Connection(algo, Store(first.memory), first)
        inspector = Inspector(connection.store, connection)
        setattr(algo, _ATTACHED, inspector)
        connection.on_close.append(lambda: delattr(algo, _ATTACHED))
    return inspector


def attached_to(algo: Any) -> Inspector | None:
    return vars(algo).get(_ATTACHED)


def checked_options(given: Mapping[str, Any]) -> dict[str, Any]:
    if name := next((name for name in given if name not in DEFAULTS), None):
        raise ArgumentError(
            f"attach() has no option {name!r}.{suggestion(name, DEFAULTS)} "
            f"Its options are {', '.join(DEFAULTS)}."
        )
    checks: dict[str, Callable[[Any], Any]] = {
        "memory": parse_memory,
        "state": _state,
        "render": _render,
        "sample_rate": _sample_rate,
    }
    return {name: checks[name](value) for name, value in given.items()}


def _state(state: Any) -> Any:
    try:
        if state is not None:
            inspect.signature(state).bind("env")
    except TypeError:
        raise ArgumentError(
            f"state={state!r} is not a function of one env. For example: state=lambda env: "
            "env.state."
        ) from None
    except ValueError:
        # A built-in such as `vars` has no signature to check.
        pass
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
