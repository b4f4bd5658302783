"""Lets an interrupt wait for the end of an iteration."""

from __future__ import annotations

import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def gentle_interrupt(stop: Callable[[], None]) -> Iterator[None]:
    """The first interrupt calls `stop` and is raised on leaving. A second is raised at once.

    Raised at once, it could land halfway through an optimizer step or a write to the buffer.
    """
    usual = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(usual):
        yield
        return
    interrupted = False

    def note(*_: object) -> None:
        nonlocal interrupted
        interrupted = True
        signal.signal(signal.SIGINT, usual)
        try:
            # A handler runs between any two bytecodes, so it must take no lock itself.
            threading.Thread(target=stop_and_say, daemon=True).start()
        except RuntimeError as error:
            raise KeyboardInterrupt from error

    def stop_and_say() -> None:
        stop()
        sys.stderr.write("Stopping after this iteration. Interrupt again to stop at once.\n")

    signal.signal(signal.SIGINT, note)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, usual)
    if interrupted:
        raise KeyboardInterrupt
