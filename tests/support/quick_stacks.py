"""Spares `inspect.stack()` its slow part. Each of RLlib's connectors calls it when it is built."""

import inspect
import sys
import traceback


def speed_up_stacks():
    """`inspect` would look up each frame's module and source lines, which RLlib does not use."""
    inspect.stack = _stack_without_sources


def _stack_without_sources(context=1):
    return [
        inspect.FrameInfo(frame, frame.f_code.co_filename, line, frame.f_code.co_name, None, None)
        for frame, line in traceback.walk_stack(sys._getframe(1))
    ]
