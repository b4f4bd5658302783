"""A fork has none of its parent's threads, so a lock that one of them held stays taken for ever."""

from __future__ import annotations

import os
from collections.abc import Callable


def in_each_fork(action: Callable[[], None]) -> None:
    # Windows cannot fork.
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=action)
