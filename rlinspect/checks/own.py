"""A user's plain function as a check."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from ..errors import ArgumentError
from ..store.columns import Array
from ..tables.steps import frame_of
from .evidence import Check, Marks, NewSteps, Verdict, plural
from .finding import SEVERITIES

_KEY = ["episode_id", "t"]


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
        super().__init__({})
        name = getattr(function, "__name__", "<unnamed>")
        self.code = code or ("own-check" if name.startswith("<") else name.replace("_", "-"))
        self._function, self._severity, self._marks = function, severity, Marks()
        self._advice = " ".join((inspect.getdoc(function) or "").split())

    def see_steps(self, new: NewSteps) -> None:
        steps = frame_of(new.steps)
        # A copy, since the function may sort or renumber the table that it is given.
        answer = self._function(steps.copy(deep=False))
        if answer is not None:
            self._marks.add(new.keys[_offending(answer, steps)])

    def verdicts(self) -> Iterator[Verdict]:
        if count := self._marks.count:
            seen = f"{plural(count, 'step')} failed this check, first at {{where}}."
            yield Verdict(self._severity, f"{seen} {self._advice}".strip(), self._marks)
