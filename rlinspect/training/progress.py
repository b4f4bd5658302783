"""A run's progress in words, and the line that shows it."""

from __future__ import annotations

import math
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ..namespace import running_shell
from ..tracebacks import summary

_SECONDS_BETWEEN_UPDATES = 1.0
_ENDINGS = {
    "iterations": "finished",
    "until": "stopped by its condition",
    "stopped": "stopped",
    "interrupted": "interrupted",
    "detached": "stopped, as the inspector was detached",
    "error": "failed",
}


@dataclass(frozen=True)
class Progress:
    """A run at one moment. The fields are as `Run` has them."""

    state: str
    reason: str | None
    iterations: int | None
    results: Sequence[Mapping[str, Any]]
    seconds: float
    error: BaseException | None

    @property
    def status(self) -> str:
        if self.reason is not None:
            return _ENDINGS.get(self.reason, f"stopped at {self.reason}")
        return self.state + " after this iteration" * (self.state in ("pausing", "stopping"))

    @property
    def facts(self) -> list[str]:
        done, goal = len(self.results), self.iterations
        count = f"{done:,}" if goal is None else f"{done:,} of {goal:,}"
        found = [f"{count} iteration{'' if (goal or done) == 1 else 's'}"]
        if done:
            mean = self.results[-1].get("env_runners", {}).get("episode_return_mean")
            if mean is not None and not math.isnan(mean):
                found.append(f"mean return {mean:.6g}")
            found.append(f"{self.seconds / done:.2f} s each")
        return found

    def __str__(self) -> str:
        error = [] if self.error is None else [summary(self.error)[:200]]
        return "Run: " + ", ".join([self.status, *self.facts, *error])


class ProgressLines:
    """The places that show a run: lines that a notebook rewrites, or lines on standard error."""

    def __init__(self) -> None:
        self._handles: list[Any] = []
        self._cell: int | None = None
        self._printing = False
        self._lock = threading.RLock()
        self._last_time, self._last_state = 0.0, "running"

    def show(self, text: str, *, follow_in_terminal: bool = False) -> None:
        if hasattr(shell := running_shell(), "kernel"):
            from IPython.display import display

            # A cell that ends with `ins.train()` has the run as its result, and shows it already.
            if shell.execution_count != self._cell:
                self._cell = shell.execution_count
                self._handles.append(display({"text/plain": text}, raw=True, display_id=True))
        elif follow_in_terminal:
            self._printing = True
        else:
            sys.stdout.write(f"{text}\n")

    def update(self, progress: Callable[[], Progress]) -> None:
        with self._lock:
            current, now = progress(), time.monotonic()
            state, text = current.state, str(current)
            if state == self._last_state and now - self._last_time < _SECONDS_BETWEEN_UPDATES:
                return
            self._last_time, self._last_state = now, state
            for handle in self._handles:
                handle.update({"text/plain": text}, raw=True)
            if self._printing:
                sys.stderr.write(f"{text}\n")
            if state == "ended":
                self._handles, self._printing = [], False
