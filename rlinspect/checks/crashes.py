"""Exceptions that the env raised."""

from __future__ import annotations

import reprlib
from collections.abc import Iterator

import numpy as np

from ..store.crashes import crash_in
from .evidence import Check, Marks, Verdict
from .run_settings import Facts
from .stepless import Stepless
from .words import plural


class EnvCrash(Check):
    code = "crash"

    def __init__(self, facts: Facts) -> None:
        super().__init__(facts)
        self._marks = Marks()

    def see_stepless(self, new: Stepless) -> None:
        if new.crashed:
            crash = crash_in(new.row)
            when = "a reset" if crash.action is None else f"the action {reprlib.repr(crash.action)}"
            first = f"The env raised {crash.error[:300]!r} on {when}"
            self._marks.add(np.concatenate([new.key, new.last_step]), first, count=1)

    def verdicts(self) -> Iterator[Verdict]:
        if (marks := self._marks).count:
            yield Verdict(
                "error",
                "The env raised an exception",
                f"{marks.first}, at {{where}}; {plural(marks.count, 'episode')} in all.",
                "That episode's crash has the traceback, and its actions lead up to it.",
                marks,
                "action",
            )
