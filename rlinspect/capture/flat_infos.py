"""A vector env's infos of numbers alone, read from the arrays that Gymnasium merges them into."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..model.columns import Array, Path, dense
from ..model.packet import Block
from ..model.rows import Row


class Layout(NamedTuple):
    """How a call's infos are packed: a flag for each env that gave one, then each key's array."""

    num_envs: int
    paths: tuple[Path, ...]
    types: tuple[type, ...]

    def pack(self, flags: bytearray, arrays: Iterable[Any]) -> FlatInfos:
        # Gymnasium keeps numpy's bools as objects.
        typed: Iterable[Any] = map(np.asarray, arrays, self.types)
        return self, b"".join((flags, *typed))

    def unpack(self, calls: Sequence[bytes]) -> tuple[Array, dict[Path, Array]]:
        """The flags and the values, each call by call and in one env by env."""
        record = np.dtype([("", kind, (self.num_envs,)) for kind in (bool, *self.types)])
        records = np.frombuffer(b"".join(calls), record)
        flags, *values = (records[name].flatten() for name in record.names or ())
        return flags, dict(zip(self.paths, values))

    def block(self, calls: Sequence[bytes]) -> Block:
        flags, by_path = self.unpack(calls)
        # The other envs' values may have been cast.
        for values in by_path.values():
            values[~flags] = 0
        return Block({path: dense(values, flags) for path, values in by_path.items()}, len(flags))


# One call's.
FlatInfos = tuple[Layout, bytes]


def with_flat(rows: Mapping[int, Row], flat: FlatInfos | None) -> dict[int, Row]:
    """A call's rows by env, with its flat infos in them."""
    found = dict(rows)
    if flat:
        flags, by_path = flat[0].unpack([flat[1]])
        for index in flags.nonzero()[0].tolist():
            found[index] = {path: own[index] for path, own in by_path.items()} | rows.get(index, {})
    return found
