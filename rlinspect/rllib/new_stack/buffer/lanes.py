"""A buffer's list of the places where a sample may start, with their priorities."""

from __future__ import annotations

from collections import deque
from collections.abc import Collection, Hashable, Mapping
from itertools import groupby, islice
from operator import itemgetter
from typing import Any

import numpy as np

from ....model.columns import Array
from ...buffers.backup import Backup
from ...buffers.trees import weigh

# (episode index, offset), with the agent in between in a module's lane, and the leaf at the end in
# a prioritized buffer.
Entry = tuple[Any, ...]
# Stands in a draw for a step that has left the buffer since.
VOID = -1


class Lane:
    """One module's part of a multi-agent buffer or, for the module None, the buffer's own part."""

    def __init__(self, buffer: Any, module: Hashable, backup: Backup, *, prioritized: bool) -> None:
        self._buffer, self.module, self.prioritized = buffer, module, prioritized
        self._backup = backup
        # Priorities by leaf. A leaf cannot tell them while it is hidden, or while alpha is 0.
        self._known = np.zeros(0)

    @property
    def entries(self) -> list[Entry]:
        return self._get("_indices")

    @property
    def drawn(self) -> list[int]:
        """The leaves of the last sample, which await their TD errors."""
        return self._get("_last_sampled_indices")

    @property
    def max_priority(self) -> float:
        return float(self._get("_max_priority"))

    @property
    def free_leaves(self) -> int:
        return len(self._get("_free_nodes"))

    def weights(self, leaves: Array) -> Array:
        """What the sum tree holds: priority ** alpha, or 0 for what is never drawn."""
        tree = self._get("_sum_segment")
        nodes = (leaves + tree.capacity).tolist()
        return np.fromiter(map(tree.value.__getitem__, nodes), float, len(nodes))

    def priorities(self, leaves: Array) -> Array:
        weights, known, alpha = self.weights(leaves), self._known[leaves], self._buffer._alpha
        if not alpha:
            return known
        told = (weights != 0) & ~np.isclose(known**alpha, weights, rtol=1e-12, atol=0)
        return np.where(told, weights ** (1 / alpha), known)

    def last_leaves(self, counts: Mapping[tuple[int, Hashable], int]) -> list[Array]:
        """For each episode index and agent, the leaves of its last so many steps."""
        single = self.module is None
        wanted = {(key[0] if single else key): count for key, count in counts.items()}
        found: dict[Any, list[int]] = {owner: [] for owner in wanted}
        missing = sum(counts.values())
        for owner, run in groupby(
            reversed(self.entries), itemgetter(0) if single else itemgetter(0, 1)
        ):
            if owner in wanted:
                leaves = list(map(itemgetter(-1), islice(run, wanted[owner] - len(found[owner]))))
                found[owner] += leaves
                missing -= len(leaves)
                if not missing:
                    break
        return [np.array(leaves[::-1], np.int32) for leaves in found.values()]

    def meet(self, leaves: Array) -> None:
        """Forget whatever was known of the leaves' earlier owners."""
        self.remember(leaves, np.where(self.weights(leaves) == 0, 0, self.max_priority))

    def remember(self, leaves: Array, priorities: Array) -> None:
        self._backup.keep(self)
        if len(self._known) < (capacity := self._get("_sum_segment").capacity):
            self._known = np.zeros(capacity)
        self._backup.keep_items(self._known, leaves.tolist())
        self._known[leaves] = priorities

    def write(self, leaves: Array, priorities: Array, hidden: Array | bool = False) -> None:
        self.remember(leaves, priorities)
        self._weigh(leaves, np.where(hidden, 0.0, priorities**self._buffer._alpha))

    def reopen(self, index: int, agent: Hashable, count: int, offsets: Array) -> None:
        """In a uniform buffer, replace an episode's `count` entries with those for `offsets`."""
        owner = (index,) if self.module is None else (index, agent)
        entries, others = self.entries, []
        self._backup.keep(entries)
        while count:
            entry = entries.pop()
            if entry[0] == index and entry[:-1] == owner:
                count -= 1
            else:
                others.append(entry)
        # RLlib's eviction needs an episode's entries to be in order.
        entries.extend((*owner, offset) for offset in offsets.tolist())
        entries.extend(reversed(others))

    def drop(self, gone: Collection[int], moved: Mapping[int, int]) -> None:
        """Take out the entries of the episodes at `gone`, and renumber those that `moved`."""
        if self.prioritized:
            freed = [entry[-1] for entry in self.entries if entry[0] in gone]
            self._weigh(np.array(freed, int), np.zeros(len(freed)))
            self._get("_free_nodes").extendleft(freed)
            void = set(freed)
            self.drawn[:] = [VOID if leaf in void else leaf for leaf in self.drawn]
        self._list(
            [
                (moved[entry[0]], *entry[1:]) if entry[0] in moved else entry
                for entry in self.entries
                if entry[0] not in gone
            ]
        )

    def refill(self, entries: list[Entry], priorities: Array) -> None:
        """Fill empty trees. Each entry's leaf is its position."""
        if self.prioritized:
            self._backup.keep(self)
            self._known, capacity = np.zeros(0), self._get("_sum_segment").capacity
            self.write(np.arange(len(entries)), priorities)
            self._set("_free_nodes", deque(range(len(entries), capacity), maxlen=capacity))
            self._set("_max_idx", max(len(entries) - 1, 0))
            self.drawn[:] = [VOID] * len(self.drawn)
        self._list(entries)

    def _list(self, entries: list[Entry]) -> None:
        self._set("_indices", entries)
        if self.prioritized:
            leaves = [entry[-1] for entry in entries]
            self._set("_tree_idx_to_sample_idx", dict(zip(leaves, range(len(leaves)))))
            if self.module is None and hasattr(self._buffer, "_sample_idx_to_tree_idx"):
                self._buffer._sample_idx_to_tree_idx = dict(enumerate(leaves))

    def _weigh(self, leaves: Array, weights: Array) -> None:
        weigh(self._get("_sum_segment"), self._get("_min_segment"), leaves, weights, self._backup)

    def _get(self, name: str) -> Any:
        if self.module is None:
            return getattr(self._buffer, name)
        return getattr(self._buffer, f"_module_to{name}")[self.module]

    def _set(self, name: str, value: Any) -> None:
        if self.module is None:
            setattr(self._buffer, name, value)
        else:
            getattr(self._buffer, f"_module_to{name}")[self.module] = value
