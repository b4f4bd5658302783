"""What a user's function or method takes, and what it calls its arguments."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

Method = Callable[..., Any]
SEED_AND_OPTIONS = "seed", "options"


def takes(function: Any, count: int, *keywords: str) -> bool:
    """Whether it can be called with so many arguments and these keywords, as far as it tells."""
    try:
        # A decorator may change what the function under it is given.
        signature = inspect.signature(function, follow_wrapped=False)
        signature.bind(*[None] * count, **dict.fromkeys(keywords))
    except TypeError:
        return False
    except ValueError:  # a compiled function may not tell
        pass
    return True


def first_keyword(method: Method, kwargs: Mapping[str, Any]) -> Any:
    """The first argument of a call that has only keywords, or None if it has none."""
    names = (each.name for each in parameters_of(method))
    return next((kwargs[name] for name in (*names, *kwargs) if name in kwargs), None)


def by_name(method: Method, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Mapping[str, Any]:
    """It leaves out those that go to the method's `*args`."""
    if not args:
        return kwargs
    names = (each.name for each in parameters_of(method) if each.kind is each.POSITIONAL_OR_KEYWORD)
    return {**dict(zip(names, args)), **kwargs}


def reset_defaults(env: Any) -> dict[str, Any]:
    """Those of `SEED_AND_OPTIONS` that the env's `reset` takes, each with its default or None."""
    own = parameters_of(env.reset)
    passes_on = any(each.kind is each.VAR_KEYWORD for each in own) and env is not env.unwrapped
    return (reset_defaults(getattr(env, "env", env.unwrapped)) if passes_on else {}) | {
        each.name: None if each.default is each.empty else each.default
        for each in own
        if each.name in SEED_AND_OPTIONS
    }


def parameters_of(method: Method) -> list[inspect.Parameter]:
    try:
        return list(inspect.signature(method).parameters.values())
    except ValueError:  # a compiled method may not tell
        return []
