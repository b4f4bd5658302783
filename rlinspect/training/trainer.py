"""Starts runs, one at a time, and checks the arguments of a loop of one's own."""

from __future__ import annotations

import atexit
import numbers
import threading
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any

from ..errors import ArgumentError, UnsupportedError
from .interrupts import gentle_interrupt
from .run import Run

if TYPE_CHECKING:
    from ..rllib.connection import Connection
    from ..rllib.loop import Loop


class Trainer:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._starting = threading.Lock()
        # The run under way, or the last one.
        self.run: Run | None = None
        connection.on_close.append(self._on_close)

    def train(
        self, iterations: int | None, *, until: Callable[[], object] | None, background: bool
    ) -> Run:
        iterations = _count(iterations, "iterations", "to train until the run is stopped")
        if not background and self._connection.is_inside_iteration:
            raise UnsupportedError(
                "train() was called in the middle of an iteration, which it would break. Call it "
                "from on_train_result, or outside any callback."
            )
        run = Run(self._connection, iterations, until, background=bool(background))
        with self._starting:
            if self.run is not None and self.run.reason is None:
                raise UnsupportedError(
                    f"This algorithm already has a run, which is {self.run.state}. Resume that "
                    "one, or end it with run.stop() or the dashboard's Stop button."
                )
            last, self.run = self.run, run
        self._connection.store.changed()
        if background:
            try:
                threading.Thread(target=_drive_until_exit, args=[run], daemon=True).start()
            except RuntimeError:
                # A run that nothing drives would never end, and so would bar all later ones.
                self.run = last
                raise
            return run
        with gentle_interrupt(lambda: run._end_between_iterations("interrupted")):
            with self._connection.guarded():
                run._lines.show(repr(run), follow_in_terminal=True)
            run._drive()
            if run.reason == "interrupted":
                raise KeyboardInterrupt
            return run.wait()

    def sample(self, steps: int | None, episodes: int | None) -> Any:
        if steps is not None and episodes is not None:
            raise ArgumentError("sample() takes steps or episodes, and was given both. Give one.")
        return self._loop.sample(
            _count(steps, "steps", "for as many as train() samples at once"),
            _count(episodes, "episodes", "to sample by steps"),
        )

    def learn(self, episodes: Any) -> dict[str, Any]:
        return self._loop.learn(episodes)

    @cached_property
    def _loop(self) -> Loop:
        from ..rllib.loop import Loop

        return Loop(self._connection)

    def _on_close(self) -> None:
        if self.run is not None:
            self.run._end_between_iterations("detached")


def _drive_until_exit(run: Run) -> None:
    # Python would otherwise shut Ray and torch down under the iteration's feet.
    atexit.register(run.stop)
    try:
        run._drive()
    finally:
        atexit.unregister(run.stop)


def _count(value: Any, name: str, if_left_out: str) -> int | None:
    if value is None:
        return None
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < 1:
        raise ArgumentError(
            f"{name}={value!r} is not understood. Give a whole number of 1 or more, or leave it "
            f"out {if_left_out}."
        )
    return int(value)
