"""Keeps Ctrl-C from landing halfway through a change.

Python raises KeyboardInterrupt between any two calls, also on the way into a `finally` or an
`__exit__`, so the only safe way to finish a change is to hold the signal back.
"""

from __future__ import annotations

import signal
import threading
from collections.abc import Callable
from types import FrameType
from typing import ClassVar


class _Handler:
    """Stands in for the SIGINT handler while the outermost `uninterrupted` block lasts."""

    installed: ClassVar[_Handler | None] = None

    def __init__(self, usual: Callable[[int, FrameType | None], object]) -> None:
        self.usual, self.holding, self.pending = usual, True, False
        self.thread = threading.get_ident()

    def __call__(self, number: int, frame: FrameType | None) -> None:
        if self.holding:
            self.pending = True
        else:
            self.usual(number, frame)

    def install(self) -> None:
        signal.signal(signal.SIGINT, self)
        _Handler.installed = self

    def uninstall(self) -> None:
        _Handler.installed = None
        current = signal.signal(signal.SIGINT, self.usual)
        if current is not self:
            # The block's own code has set a handler.
            signal.signal(signal.SIGINT, current)

    def deliver(self) -> None:
        if self.pending:
            self.pending = False
            self.usual(signal.SIGINT, None)


class _Block:
    # An `__init__` would be one more call, and DQN enters a dozen blocks for each update.
    _holds: ClassVar[bool]
    _handler: _Handler | None = None
    _outermost = _was_holding = False

    def __enter__(self) -> None:
        if handler := _Handler.installed:
            if handler.thread == threading.get_ident():
                if not self._holds:
                    handler.deliver()
                self._handler, self._was_holding = handler, handler.holding
                handler.holding = self._holds
        elif (
            self._holds
            and threading.current_thread() is threading.main_thread()
            and callable(usual := signal.getsignal(signal.SIGINT))
        ):
            self._handler, self._outermost = _Handler(usual), True
            self._handler.install()

    def __exit__(self, *_: object) -> None:
        if handler := self._handler:
            if self._outermost:
                handler.uninstall()
            handler.holding = self._was_holding
            if not handler.holding:
                handler.deliver()


class _Uninterrupted(_Block):
    """A block that runs to its end. A Ctrl-C inside it is raised on leaving.

    The outermost one costs a few microseconds, and those inside it a tenth of that.
    """

    _holds = True


class _Interruptible(_Block):
    """Inside `uninterrupted`, a block that Ctrl-C may end: a wait, or code that is not ours."""

    _holds = False


uninterrupted, interruptible = _Uninterrupted, _Interruptible
