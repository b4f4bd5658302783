"""Growing tables with one row for each episode or segment, and no Python object for either."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from ..model.columns import Array

PHASES = ("train", "eval", "offline", "branch")
STATUSES = ("running", "terminated", "truncated", "abandoned")
RUNNING, ENDED_TERMINATED, ENDED_TRUNCATED, ABANDONED = range(4)

# `serial` counts up and is never reused, so it names an episode across evictions.
EPISODE_FIELDS = {
    "serial": "i8",
    "id": "S1",
    # The Tune trial's id, or empty.
    "trial": "S1",
    "iteration": "i4",
    # That of its latest step, which is where the learning curve counts it.
    "last_iteration": "i4",
    "phase": "i1",
    "runner": "i4",
    "env_index": "i4",
    "status": "i1",
    "from_start": "?",
    # Steps at the end were not kept.
    "cut_short": "?",
    "pinned": "?",
    "length": "i8",
    "return": "f8",
    "bytes": "i8",
    "first_packet": "i4",
    "last_packet": "i4",
}

# `episode` is a serial, or REPLACED. `agent` and `module` are codes of the store's labels.
SEGMENT_FIELDS = {
    "episode": "i8",
    "packet": "i4",
    "agent": "i4",
    "module": "i4",
    "block": "i4",
    "row": "i4",
    "length": "i4",
    "t": "i8",
    "iteration": "i4",
    "phase": "i1",
    "ending": "i1",
    "reward": "f8",
    "bytes": "i8",
}
# A store works out the other fields of a recording by itself.
_DERIVED = frozenset(
    {"serial", "return", "bytes", "packet", "first_packet", "last_packet", "last_iteration"}
)
GIVEN_EPISODE_FIELDS = [name for name in EPISODE_FIELDS if name not in {*_DERIVED, "length"}]
GIVEN_SEGMENT_FIELDS = [name for name in SEGMENT_FIELDS if name not in _DERIVED]
REPLACED = -1
ENV_CLOCK = 0

Fields = dict[str, Array]


class Index:
    """Named arrays of one length, with room to grow."""

    def __init__(self, fields: Mapping[str, Any]) -> None:
        self._arrays: Fields = {name: np.zeros(0, dtype) for name, dtype in fields.items()}
        self._length = self._capacity = 0
        self._narrow: Collection[str] = ()

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, name: str) -> Array:
        return self._arrays[name][: self._length]

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self._arrays.values())

    @property
    def row_bytes(self) -> int:
        return sum(array.itemsize for array in self._arrays.values())

    def set_type(self, name: str, dtype: Any) -> None:
        """Change a field's type, or add the field filled with zeros."""
        old = self._arrays.get(name)
        self._arrays[name] = np.zeros(self._capacity, dtype)
        if old is not None:
            self._arrays[name][: self._length] = old[: self._length]

    def narrow(self, names: Collection[str]) -> None:
        """Keep these whole numbers in the smallest type that holds what `extend` has been given."""
        self._narrow = names
        for name in names:
            self.set_type(name, np.int8)

    def reserve(self, count: int) -> None:
        """Make room for `count` more rows."""
        if (needed := self._length + count) > self._capacity:
            self._capacity = max(needed, self._length + self._length // 8)
            for name, array in self._arrays.items():
                self._arrays[name] = np.zeros(self._capacity, array.dtype)
                self._arrays[name][: self._length] = array[: self._length]

    def extend(self, count: int, values: Mapping[str, Any]) -> None:
        """Add `count` rows. Fields that `values` lacks are zero."""
        start, stop = self._length, self._length + count
        self.reserve(count)
        for name, value in values.items():
            if count and name in self._narrow:
                needed = np.min_scalar_type(-1 - int(np.abs(value).max()))
                if needed.itemsize > self._arrays[name].itemsize:
                    self.set_type(name, needed)
            self._arrays[name][start:stop] = value
        self._length = stop

    def keep(self, mask: Array) -> None:
        self._arrays = {name: self[name][mask] for name in self._arrays}
        self._length = self._capacity = int(mask.sum())

    def take(self, rows: Array, names: Mapping[str, Any]) -> Fields:
        """`names` gives each field's type, which a narrow one gets back."""
        taken = {name: self[name][rows] for name in names}
        return taken | {n: taken[n].astype(names[n]) for n in self._narrow if n in names}


class Labels:
    """Integer codes for agent and module ids. None is code 0, and no code is used twice."""

    def __init__(self) -> None:
        self.values: dict[int, Hashable] = {ENV_CLOCK: None}
        self._codes: dict[Hashable, int] = {None: ENV_CLOCK}
        self._next_code = 1

    @property
    def nbytes(self) -> int:
        return 200 * len(self.values)

    def code(self, label: Hashable) -> int:
        if label not in self._codes:
            self._codes[label], self.values[self._next_code] = self._next_code, label
            self._next_code += 1
        return self._codes[label]

    def keep(self, codes: Array) -> None:
        """Forget the other labels. Snapshots go on holding the `values` that they were given."""
        self.values = {code: self.values[code] for code in with_env_clock(codes).tolist()}
        self._codes = {label: code for code, label in self.values.items()}


def joined(parts: Sequence[Fields]) -> Fields:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def with_env_clock(codes: Array) -> Array:
    """The distinct codes in order, always starting with that of None."""
    return np.union1d(codes, [ENV_CLOCK])


def by_block(numbers: Array) -> list[tuple[int, Array]]:
    """Each block's number, with the places in `numbers` that have it."""
    order = np.argsort(numbers, kind="stable")
    used, firsts = np.unique(numbers[order], return_index=True)
    return list(zip(used.tolist(), np.split(order, firsts[1:])))


def is_finished(status: Array) -> Array:
    return (status == ENDED_TERMINATED) | (status == ENDED_TRUNCATED)


def is_ranked(episodes: Index | Fields) -> Array:
    """Which episodes have a return that can be compared: finished, whole and a number."""
    whole = episodes["from_start"] & ~episodes["cut_short"]
    return is_finished(episodes["status"]) & whole & ~np.isnan(episodes["return"])


def has_trials(episodes: Index | Fields) -> bool:
    return episodes["trial"].itemsize > 1


def widen_for_ids(episodes: Index, fields: Fields) -> None:
    """Make room for the episode and trial ids of rows that are about to be added."""
    for name in fields.keys() & {"id", "trial"}:
        ids = fields[name].reshape(-1)
        # `has_trials` goes by the width, so a single letter takes two bytes.
        width = max(ids.itemsize, 2 * any(ids[:1].tolist()))
        if width > episodes[name].itemsize:
            episodes.set_type(name, f"S{width}")
