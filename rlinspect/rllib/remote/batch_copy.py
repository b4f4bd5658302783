"""A copy of a train batch, which is turned into columns if it is kept.

It shares nothing with the learner's tensors, which may be in a GPU's memory.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Mapping
from functools import reduce
from operator import attrgetter
from typing import Any

import numpy as np
import torch

from ...model.batch import KIND, STEP, ModuleBatch, StoredBatch, merged, moments
from ...model.columns import (
    Array,
    Columns,
    Path,
    dense,
    from_array,
    is_image,
    row_slices,
)
from ...model.packet import Block
from ...model.values import leaves, path_name, to_numpy
from .batch_clips import clips_of
from .host_copies import host_copy, wait_for_copies
from .lineage import Chunk, stated_lineage, traced_lineage

# These have one entry for each sequence, whatever their shape suggests.
_PER_SEQUENCE = ("seq_lens", "state_in", "next_state_in")
# An extra that becomes `value` if the batch is kept: Q of each row's action, or of all actions.
Q_VALUES = "q_values"
_OBJECT = np.dtype(object)
_NBYTES = attrgetter("nbytes")

# What RLlib computes and throws away: its name, the rows that it is for or None, and its values.
_Extra = tuple[str, Array | None, Array]


def _with_numbers(name: Hashable, column: Any) -> dict[Path, Any]:
    return {
        path: leaf
        for path, leaf in leaves({name: column}, ())
        if getattr(leaf, "shape", None) and leaf.dtype is not _OBJECT
    }


def _has_images(rows: Array) -> bool:
    return is_image(rows.shape[1:], rows.dtype)


class ModuleCapture:
    """One module's part. It holds the tensors themselves only until `copy` is called."""

    def __init__(self, part: Any, chunks: Iterable[Chunk] = (), numbers: Any = None) -> None:
        """`numbers` has each row's number among the chunks' steps, if the rows can be traced."""
        self.seen_by_loss = False
        # DQN makes a batch at every step and few are kept, so all that can wait does.
        arrays: dict[Path, Any] = {}
        for name, column in dict.items(part):
            if type(column) is torch.Tensor and type(name) is str and column.ndim:
                arrays[name,] = column
            else:
                arrays |= _with_numbers(name, column)
        self._arrays, self._dtypes = arrays, {path: leaf.dtype for path, leaf in arrays.items()}
        self.nbytes: int = sum(map(_NBYTES, arrays.values()))
        self.shape = self._leading_shape()
        self.rows = math.prod(self.shape)
        # A connector may have added rows to only the columns that it knows.
        traced = numbers is not None and numbers.shape == self.shape
        self._chunks, self._numbers = chunks, host_copy(numbers) if traced else None
        self._extras: tuple[_Extra, ...] = ()
        # The shapes of the columns that were too wide to copy, and what is kept of them.
        self._wide: dict[Path, tuple[int, ...]] = {}
        self._compressed: Columns = {}
        self._left_out: dict[str, Array] = {}

    def note(self, name: str, rows: Array | None, tensor: Any) -> None:
        self._extras += ((name, rows, host_copy(tensor)),)

    def copy(self, max_bytes: int) -> None:
        """Past `max_bytes`, the widest columns are compressed, or kept as statistics alone."""
        arrays, wide = self._arrays, {}
        if self.nbytes > max_bytes:
            by_size = sorted(arrays, key=lambda path: -arrays[path].nbytes)
            for path in by_size:
                if self.nbytes > max_bytes and math.prod(arrays[path].shape) > self.rows:
                    wide[path] = arrays.pop(path)
                    self._wide[path] = tuple(wide[path].shape)
                    self.nbytes -= wide[path].nbytes
        self._arrays = dict(zip(arrays, map(host_copy, arrays.values())))
        for path, leaf in wide.items():
            if self._has_rows(path):
                wait_for_copies()
                self._shrink(path, leaf, max_bytes - self.nbytes)

    def stored(self, module_id: Hashable, weights_seq_no: int | None) -> ModuleBatch:
        # A learner's thread may note more meanwhile, and those copies would not have arrived.
        extras = self._extras
        wait_for_copies()
        # What came from a GPU is in torch's pinned memory, and must not keep it.
        flat = {
            path: rows if self._arrays[path].flags.owndata or _has_images(rows) else rows.copy()
            for path, rows in self._flat().items()
        }
        columns = self._lineage(flat)
        for path, rows in flat.items():
            columns.setdefault(path, (_has_images(rows) and clips_of(rows)) or from_array(rows))
        columns |= self._compressed | self._extra_columns(extras)
        value, targets = columns.get(("value",)), flat.get(("value_targets",))
        if value is not None and targets is not None:
            columns["raw_advantages",] = dense(targets - value.values)  # type: ignore[union-attr]
        if weights_seq_no is not None and ("weights_seq_no",) in flat:
            columns["weights_lag",] = dense(weights_seq_no - flat["weights_seq_no",])
        tensors = {
            path_name(path): (self._shape_of(path), str(dtype).removeprefix("torch."))
            for path, dtype in self._dtypes.items()
        }
        return ModuleBatch(module_id, Block(columns, self.rows), tensors, self._left_out)

    def _shape_of(self, path: Path) -> tuple[int, ...]:
        return self._wide.get(path) or self._arrays[path].shape

    def _leading_shape(self) -> tuple[int, ...]:
        for path in (("rewards",), ("loss_mask",)):
            if path in self._arrays:
                return tuple(self._arrays[path].shape)[:2]
        return next(((len(leaf),) for leaf in self._arrays.values()), (0,))

    def _has_rows(self, path: Path) -> bool:
        leading = self._shape_of(path)[: len(self.shape)]
        return leading == self.shape and path[0] not in _PER_SEQUENCE

    def _as_rows(self, array: Any) -> Any:
        rows = self.rows if 0 in array.shape else -1
        return array.reshape(rows, *array.shape[len(self.shape) :])

    def _flat(self) -> dict[Path, Array]:
        return {p: self._as_rows(array) for p, array in self._arrays.items() if self._has_rows(p)}

    def _lineage(self, flat: Mapping[Path, Array]) -> Columns:
        if self._numbers is None:
            return stated_lineage(flat, self.rows)
        return traced_lineage(self._chunks, self._numbers.ravel(), flat)

    def _shrink(self, path: Path, leaf: Any, room: int) -> None:
        first = self._as_rows(to_numpy(leaf[:1]))
        if _has_images(first):
            if column := clips_of(self._as_rows(leaf), room):
                self._compressed[path] = column
                self.nbytes += column.nbytes
            else:
                self._left_out[path_name(path)] = moments(first[:0])
            return
        is_step = self._lineage(self._flat())[KIND].values == STEP  # type: ignore[union-attr]
        steps = is_step.reshape(self.shape)
        parts = (moments(to_numpy(leaf[rows]), steps[rows]) for rows in row_slices(leaf))
        self._left_out[path_name(path)] = reduce(merged, parts)

    def _extra_columns(self, extras: Iterable[_Extra]) -> Columns:
        found: dict[str, tuple[Array, Array]] = {}
        for kind, places, noted in extras:
            where = np.arange(self.rows) if places is None else places.ravel()
            name, given = kind, noted.ravel()
            if kind == Q_VALUES:
                name, given = "value", self._q_of_actions(given, where)
            # V-trace pads its last column of steps.
            if len(given) >= len(where):
                values, present = found.setdefault(
                    name, (np.zeros(self.rows, given.dtype), np.zeros(self.rows, bool))
                )
                values[where], present[where] = given[: len(where)], True
        return {(name,): dense(values, present) for name, (values, present) in found.items()}

    def _q_of_actions(self, q: Array, where: Array) -> Array:
        """One Q for each of the rows `where`, or none if there are several and no way to choose."""
        if len(q) == len(where):
            return q
        taken = self._arrays.get(("actions",), q[:0]).ravel()
        if taken.dtype.kind not in "iu" or len(taken) != self.rows or len(q) % len(where):
            return q[:0]
        return q.reshape(len(where), -1)[np.arange(len(where)), taken[where]]


class Capture:
    def __init__(self, modules: dict[Hashable, ModuleCapture]) -> None:
        self.modules, self.iteration = modules, 0
        # The learner's count of updates when the batch first reached the loss.
        self.weights_seq_no: int | None = None
        self.nbytes: int = sum(map(_NBYTES, modules.values()))

    def copy(self, max_bytes: int) -> None:
        """Let go of the tensors. Each module gets its share of `max_bytes`."""
        for module in self.modules.values():
            module.copy(-(-max_bytes * module.nbytes // max(self.nbytes, 1)))
        self.nbytes = sum(map(_NBYTES, self.modules.values()))

    def stored(self) -> StoredBatch:
        seen = [(name, module) for name, module in self.modules.items() if module.seen_by_loss]
        return StoredBatch(self.iteration, tuple(m.stored(n, self.weights_seq_no) for n, m in seen))
