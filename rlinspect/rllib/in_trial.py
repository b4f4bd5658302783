"""Runs inside a Tune trial: a connection that records into an outbox, which the driver empties."""

from __future__ import annotations

import threading
from collections import deque
from dataclasses import dataclass, field, replace
from typing import Any

from ..store.batches import BatchLog, StoredBatch
from ..store.packet import Packet
from ..tracebacks import Faults
from .connection import Connection, Options
from .recognise import is_algorithm
from .remote.report import Message

_MARKER = "_rlinspect_trial"
_MIN_BYTES = 32_000_000


@dataclass
class Post:
    iteration: int = 0
    facts: dict[str, Any] = field(default_factory=dict)
    # In order: packets, batches, and the names of sources whose running episodes are lost.
    items: deque[Packet | StoredBatch | str] = field(default_factory=deque)
    dropped_steps: int = 0
    messages: dict[str, Message] = field(default_factory=dict)

    @property
    def nbytes(self) -> int:
        return sum(getattr(item, "nbytes", 0) for item in self.items)

    def parts(self) -> list[Post]:
        singles = (Post(self.iteration, items=deque([item])) for item in self.items)
        return [replace(self, items=deque()), *singles]


class _Outbox:
    """Takes what a `Connection` would put in a store, and holds at most `budget` bytes of it."""

    def __init__(self) -> None:
        self.budget = self.recorded_steps = self._nbytes = 0
        self.facts: dict[str, Any] = {}
        # The log stays empty, so `facts` has only the settings of the batches in this post.
        self.lock, self.batches = threading.RLock(), BatchLog()
        self.problems = self
        self._post, self._faults = Post(), Faults()

    def add(self, item: Packet | StoredBatch) -> None:
        items = self._post.items
        items.append(item)
        self._nbytes += item.nbytes
        while self._nbytes > max(self.budget, _MIN_BYTES):
            oldest = items.popleft()
            self._nbytes -= getattr(oldest, "nbytes", 0)
            self.count_dropped(getattr(oldest, "steps", 0))
            text = "A trial recorded more than `memory` in one iteration, and dropped the oldest."
            self.notice("outbox", text)

    add_batch = add

    def abandon(self, source: str) -> None:
        self._post.items.append(source)

    def count_dropped(self, steps: int) -> None:
        self._post.dropped_steps += steps

    def error(self, key: str, text: str) -> None:
        if self._faults.is_new(key, text):
            self._post.messages[text] = Message("error", key, text)

    def notice(self, key: str, text: str) -> None:
        self._post.messages.setdefault(key, Message("notice", key, text))

    def resize(self, budget: int) -> None:
        self.budget = budget

    def changed(self) -> None:
        """Nothing in the trial listens."""

    def take(self, iteration: int) -> Post:
        post, self._post, self._nbytes = self._post, Post(), 0
        post.iteration, post.facts = iteration, self.facts
        return post


def exchange(algo: Any, options: Options) -> Post | None:
    """What the trial has recorded, connecting to it if need be. None if it is no Algorithm."""
    if not is_algorithm(algo):
        return None
    if not hasattr(algo, _MARKER):
        outbox: Any = _Outbox()
        setattr(algo, _MARKER, Connection(algo, outbox, options))
    connection = getattr(algo, _MARKER)
    connection.catch_up()
    return connection.store.take(connection.iteration)


def disconnect(algo: Any) -> Post:
    """The last that the trial has recorded. Its actor may go on to run another trial."""
    connection = vars(algo).pop(_MARKER, None)
    if connection is None:
        return Post()
    connection.close()
    return connection.store.take(connection.iteration)
