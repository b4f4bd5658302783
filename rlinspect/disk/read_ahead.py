"""Reads the next files on another thread while the caller works on the last one."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

_T = TypeVar("_T")
# Bounds the memory of what has been read and not yet taken.
_AHEAD = 4


def read_ahead(reads: Sequence[Callable[[], _T]]) -> Generator[_T, None, None]:
    """Their results in order. Closing it cancels those that have not begun."""
    # Python starts no thread once it is exiting, which is when `rlinspect run` reads its folder.
    if len(reads) <= _AHEAD or not threading.main_thread().is_alive():
        yield from (read() for read in reads)
        return
    pool = ThreadPoolExecutor(1, "rlinspect-read")
    try:
        begun = deque(pool.submit(read) for read in reads[:_AHEAD])
        for read in reads[_AHEAD:]:
            begun.append(pool.submit(read))
            yield begun.popleft().result()
        while begun:
            yield begun.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
