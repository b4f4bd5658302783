"""The envs that `record` has wrapped for one inspector. It fetches their steps and counts iterations."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from ..errors import warn
from ..forks import in_each_fork
from ..interrupts import uninterrupted
from ..model.events import IterationEnded, Sink
from ..model.report import Report
from .copies import turn_videos_off
from .options import Options
from .recorder import Recorder

# An env has no iterations, and the learning curve and the plots need some.
CALLS_PER_ITERATION = 1000


class EnvGroup:
    def __init__(
        self,
        sink: Sink,
        options: Options,
        lock: AbstractContextManager[Any],
        on_activity: Callable[[], None],
    ) -> None:
        """`lock` is the sink's own, so that it always comes before a recorder's.

        `on_activity` hears of each reset and step, and may then ask for them with `catch_up`.
        """
        self.options = options
        # The iteration of the latest step.
        self.iteration, self.closed = 1, False
        self._sink, self._lock, self._on_activity = sink, lock, on_activity
        self._calls = self._envs = 0
        # Hears True once every env has been closed, and False when one is used after that.
        self.on_idle: Callable[[bool], None] = lambda _: None
        self._idle = False
        self._guard = Report(sink).guarded("idle", "The folder may lack the newest steps.")
        self._members: weakref.WeakSet[Recorder[Any]] = weakref.WeakSet()
        # Those with something to send, which must outlive their envs until they have.
        self._active: dict[Recorder[Any], None] = {}
        self._untold_fork = False
        _groups.add(self)

    def reserve(self, num_envs: int) -> int:
        """The first of that many new values of `env_index`."""
        with self._lock:
            self._envs += num_envs
            return self._envs - num_envs

    def add(self, recorder: Recorder[Any]) -> None:
        self._members.add(recorder)
        self.note(recorder, share_used=1)

    def remove(self, recorder: Recorder[Any]) -> None:
        with uninterrupted(), self._lock:
            self._members.discard(recorder)
            self._active.pop(recorder, None)
            recorder.remove().move_to(self._sink)

    def twin(self, env_index: int) -> Any:
        """Another env like the one with this index, or None."""
        twins = (member.twin(env_index) for member in list(self._members))
        turn_videos_off(twin := next((twin for twin in twins if twin is not None), None))
        return twin

    def count_call(self) -> None:
        """Call this before each step."""
        if self._calls >= CALLS_PER_ITERATION:
            with uninterrupted(), self._lock:
                self.catch_up()
                self._sink.take(IterationEnded(self.iteration))
                self.iteration, self._calls = self.iteration + 1, 0
        self._calls += 1

    def keep(self, recorder: Recorder[Any]) -> None:
        """Have the next `catch_up` fetch this recorder's news."""
        self._active[recorder] = None

    def note(self, recorder: Recorder[Any], share_used: float) -> None:
        """A recorder has news. All of them share the room that one log may take."""
        self.keep(recorder)
        if self._idle:
            # After a fault, the next call tries again.
            with self._guard:
                self.on_idle(False)
                self._idle = False
        if share_used * len(self._active) >= 1:
            self.catch_up()
        self._on_activity()

    def note_closed(self, recorder: Recorder[Any]) -> None:
        self.keep(recorder)
        if not self._idle and all(member.is_closed for member in list(self._members)):
            self._idle = True
            with self._guard:
                self.on_idle(True)

    def catch_up(self) -> None:
        with uninterrupted(), self._lock:
            for recorder in list(self._active):
                del self._active[recorder]
                recorder.drain().move_to(self._sink)

    def close_in_fork(self) -> None:
        """The writer or the dashboard may have held a lock, so the envs must take none from now on."""
        self._untold_fork, self.closed = self._untold_fork or not self.closed, True

    def tell_if_forked(self) -> None:
        if self._untold_fork:
            self._untold_fork = False
            warn(
                "This env runs in another process than the one that called record(), so its steps "
                "are not recorded. Call record() in this process, with path= to read them elsewhere."
            )

    def close(self) -> None:
        with uninterrupted(), self._lock:
            if not self.closed:
                self.closed = True
                self.catch_up()
                for recorder in list(self._members):
                    self.remove(recorder)
                self._sink.take(IterationEnded(self.iteration))


_groups: weakref.WeakSet[EnvGroup] = weakref.WeakSet()


def _close_groups() -> None:
    for group in _groups:
        group.close_in_fork()


in_each_fork(_close_groups)
