"""A run of `algo.train()` calls that can be paused and stepped like a program in a debugger."""

from __future__ import annotations

import numbers
import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ..errors import ArgumentError, UnsupportedError
from .progress import Progress, ProgressLines

if TYPE_CHECKING:
    from ..rllib.connection import Connection


class Run:
    """What `ins.train` returns. It pauses and stops between iterations, never inside one.

    Attributes:
        iterations: How many iterations were asked for, or None.
        results: What `algo.train()` returned for each finished iteration.
        reason: Why the run ended, or None while it lasts: "iterations", "until", the text that
            `until` returned (such as a finding's code), "stopped", "interrupted", "detached" or
            "error".
        error: The exception that ended the run, or None.
    """

    def __init__(
        self,
        connection: Connection,
        iterations: int | None,
        until: Callable[[], object] | None,
        *,
        background: bool,
    ) -> None:
        self.iterations, self.background = iterations, background
        self.results: list[dict[str, Any]] = []
        self.reason: str | None = None
        self.error: BaseException | None = None
        self._connection, self._until = connection, until
        self._changed = threading.Condition()
        # How many more iterations may start before the run pauses. None is no limit.
        self._allowed: int | None = None
        self._stop_reason: str | None = None
        self._iterating = False
        self._thread: threading.Thread | None = None
        self._seconds = 0.0
        self._lines = ProgressLines()

    @property
    def state(self) -> str:
        """One of "running", "pausing", "paused", "stopping" and "ended"."""
        with self._changed:
            if self.reason is not None:
                return "ended"
            if self._stop_reason is not None:
                return "stopping"
            if self._allowed is None:
                return "running"
            return "pausing" if self._iterating or self._allowed else "paused"

    def pause(self, *, wait: bool = True) -> None:
        """Pause after the iteration under way.

        Args:
            wait: Whether to return only once it has paused.

        Examples:
            >>> run = ins.train(background=True)
            >>> run.pause()
            >>> run.stop()
        """
        self._allow(0)
        if wait:
            self._settle()

    def step(self, *, wait: bool = True) -> None:
        """Train for one more iteration, and pause after it.

        Args:
            wait: Whether to return only once it has paused. Waiting raises what training raised.

        Examples:
            >>> run = ins.train(background=True)
            >>> run.step()
            >>> run.stop()
        """
        with self._changed:
            self._require_unfinished("step")
            self._allowed = (self._allowed or 0) + 1
        self._announce()
        if wait:
            self._settle()
            self._raise_error()

    def resume(self) -> None:
        """Carry on after a pause. A run that has ended cannot be resumed, but a new one can begin.

        Examples:
            >>> run = ins.train(background=True)
            >>> run.pause()
            >>> run.resume()
            >>> run.stop()
        """
        self._require_unfinished("resume")
        self._allow(None)

    def stop(self, *, wait: bool = True) -> None:
        """End the run after the iteration under way.

        Args:
            wait: Whether to return only once it has ended.

        Examples:
            >>> run = ins.train(background=True)
            >>> run.stop()
        """
        self._end_between_iterations("stopped")
        if wait:
            self._settle()

    def wait(self, timeout: float | None = None) -> Run:
        """Wait until the run has ended or is paused, and raise what training raised.

        Args:
            timeout: The most seconds to wait. By default there is no limit.

        Returns:
            The run itself.

        Raises:
            TimeoutError: It is still training after `timeout`.

        Examples:
            >>> ins.train(2, background=True).wait().results
        """
        if timeout is not None and not (isinstance(timeout, numbers.Real) and timeout >= 0):
            raise ArgumentError(f"timeout={timeout!r} is not a number of seconds, or None.")
        if self._is_inside and self.reason is None:
            raise UnsupportedError(
                "wait() was called from inside the run, which would wait for itself. Call it "
                "from the cell that started the run."
            )
        with self._changed:
            if not self._changed.wait_for(lambda: self.state in ("paused", "ended"), timeout):
                raise TimeoutError(f"The run is still training after {timeout} seconds.")
        self._raise_error()
        return self

    def __repr__(self) -> str:
        return str(progress_of(self))

    def _ipython_display_(self) -> None:
        self._lines.show(repr(self))

    @property
    def _is_inside(self) -> bool:
        return threading.current_thread() in (self._thread, self._connection.gap.helper)

    def _drive(self) -> None:
        """Train in the calling thread until the run ends. What goes wrong is kept in `error`."""
        self._thread, reason = threading.current_thread(), None
        try:
            while reason is None:
                with self._changed:
                    self._changed.wait_for(lambda: self._allowed != 0 or self._stop_reason)
                reason = self._stop_reason or self._take_turn()
        except KeyboardInterrupt:
            reason = "interrupted"
        except BaseException as error:  # noqa: BLE001 - wait() raises it
            self.error = error
        finally:
            with self._changed:
                self.reason, self._iterating = self.reason or reason or "error", False
                # A finished run keeps neither the inspector nor the user's closure alive.
                self._until = None
            self._announce()

    def _take_turn(self) -> str | None:
        """Run one iteration if that is still wanted. Returns a reason to end, if there is one."""
        with self._connection.gap:
            with self._changed:
                # The wait for the gap may have been long.
                if self._stop_reason or self._allowed == 0:
                    return self._stop_reason
                self._iterating = True
                if self._allowed is not None:
                    self._allowed -= 1
            if reason := self._iterate():
                return reason
            with self._changed:
                self._iterating, self.reason = False, self._stop_reason
        self._announce()
        return None

    def _iterate(self) -> str | None:
        from ..rllib.recovery import recovering

        started = time.monotonic()
        try:
            with recovering(self._connection):
                self.results.append(self._connection.algo.train())
        except Exception as error:  # noqa: BLE001 - wait() raises it
            self.error = error
            # A breakpoint still gets to point at the step that broke training.
            with self._connection.guarded():
                return self._condition() or "error"
            return "error"
        self._seconds += time.monotonic() - started
        return self._condition() or ("iterations" if len(self.results) == self.iterations else None)

    def _condition(self) -> str | None:
        verdict = self._until() if self._until else None
        if not verdict:
            return None
        return verdict if isinstance(verdict, str) else "until"

    def _allow(self, iterations: int | None) -> None:
        with self._changed:
            self._allowed = iterations
        self._announce()

    def _end_between_iterations(self, reason: str) -> None:
        with self._changed:
            self._stop_reason = self._stop_reason or reason
            # The run's thread may be waiting for the gap, which the caller may hold.
            if not self._iterating:
                self.reason = self.reason or self._stop_reason
        self._announce()

    def _settle(self) -> None:
        # From `until` or a callback, the iteration under way is the caller's own.
        if not self._is_inside:
            with self._changed:
                self._changed.wait_for(lambda: self.state not in ("pausing", "stopping"))

    def _announce(self) -> None:
        with self._connection.guarded():
            self._lines.update(lambda: progress_of(self))
            self._connection.store.changed()
        with self._changed:
            self._changed.notify_all()

    def _raise_error(self) -> None:
        if self.error is not None:
            raise self.error

    def _require_unfinished(self, call: str) -> None:
        if self.reason is not None:
            raise UnsupportedError(
                f"{call}() needs a run that has not ended, and this one has ({self.reason}). "
                "Start another with ins.train(background=True): it carries on from here."
            ) from self.error


def progress_of(run: Run) -> Progress:
    return Progress(run.state, run.reason, run.iterations, run.results, run._seconds, run.error)
