"""pandas queries over tables whose column names hold dots and brackets."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from ..errors import ArgumentError, suggestion
from ..store.columns import Array

_TOKEN = re.compile(
    r"""(?P<text>"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|@\w+)"""
    r"|`(?P<quoted>[^`]*)`"
    r"|(?<![\w.])(?P<bare>[^\W\d]\w*(?:\.\w+|\[\d+\])*)"
)
_NAME_END = re.compile(r"(?=[.\[])|$")


def matches(
    query: str,
    names: Sequence[str],
    column: Callable[[str], Any],
    length: int,
    variables: Mapping[str, Any] | None = None,
) -> Array:
    """Which rows satisfy `query`. Only the columns that it names are fetched.

    Names such as `info.cost` and `obs[0]` need no backticks; `@name` reads from `variables`.
    """
    known, used = set(names), dict[str, str]()
    unknown: list[str] = []

    def rename(match: re.Match[str]) -> str:
        word = match["bare"] or match["quoted"]
        if word is None:
            return match[0]
        # The longest start of the word that is a column; a method such as .isna may follow.
        for end in reversed([found.start() for found in _NAME_END.finditer(word)]):
            if word[:end] in known:
                return used.setdefault(word[:end], f"column_{len(used)}") + word[end:]
        unknown.append(word)
        return match[0] if word.partition(".")[0] != "return" else "`" + word + "`"

    rewritten = _TOKEN.sub(rename, query)
    frame = pd.DataFrame(
        {alias: column(name) for name, alias in used.items()}, range(length), copy=False
    )
    try:
        result = frame.eval(
            rewritten, engine="python", local_dict=dict(variables or {}), global_dict={}
        )
    except pd.errors.UndefinedVariableError as error:
        raise _unknown_name(query, str(error), unknown, names) from None
    except Exception as error:  # noqa: BLE001 - pandas raises many kinds
        reason = re.sub(r"column_(\d+)", lambda found: list(used)[int(found[1])], str(error))
        raise _not_a_condition(query, f"cannot be evaluated ({reason})", names) from None
    if not isinstance(result, pd.Series) or not (pd.api.types.is_bool_dtype(result) or not length):
        raise _not_a_condition(
            query, "is not true or false for each row (to compare, use ==)", names
        )
    return np.asarray(result.fillna(False), bool)


def _listing(names: Sequence[str]) -> str:
    return f"The columns are {', '.join(names[:30])}{', …' if len(names) > 30 else '.'}"


def _unknown_name(
    query: str, reason: str, unknown: list[str], names: Sequence[str]
) -> ArgumentError:
    culprits = [w for w in unknown if re.split(r"\W", w)[0] in reason]
    if not culprits or "local variable" in reason:
        return ArgumentError(
            f"The query {query!r} cannot be evaluated: {reason}. {_listing(names)}"
        )
    return ArgumentError(
        f"The query {query!r} names {culprits[0]!r}, which is not a column."
        f"{suggestion(culprits[0], names)} Text needs quotes. {_listing(names)}"
    )


def _not_a_condition(query: str, reason: str, names: Sequence[str]) -> ArgumentError:
    return ArgumentError(
        f"The query {query!r} {reason}. Write a pandas condition, such as 'iteration > 3'. "
        f"{_listing(names)}"
    )
