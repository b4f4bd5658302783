"""A run's progress in words, and the line that shows it."""

from __future__ import annotations

import math
import sys
import threading
import time
from typing import TYPE_CHECKING, Any

from ..namespace import running_shell
from ..tracebacks import summary

if TYPE_CHECKING:
    from .run import Run

_SECONDS_BETWEEN_UPDATES = 1.0
_ENDINGS = {
    "iterations": "finished",
    "until": "stopped by its condition",
    "stopped": "stopped",
    "interrupted": "interrupted",
    "detached": "stopped, as the inspector was detached",
    "error": "failed",
}


def status_text(run: Run) -> str:
    if run.reason is None:
        state = run.state
        return f"{state} after this iteration" if state in ("pausing", "stopping") else state
    return _ENDINGS.get(run.reason, f"stopped at {run.reason}")


def facts(run: Run) -> list[str]:
    done, goal = len(run.results), run.iterations
    count = f"{done:,}" if goal is None else f"{done:,} of {goal:,}"
    found = [f"{count} iteration{'' if (goal or done) == 1 else 's'}"]
    if done:
        mean = run.results[-1].get("env_runners", {}).get("episode_return_mean")
        if mean is not None and not math.isnan(mean):
            found.append(f"mean return {mean:.4g}")
        found.append(f"{run._seconds / done:.2f} s each")
    return found


def describe(run: Run) -> str:
    error = [] if run.error is None else [summary(run.error)[:200]]
    return ", ".join([status_text(run), *facts(run), *error])


class ProgressLines:
    """The places that show a run: lines that a notebook rewrites, or lines on standard error."""

    def __init__(self) -> None:
        self._handles: list[Any] = []
        self._printing = False
        self._lock = threading.RLock()
        self._last_time, self._last_state = 0.0, "running"

    def show(self, text: str, *, follow_in_terminal: bool = False) -> None:
        if hasattr(running_shell(), "kernel"):
            from IPython.display import display

            self._handles.append(display({"text/plain": text}, raw=True, display_id=True))
        elif follow_in_terminal:
            self._printing = True
        else:
            sys.stdout.write(f"{text}\n")

    def update(self, run: Run) -> None:
        with self._lock:
            state, now = run.state, time.monotonic()
            if state == self._last_state and now - self._last_time < _SECONDS_BETWEEN_UPDATES:
                return
            self._last_time, self._last_state = now, state
            for handle in self._handles:
                handle.update({"text/plain": repr(run)}, raw=True)
            if self._printing:
                sys.stderr.write(f"{run!r}\n")
            if state == "ended":
                self._handles, self._printing = [], False
