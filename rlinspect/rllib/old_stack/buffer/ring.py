"""One policy's buffer. RLlib's storage seats just the rows that may be drawn, in any order."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from operator import attrgetter
from typing import Any

import numpy as np
from ray.rllib.utils.replay_buffers import PrioritizedReplayBuffer

from ...buffers.backup import Backup
from ...buffers.trees import weigh
from .rows import UNSEATED, Row


class Ring:
    def __init__(self, buffer: Any, backup: Backup) -> None:
        self.buffer, self._backup = buffer, backup
        self.prioritized = isinstance(buffer, PrioritizedReplayBuffer)
        # By slot.
        self.seated: list[Row] = []
        # Until then, RLlib's own order of overwriting is right, and nothing is written.
        self.edited = False
        # Set while rows are being taken in, so that it stays set after a fault of ours.
        self._behind = False
        # By slot, what has been drawn and awaits its TD error.
        self._drawn: dict[int, Row] = {}
        # A batch from a worker, whose columns every row must have.
        self.model: Any = None
        # All rows, seated or not, oldest first: the pinned that eviction passed over, and the rest.
        self._passed: list[Row] = []
        self._queue: deque[Row] = deque()

    def __len__(self) -> int:
        return len(self._passed) + len(self._queue)

    @property
    def can_draw(self) -> bool:
        return bool(self.buffer._storage) and not (
            self.prioritized and self.buffer._it_sum.value[1] == 0
        )

    @property
    def in_step(self) -> bool:
        return len(self.seated) == len(self.buffer._storage) and not self._behind

    @property
    def max_priority(self) -> float:
        return float(self.buffer._max_priority) if self.prioritized else 1.0

    def rows(self) -> list[Row]:
        return [*self._passed, *self._queue]

    def indexes(self) -> Iterator[Any]:
        """What any change of its rows writes to, beside the rows and the trees' values."""
        yield from (self, self.seated, self._passed, self._queue, self.buffer, self.buffer._storage)

    def trees(self) -> Iterator[Any]:
        for tree in (self.buffer._it_sum, self.buffer._it_min) if self.prioritized else ():
            yield from (tree, tree.value)

    def adopt(self, gather: Callable[[Row], None]) -> None:
        """Start from what RLlib's storage holds, and show `gather` the rows, oldest first."""
        buffer, self._behind = self.buffer, True
        self.seated = [Row(batch) for batch in buffer._storage]
        for slot, row in enumerate(self.seated):
            row.slot = slot
            if self.prioritized and buffer._alpha:
                row.priority = float(buffer._it_sum[slot]) ** (1 / buffer._alpha)
        self._passed, self._drawn = [], {}
        self._queue = deque(self.seated[buffer._next_idx :] + self.seated[: buffer._next_idx])
        self.model = self._queue[-1].batch if self._queue else None
        for row in self._queue:
            gather(row)
        self._behind = False

    def oldest_unpinned(self) -> Row | None:
        while self._queue and self._queue[0].trajectory.held.pinned:
            self._passed.append(self._queue.popleft())
        return self._queue[0] if self._queue else None

    def reconsider_pins(self) -> None:
        self.edited = True
        self._queue.extendleft(reversed(self._passed))
        self._passed.clear()

    def aim(self) -> int:
        """The slot that RLlib will write next. If the ring is full, it must have an unpinned row."""
        buffer, self._behind = self.buffer, True
        if self.edited:
            slot = self._queue[0].slot if len(self) >= buffer.capacity else UNSEATED
            buffer._next_idx = len(self.seated) if slot == UNSEATED else slot
            buffer._num_timesteps_added_wrap = buffer._next_idx
        return buffer._next_idx

    def took(self, row: Row, slot: int) -> Row | None:
        """RLlib has written the row into the slot. Returns the row that is evicted for it."""
        full = slot < len(self.seated) or len(self) >= self.buffer.capacity
        evicted = self._queue.popleft() if full else None
        if self.model is None:
            self.model = row.batch
            for earlier in self.rows():
                earlier.conform(self.model)
        self.seated[slot : slot + 1], row.slot = [row], slot
        self._queue.append(row)
        if evicted is not None:
            self._backup.keep(evicted)
            evicted.slot = UNSEATED
        self._behind = False
        return evicted

    def count_draws(self, slots: Sequence[int]) -> None:
        for slot in slots if self.in_step else ():
            row = self.seated[slot]
            row.trajectory.count(row.offset)
            if self.prioritized:
                self._drawn[slot] = row

    def follow_drawn(self, slots: Any, priorities: Any) -> tuple[Any, Any]:
        """The same, less the rows that an edit has unseated, and with the slots of those it moved."""
        if self.edited and len(slots) == len(priorities):
            now = [self._drawn[slot].slot if slot in self._drawn else slot for slot in slots]
            priorities = [own for slot, own in zip(now, priorities) if slot != UNSEATED]
            slots = [slot for slot in now if slot != UNSEATED]
        self._drawn.clear()
        return slots, priorities

    def note_priorities(self, slots: Any, priorities: Any) -> None:
        for slot, priority in zip(slots, priorities) if self.in_step else ():
            self.seated[slot].priority = float(priority)

    def extend(self, rows: Sequence[Row]) -> None:
        """Add rows that are newer than all others."""
        self._queue.extend(rows)
        for row in rows if self.model is not None else ():
            row.conform(self.model)
        self.reseat(rows)

    def drop(self, rows: Collection[Row]) -> None:
        gone = set(rows)
        self._unseat([row for row in rows if row.slot != UNSEATED])
        self._passed, self._queue = [], deque(row for row in self.rows() if row not in gone)

    def refill(self, rows: Iterable[Row], capacity: int) -> list[Row]:
        """Hold just these rows. Returns the oldest, for which there is no room."""
        _empty(self.buffer, capacity)
        by_age = sorted(rows, key=attrgetter("serial"))
        self._backup.keep(*self.seated, *by_age)
        for row in self.seated:
            row.slot = UNSEATED
        self.seated, self._passed, self._queue = [], [], deque()
        self.extend(by_age[-capacity:])
        return by_age[:-capacity]

    def set_alpha(self, alpha: float | None) -> None:
        if self.prioritized:
            self.buffer._alpha = alpha
            self.reseat(self.rows())

    def reseat(self, rows: Sequence[Row]) -> None:
        """Seat those of the rows that may be drawn, with their priorities, and unseat the others."""
        alpha = self.buffer._alpha if self.prioritized else 0
        wanted = [(row.priority != 0 or not alpha) and not row.removed for row in rows]
        self._unseat([row for row, want in zip(rows, wanted) if row.slot != UNSEATED and not want])
        staying = [row for row, want in zip(rows, wanted) if want]
        for row in staying:
            if row.slot == UNSEATED:
                self._backup.keep(row)
                row.slot = len(self.seated)
                self.seated.append(row)
                self.buffer._storage.append(row.batch)
        self._weigh(self.buffer, [row.slot for row in staying], staying)
        _estimate_bytes(self.buffer)

    def write_out(self, buffer: Any) -> None:
        """Make a buffer, this ring's own or another, hold the rows as if RLlib had added them."""
        rows = [row for row in self.rows() if not row.removed][-buffer.capacity :]
        if self.prioritized and buffer._alpha and not any(row.priority for row in rows):
            rows = []
        _empty(buffer, buffer.capacity)
        buffer._storage.extend(row.batch for row in rows)
        buffer._next_idx = buffer._num_timesteps_added_wrap = len(rows) % buffer.capacity
        buffer._eviction_started = len(rows) == buffer.capacity
        buffer._num_timesteps_added = self.buffer._num_timesteps_added
        buffer._num_timesteps_sampled = self.buffer._num_timesteps_sampled
        if self.prioritized:
            buffer._max_priority = self.buffer._max_priority
        self._weigh(buffer, range(len(rows)), rows)
        _estimate_bytes(buffer)

    def _unseat(self, rows: Sequence[Row]) -> None:
        """The rows in the last slots move into the gaps."""
        self.edited = True
        buffer, seated, count = self.buffer, self.seated, len(self.seated) - len(rows)
        self._backup.keep(*rows, *seated[count:])
        gaps = [row.slot for row in rows if row.slot < count]
        for row in rows:
            row.slot = UNSEATED
        movers = [row for row in seated[count:] if row.slot != UNSEATED]
        for slot, row in zip(gaps, movers):
            seated[slot], buffer._storage[slot], row.slot = row, row.batch, slot
        self._weigh(buffer, gaps, movers)
        if self.prioritized:
            freed = np.arange(count, len(seated))
            weigh(buffer._it_sum, buffer._it_min, freed, np.zeros(len(rows)), self._backup)
        del seated[count:], buffer._storage[count:]
        _estimate_bytes(buffer)

    def _weigh(self, buffer: Any, slots: Sequence[int], rows: Sequence[Row]) -> None:
        if self.prioritized:
            weights = np.array([row.priority for row in rows], float) ** buffer._alpha
            weigh(buffer._it_sum, buffer._it_min, np.array(slots, int), weights, self._backup)


def _empty(buffer: Any, capacity: int) -> None:
    fresh = type(buffer)(capacity)
    sized = ("capacity", "_storage", "_hit_count", "_it_sum", "_it_min")
    vars(buffer).update({name: getattr(fresh, name) for name in sized if hasattr(fresh, name)})


def _estimate_bytes(buffer: Any) -> None:
    storage = buffer._storage
    buffer._est_size_bytes = len(storage) * storage[0].size_bytes() if storage else 0
