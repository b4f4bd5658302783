"""One episode's stored columns as arrays and sequences."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from .columns import Array, Columns, Dense, Path, is_image_column
from .rows import to_values


class Lazy(Sequence[Any]):
    """Values that hold images, each decoded when it is asked for. `np.asarray` decodes them all."""

    def __init__(self, columns: Columns, root: Path, length: int) -> None:
        self._columns, self._root, self._length = columns, root, length

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: Any) -> Any:
        rows = np.atleast_1d(np.arange(self._length)[index])
        picked = {path: column.take(rows) for path, column in self._columns.items()}
        if isinstance(index, (int, np.integer)):
            return to_values(picked, self._root, 1)[0]
        return Lazy(picked, self._root, len(rows))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(list(self), dtype)

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of values, and then the shape of one."""
        first = next((value for value in self if value is not None), None)
        return (self._length, *getattr(first, "shape", ()))

    def __repr__(self) -> str:
        return f"<images of shape {self.shape}, decoded on demand>"


def as_sequence(columns: Columns, root: Path, length: int) -> Any:
    """An array if the values are plain numbers, a `Lazy` if they hold images, else a list."""
    whole = columns.get(root)
    if len(columns) == 1 and isinstance(whole, Dense):
        if whole.present is None:
            return whole.values
        # Under the mask stands the last value that was there.
        latest = np.maximum.accumulate(np.where(whole.present, np.arange(length), 0))
        values = np.ma.masked_array(whole.values[latest], mask=False)
        values[~whole.present] = np.ma.masked
        return values
    if any(map(is_image_column, columns.values())):
        return Lazy(columns, root, length)
    return to_values(columns, root, length)
