"""A train batch, held by reference while the learner works, and turned into columns if it is kept."""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ...store.batches import (
    AGENT_ID,
    BOOTSTRAP,
    EPISODE_ID,
    KIND,
    PADDING,
    STEP,
    ModuleBatch,
    StoredBatch,
    T,
)
from ...store.columns import Array, Column, Columns, blobs, dense, encode, from_array
from ...store.packet import Block
from ...store.values import leaves, path_name

# These have one entry for each sequence, whatever their shape suggests.
_PER_SEQUENCE = ("seq_lens", "state_in", "next_state_in")
# An extra that becomes `value` if the batch is kept: Q of each row's action, or of all actions.
Q_VALUES = "q_values"


class Chunk(NamedTuple):
    """Consecutive steps that went into a batch. Their rows are numbered from 1, chunk after chunk."""

    episode_id: str
    agent_id: Hashable
    t: int
    length: int


def to_numpy(tensor: Any) -> Array:
    if isinstance(tensor, np.ndarray):
        return tensor
    tensor = tensor.detach().cpu()
    return (tensor.float() if "bfloat" in str(tensor.dtype) else tensor).numpy()


@dataclass
class ModuleCapture:
    tensors: dict[str, Any]
    # Each row's number among the chunks' steps, 0 for padding; None if the rows cannot be traced.
    step_numbers: Any = None
    # What RLlib computes and throws away: (name, the rows that it is for or None for all, tensor).
    extras: list[tuple[str, Any, Any]] = field(default_factory=list)
    seen_by_loss: bool = False

    @property
    def nbytes(self) -> int:
        found = (leaf for _, leaf in leaves(self.tensors, ()))
        return sum(getattr(leaf, "nbytes", 0) for leaf in found)


@dataclass
class Capture:
    modules: dict[Hashable, ModuleCapture]
    chunks: Sequence[Chunk] = ()
    iteration: int = 0
    # The learner's count of updates when the batch first reached the loss.
    weights_seq_no: int | None = None

    def holds(self, batch: Mapping[Hashable, Any]) -> bool:
        """True if the batch has these very tensors, and so is not a slice or a shuffle of them."""
        return batch.keys() == self.modules.keys() and all(
            dict.get(batch[name], "rewards") is module.tensors.get("rewards")
            for name, module in self.modules.items()
        )

    def stored(self) -> StoredBatch:
        seen = [(name, module) for name, module in self.modules.items() if module.seen_by_loss]
        return StoredBatch(self.iteration, tuple(self._module(*pair) for pair in seen))

    def _module(self, module_id: Hashable, module: ModuleCapture) -> ModuleBatch:
        arrays = {
            path: to_numpy(leaf)
            for path, leaf in leaves(module.tensors, ())
            if hasattr(leaf, "shape") and leaf.shape and str(leaf.dtype) != "object"
        }
        lead = _leading_shape(module, arrays)
        rows = math.prod(lead)
        flat = {
            path: array.reshape(rows, *array.shape[len(lead) :])
            for path, array in arrays.items()
            if array.shape[: len(lead)] == lead and path[0] not in _PER_SEQUENCE
        }
        if module.step_numbers is not None:
            columns = _lineage(self.chunks, to_numpy(module.step_numbers).ravel())
        else:
            columns = _lineage_in(flat, rows)
        for path, array in flat.items():
            columns.setdefault(path, from_array(array.copy()))
        columns.update(_extras(module, rows))
        value, targets = columns.get(("value",)), flat.get(("value_targets",))
        if value is not None and targets is not None:
            columns["raw_advantages",] = dense(targets - value.values)  # type: ignore[union-attr]
        if self.weights_seq_no is not None and ("weights_seq_no",) in flat:
            columns["weights_lag",] = dense(self.weights_seq_no - flat["weights_seq_no",])
        tensors = {
            path_name(path): (array.shape, str(array.dtype)) for path, array in arrays.items()
        }
        return ModuleBatch(module_id, Block(columns, rows), tensors)


def _leading_shape(module: ModuleCapture, arrays: Mapping[Any, Array]) -> tuple[int, ...]:
    if module.step_numbers is not None:
        return tuple(module.step_numbers.shape)
    for name in ("rewards", "loss_mask"):
        if (name,) in arrays:
            return arrays[name,].shape[:2]
    return next(iter(arrays.values())).shape[:1]


def labels(values: Sequence[Any], rows: Array, present: Array) -> Column:
    """values[rows] as a column of ids, absent where `present` is false."""
    if all(isinstance(value, (int, np.integer)) for value in values):
        return dense(np.array(values)[rows], present)
    encoded = [encode("text", str(value)) for value in values]
    return blobs("text", [*encoded, None]).take(np.where(present, rows, len(values)))


def _lineage(chunks: Sequence[Chunk], numbers: Array) -> Columns:
    real = numbers > 0
    # RLlib makes a bootstrap row by repeating a chunk's last step, with the last observation.
    repeats = np.zeros(len(numbers), bool)
    repeats[np.flatnonzero(real)[1:]] = np.diff(numbers[real]) == 0
    ids, agents, first_ts, lengths = zip(*chunks)
    ends = np.cumsum(lengths)
    chunk = np.searchsorted(ends, numbers)
    t = (np.array(first_ts) + lengths - ends - 1)[chunk] + numbers + repeats
    columns = {EPISODE_ID: labels(ids, chunk, real), T: dense(t, real)}
    if agents[0] is not None:
        columns[AGENT_ID] = labels(agents, chunk, real)
    columns[KIND] = dense(np.select([~real, repeats], [PADDING, BOOTSTRAP], STEP).astype(np.int8))
    return columns


def _lineage_in(flat: Mapping[Any, Array], rows: int) -> Columns:
    """What a batch that was not made here says about its own rows."""
    masked = ~flat["loss_mask",].astype(bool) if ("loss_mask",) in flat else np.zeros(rows, bool)
    follows_step = np.append(False, ~masked[:-1])
    kinds = np.select([masked & follows_step, masked], [BOOTSTRAP, PADDING], STEP)
    columns: Columns = {KIND: dense(kinds.astype(np.int8))}
    if ("eps_id",) in flat:
        ids = [str(value) for value in flat["eps_id",].tolist()]
        columns[EPISODE_ID] = labels(ids, np.arange(rows), np.ones(rows, bool))
    return columns


def _extras(module: ModuleCapture, rows: int) -> Columns:
    found: dict[str, tuple[Array, Array]] = {}
    for kind, places, tensor in module.extras:
        where = np.arange(rows) if places is None else to_numpy(places).ravel()
        name, given = kind, to_numpy(tensor).ravel()
        if kind == Q_VALUES:
            name, given = "value", _q_of_actions(given, module.tensors.get("actions"), where, rows)
        # V-trace pads its last column of steps.
        if len(given) >= len(where):
            values, present = found.setdefault(
                name, (np.zeros(rows, given.dtype), np.zeros(rows, bool))
            )
            values[where], present[where] = given[: len(where)], True
    return {(name,): dense(values, present) for name, (values, present) in found.items()}


def _q_of_actions(q: Array, actions: Any, where: Array, rows: int) -> Array:
    """One Q for each of the rows `where`, or none if there are several and no way to choose."""
    if len(q) == len(where):
        return q
    taken = to_numpy(actions).ravel() if hasattr(actions, "shape") else q[:0]
    if taken.dtype.kind not in "iu" or len(taken) != rows or len(q) % len(where):
        return q[:0]
    return q.reshape(len(where), -1)[np.arange(len(where)), taken[where]]
