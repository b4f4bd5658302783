"""pandas queries over tables whose column names hold dots and brackets."""

from __future__ import annotations

import ast
import inspect
import re
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from ..errors import ArgumentError, suggestion
from ..model.columns import Array
from .cells import SHORT_ID, short_id
from .conditions import Conditions, NoConditionError

_TOKEN = re.compile(
    r"""(?P<text>"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')"""
    r"|@(?P<variable>\w+)"
    r"|`(?P<quoted>[^`]*)`"
    r"|(?<![\w.])(?P<bare>[^\W\d]\w*(?:\.\w+|\[\d+\])*)"
    r"|[&|]"
)
_NAME_END = re.compile(r"(?=[.\[])|$")
_ALIAS = re.compile(r"alias_(\d+)")
# In a pandas query, these bind less tightly than a comparison.
_LOGIC = {"&": " and ", "|": " or "}


def matches(
    query: str,
    names: Sequence[str],
    column: Callable[[str], Any],
    length: int,
    variables: Mapping[str, Any] | None = None,
    *,
    absent: Callable[[str], Array | bool] = lambda _: False,
    table: str | None = None,
    trial_ids: Mapping[str, str] | None = None,
) -> Array:
    """Which rows satisfy `query`. Only the columns that it names are fetched.

    Names such as `info.cost` and `obs[0]` need no backticks; `@name` reads from `variables`. In a
    column of floats, NaN is a value except where it is `absent`. `table` is the rows' fingerprint.
    What the dashboard shows matches too: a short id, and a trial's name, by which `trial_ids` goes.
    """
    rewritten, aliases, unknown = _rewritten(query, names, variables or {})
    columns, gaps, given = {}, {}, {}
    for name, alias in aliases.items():
        if name.startswith("@"):
            given[alias] = (variables or {})[name[1:]]
            continue
        columns[alias] = values = column(name)
        missing = absent(name) if pd.api.types.is_float_dtype(values) else pd.isna(values)
        if np.any(missing):
            gaps[alias] = np.asarray(missing)
    frame = pd.DataFrame(columns, range(length), copy=False)
    try:
        tree = ast.parse(rewritten.strip(), "query", "eval")
        for node in _texts_beside(tree, aliases.get("episode_id")):
            node.value = _whole_id(node.value, frame[aliases["episode_id"]])
        for node in _texts_beside(tree, aliases.get("trial")):
            node.value = (trial_ids or {}).get(node.value, node.value)
        result = Conditions(frame, gaps, given, table).truth(tree.body)
    except ArgumentError:
        raise
    except NoConditionError:
        result = None
    except pd.errors.UndefinedVariableError as error:
        raise _unknown_name(query, str(error), unknown, names) from None
    except Exception as error:  # noqa: BLE001 - pandas raises many kinds
        reason = _ALIAS.sub(lambda found: list(aliases)[int(found[1])], str(error))
        raise _not_a_condition(query, f"cannot be evaluated ({reason})", names) from None
    if not np.ndim(result):
        raise _not_a_condition(
            query, "is not true or false for each row (to compare, use ==)", names
        )
    return np.asarray(result.fillna(False), bool)


def callers_variables() -> dict[str, Any]:
    """What `@name` may refer to, as in pandas: the variables of the code that called rlinspect."""
    frames = (frame for frame, _ in traceback.walk_stack(inspect.currentframe()))
    caller = next(f for f in frames if not f.f_globals.get("__name__", "").startswith("rlinspect."))
    return {**caller.f_globals, **caller.f_locals}


def _rewritten(
    query: str, names: Sequence[str], variables: Mapping[str, Any]
) -> tuple[str, dict[str, str], list[str]]:
    """The query as Python, the aliases in it of columns and `@variables`, and its other words."""
    known, aliases = set(names), dict[str, str]()
    unknown: list[str] = []

    def alias(name: str) -> str:
        return aliases.setdefault(name, f"alias_{len(aliases)}")

    def rename(match: re.Match[str]) -> str:
        if match["variable"]:
            if match["variable"] not in variables:
                reason = (
                    f"cannot be evaluated (local variable {match['variable']!r} is not defined)"
                )
                raise _not_a_condition(query, reason, names)
            return alias(match[0])
        word = match["bare"] or match["quoted"]
        if word is None:
            return _LOGIC.get(match[0], match[0])
        # The longest start of the word that is a column; a method such as .isna may follow.
        for end in reversed([found.start() for found in _NAME_END.finditer(word)]):
            if word[:end] in known:
                return alias(word[:end]) + word[end:]
        if match["quoted"] or word.partition(".")[0] == "return":
            raise _unknown_name(query, word, [word], names)
        unknown.append(word)
        return word

    return _TOKEN.sub(rename, query), aliases, unknown


def _texts_beside(tree: ast.AST, alias: str | None) -> Iterator[Any]:
    """The constants of text that a column is compared with."""
    for test in (node for node in ast.walk(tree) if isinstance(node, (ast.Compare, ast.Call))):
        nodes = list(ast.walk(test))
        if any(isinstance(node, ast.Name) and node.id == alias for node in nodes):
            yield from (
                n for n in nodes if isinstance(n, ast.Constant) and isinstance(n.value, str)
            )


def _whole_id(text: str, ids: pd.Series) -> str:
    """The one id that the dashboard shortens to this text, or else the text."""
    if len(text) != SHORT_ID:
        return text
    known = ids.dropna().drop_duplicates().astype(str)
    alike = known[known.str.startswith(text)].tolist()
    return alike[0] if len(alike) == 1 and short_id(alike[0]) == text else text


def _listing(names: Sequence[str]) -> str:
    return f"The columns are {', '.join(names[:30])}{', …' if len(names) > 30 else '.'}"


def _unknown_name(
    query: str, reason: str, unknown: list[str], names: Sequence[str]
) -> ArgumentError:
    culprits = [w for w in unknown if re.split(r"\W", w)[0] in reason]
    if not culprits:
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
