"""A progress bar for work that turns out to be long."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tqdm import tqdm

# Work that is over by then shows no progress.
QUIET_SECONDS = 2.0


class Bar(tqdm):
    # By default tqdm starts a thread, and takes a lock that fixes multiprocessing's start method.
    monitor_interval, _lock = 0, threading.RLock()


@contextmanager
def progress_bar(doing: str, unit: str = "steps") -> Iterator[Callable[[int, int], None]]:
    """Yields a function of the units just done, and of those still to do."""
    with Bar(desc=doing, unit=f" {unit}", unit_scale=True, delay=QUIET_SECONDS) as bar:

        def advance(done: int, left: int) -> None:
            bar.total = bar.n + done + left
            bar.update(done)

        yield advance
