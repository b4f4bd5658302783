"""The algorithm's replay buffer, with the ways to hold it still."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from ..errors import DetachedError, UnsupportedError
from ..interrupts import interruptible, uninterrupted
from .rows import Rows
from .table import ReplayTable

if TYPE_CHECKING:
    from ..rllib.buffers.contents import AnyContents
    from ..rllib.connection import Connection


class LiveBuffer:
    """Each call raises an error that gives the reason if there is no buffer that can be edited."""

    def __init__(self, connection: Connection) -> None:
        from ..rllib.buffers.opening import hook, obstacle

        self._connection = connection
        self._contents: AnyContents | None = None
        self._obstacle: str | None = "The replay buffer could not be hooked: see ins.status.errors."
        with connection.guarded():
            reason = obstacle(connection)
            self._contents = None if reason else hook(connection)
            self._obstacle = reason

    @property
    def usable(self) -> bool:
        contents, connection = self._contents, self._connection
        in_use = contents is not None and connection.buffer is contents.buffer
        return in_use and not connection.closed

    def contents(self) -> AnyContents:
        if self._contents is None:
            raise UnsupportedError(self._obstacle)
        if self._connection.closed:
            raise DetachedError(
                "This replay buffer's inspector was detached. Use rlinspect.attach(algo).replay."
            )
        if self._connection.buffer is not self._contents.buffer:
            raise UnsupportedError(
                "algo.local_replay_buffer was replaced after attach. Call ins.detach(), then "
                "rlinspect.attach(algo), to work on the new one."
            )
        return self._contents

    @contextmanager
    def looking(self) -> Iterator[AnyContents]:
        """For reading without waiting for the gap: the buffer holds still between two of its calls."""
        contents = self.contents()
        with uninterrupted(), contents.lock:
            contents.sync()
            yield contents

    @contextmanager
    def in_gap(self) -> Iterator[AnyContents]:
        with uninterrupted(), self._connection.gap, self.looking() as contents:
            self.catch_up()
            yield contents

    @contextmanager
    def changing(self) -> Iterator[AnyContents]:
        with uninterrupted():
            with self._connection.gap, self.looking() as contents:
                yield contents
                contents.version += 1
            self._connection.store.changed()

    def catch_up(self) -> None:
        with interruptible():
            self._connection.catch_up()
        self.contents().read_recording(complete=True)

    def table(self) -> ReplayTable:
        contents = self.contents()
        return ReplayTable(
            Rows.listed(contents), contents, self._connection.store, contents.units()
        )
