"""A user's plain function as a check."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from ..errors import ArgumentError
from ..model.columns import Array, Column, concat
from ..model.recording import SEVERITIES
from ..store.snapshot import Steps
from ..tables.cells import to_pandas
from ..tables.steps import GROUPS, frame_of, key_columns, named_columns, within
from .evidence import Check, Marks, Verdict
from .pieces import pieces, step_keys
from .run_settings import Facts
from .words import plural

_KEY = ["episode_id", "t"]
_TABLE_BYTES = 64_000_000


def _tables(steps: Steps) -> Iterator[tuple[Steps, pd.DataFrame]]:
    """The steps' table. A large one is cut between episodes, and each part has all its columns."""
    parts = list(pieces(steps, _TABLE_BYTES, whole=True))
    if len(parts) == 1:
        yield steps, frame_of(steps)
        return
    empty: dict[str, Column] = {}
    for part in parts:
        for name, column in named_columns(part).items():
            empty[name] = concat([empty.get(name, 0), column.take(np.arange(0))])
    names = [name for group in GROUPS for name in empty if within(name, group)]
    for part in parts:
        held = named_columns(part)
        named = {n: to_pandas(concat([empty[n], held.pop(n, len(part))])) for n in names}
        yield part, pd.DataFrame(key_columns(part) | named, copy=False)


def _offending(answer: Any, steps: pd.DataFrame) -> Array:
    """The rows that an answer names, in whatever order the function left them."""
    if isinstance(answer, pd.DataFrame):
        if not set(_KEY) <= set(answer.columns):
            return np.asarray(steps.index.isin(answer.index))
        # A merge or a reset_index gives the rows new numbers.
        return pd.MultiIndex.from_frame(steps[_KEY]).isin(pd.MultiIndex.from_frame(answer[_KEY]))
    flags = pd.Series(answer) if np.ndim(answer) == 1 else None
    if flags is None or len(flags) != len(steps) or not pd.api.types.is_bool_dtype(flags):
        raise TypeError("it must return True or False for each row, the offending rows, or None")
    return np.asarray(flags.sort_index().fillna(False), bool)


class OwnCheck(Check):
    def __init__(
        self,
        function: Callable[[pd.DataFrame], Any],
        code: str | None = None,
        severity: str = "warning",
    ) -> None:
        if not callable(function):
            raise ArgumentError(
                f"A check is a function of a step table, not {function!r}. "
                "For example: lambda steps: steps['reward'] < -100."
            )
        if severity not in SEVERITIES:
            raise ArgumentError(f"severity={severity!r} is not one of {', '.join(SEVERITIES)}.")
        super().__init__(Facts())
        name = getattr(function, "__name__", "<unnamed>")
        self.code = code or ("own-check" if name.startswith("<") else name.replace("_", "-"))
        self._function, self._severity, self._marks = function, severity, Marks()
        self._advice = " ".join((inspect.getdoc(function) or "").split())

    def __deepcopy__(self, _: Any) -> OwnCheck:
        # The user's function may be an object with state of its own, which must stay the user's.
        twin = copy.copy(self)
        twin._marks = copy.copy(self._marks)
        return twin

    def see_agent(self, steps: Steps) -> None:
        """One agent's steps that were added since the last call."""
        for part, table in _tables(steps):
            # A copy, since the function may sort or renumber the table that it is given.
            answer = self._function(table.copy(deep=False))
            if answer is not None:
                self._marks.add(step_keys(part)[_offending(answer, table)])

    def verdicts(self) -> Iterator[Verdict]:
        if count := self._marks.count:
            seen = f"{plural(count, 'step')} failed this check, first at {{where}}."
            title = f"Your check {self.code} failed"
            yield Verdict(self._severity, title, seen, self._advice, self._marks)
