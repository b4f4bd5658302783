"""The training bar above the tabs."""

from __future__ import annotations

from typing import TypedDict

from ..errors import ArgumentError
from ..tracebacks import summary, traceback_text
from ..training import Run, Trainer
from ..training.run import progress_of
from .component import Part
from .payload import shorten
from .view import View

_ACTIONS = {
    "running": ["pause", "stop"],
    "pausing": ["resume", "stop"],
    "paused": ["step", "resume", "stop"],
    "stopping": [],
    "ended": ["train", "step"],
}


class ShownRun(TypedDict):
    status: str
    facts: list[str]
    # The buttons that can be pressed.
    actions: list[str]
    done: int
    goal: int | None
    # A headline and the traceback.
    error: tuple[str, str] | None


class RunView(View):
    """A click can arrive after the run that it was meant for has ended. It then does nothing."""

    name = "run"
    shown = Part[ShownRun]()
    # The run that a button last acted on, until it pauses or ends.
    _steered: Run | None = None

    def available(self) -> bool:
        return self.workspace.attachment is not None

    def refresh(self) -> None:
        run = self._trainer.run
        if run is None:
            self.shown = ShownRun(
                status="", facts=[], actions=_ACTIONS["ended"], done=0, goal=None, error=None
            )
            return
        progress = progress_of(run)
        state, status = progress.state, progress.status
        in_cell = not run.background and state != "ended"
        self.shown = {
            "status": shorten(status[0].upper() + status[1:], 120),
            "facts": progress.facts + ["interrupt the kernel to stop"] * in_cell,
            "actions": [] if in_cell else _ACTIONS[state],
            "done": len(run.results),
            "goal": run.iterations,
            "error": None if run.error is None else _error_texts(run.error),
        }

    def has_come_to_rest(self) -> bool:
        """True once, when the run that a button acted on has paused or ended."""
        run = self._steered
        if run is None or run.state not in ("paused", "ended"):
            return False
        self._steered = None
        return True

    def on_train(self, iterations: str = "") -> None:
        text = iterations.strip()
        if text and not text.isdecimal():
            raise ArgumentError(
                f"{shorten(text, 40)!r} is not a number of iterations. Give a whole number, or "
                "leave the field empty to train until you stop."
            )
        self._trainer.train(int(text) if text else None, until=None, background=True)
        self._acted()

    def on_pause(self) -> None:
        if run := self._unfinished():
            run.pause(wait=False)
        self._acted()

    def on_step(self) -> None:
        if run := self._unfinished():
            run.step(wait=False)
        else:
            self._trainer.train(1, until=None, background=True)
        self._acted()

    def on_resume(self) -> None:
        if run := self._unfinished():
            run.resume()
        self._acted()

    def on_stop(self) -> None:
        if run := self._unfinished():
            run.stop(wait=False)
        self._acted()

    def _acted(self) -> None:
        self._steered = self._trainer.run
        self.refresh()

    @property
    def _trainer(self) -> Trainer:
        return self.workspace.attached("train").trainer

    def _unfinished(self) -> Run | None:
        run = self._trainer.run
        return run if run is not None and run.reason is None else None


def _error_texts(error: BaseException) -> tuple[str, str]:
    headline = shorten(f"Training raised {summary(error)}".splitlines()[0], 300)
    return headline, traceback_text(error)[-8000:]
