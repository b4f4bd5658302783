"""Real interrupts at chosen points."""

import gc
import inspect
import signal
import sys
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import rlinspect

_PACKAGE = str(Path(rlinspect.__file__).parent)


@dataclass
class Interruption:
    points: int = 0
    # The place where the signal was sent, if the block got that far.
    where: str | None = None


@contextmanager
def interrupt_at(point=None):
    """Send SIGINT at the block's `point`th chance in rlinspect's code, and catch the interrupt.

    Python looks for signals when a function begins and when a built-in one returns. Without a
    `point`, the chances are only counted. An interrupt that never comes out fails the test.
    """
    seen = Interruption()

    def profile(frame, event, _):
        if event == "c_return":
            caller = frame
        # Closing a generator counts as a call, but there Python would drop the interrupt.
        elif event == "call" and not frame.f_code.co_flags & inspect.CO_GENERATOR:
            caller = frame.f_back or frame
        else:
            return
        if _PACKAGE in frame.f_code.co_filename or _PACKAGE in caller.f_code.co_filename:
            seen.points += 1
            if seen.points - 1 == point:
                sys.setprofile(None)
                seen.where = f"{frame.f_code.co_filename}:{frame.f_lineno} ({event})"
                signal.raise_signal(signal.SIGINT)

    # A shell's background job starts with SIGINT ignored.
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    # A collection calls back for earlier tests' garbage, and there too the interrupt is dropped.
    gc.disable()
    sys.setprofile(profile)
    try:
        yield seen
    except KeyboardInterrupt:
        assert seen.where, "an interrupt that the test did not send"
    else:
        assert not seen.where, f"the interrupt at {seen.where} was swallowed"
    finally:
        sys.setprofile(None)
        gc.enable()
        signal.signal(signal.SIGINT, earlier)
