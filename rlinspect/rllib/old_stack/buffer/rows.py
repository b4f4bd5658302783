"""The one-row batches that RLlib stores: read, written, and made from trajectories."""

from __future__ import annotations

import hashlib
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import tree
from ray.rllib.policy.sample_batch import SampleBatch
from ray.rllib.utils.compression import unpack_if_needed

from ....model.columns import Array
from ....model.trajectory import Trajectory, take, transition_columns

_STEP = ("obs", "new_obs", "actions", "rewards", "terminateds", "truncateds", "eps_id", "t")
NEEDED_COLUMNS = (*_STEP, "unroll_id", "agent_index")
# A `Trajectory` has fields for these. Any others are kept as its model outputs.
OWN_COLUMNS = (*_STEP, "infos", "weights")
# The slot of a row that RLlib's ring does not hold.
UNSEATED = -1
# Rows are evicted in the order of these numbers.
next_serial = itertools.count().__next__


class Row:
    __slots__ = (
        "batch",
        "offset",
        "priority",
        "serial",
        "slot",
        "summed",
        "t",
        "trajectory",
        "unroll",
    )
    # The `RowTrajectory` that it is in.
    trajectory: Any
    offset: int

    def __init__(self, batch: Any, priority: float = 1.0) -> None:
        # None once it is evicted.
        self.batch: Any = batch
        self.priority, self.slot, self.serial = priority, UNSEATED, next_serial()
        # As they came: the n-step sum, the env step that ended it, and the number of its fragment.
        self.summed = dict.__getitem__(batch, "rewards")[0]
        self.t, self.unroll = self.number("t"), self.number("unroll_id")

    @property
    def removed(self) -> bool:
        return bool(self.trajectory.removed[self.offset])

    def number(self, name: str) -> int:
        # The batch's own lookup is slow, and notes each key that it is asked for.
        column = dict.get(self.batch, name)
        return 0 if column is None else int(column[0])

    def column(self, name: str) -> Any:
        return dict.__getitem__(self.batch, name)

    def value(self, name: str) -> Any:
        """A column, with observations that RLlib compressed unpacked."""
        column = self.column(name)
        return tree.map_structure(_unpacked, column) if name in ("obs", "new_obs") else column

    def follows(self, earlier: Row) -> bool:
        """Whether it starts from the observation that the other ends in."""
        mine, theirs = tree.flatten(self.value("obs")), tree.flatten(earlier.value("new_obs"))
        return all(np.array_equal(a, b, equal_nan=True) for a, b in zip(mine, theirs))

    def conform(self, model: Any) -> None:
        """Take on the columns of another batch. RLlib cannot join rows whose columns differ."""
        if self.batch.keys() != model.keys():
            for name in self.batch.keys() - model.keys():
                del self.batch[name]
            for name in model.keys() - self.batch.keys():
                self.batch[name] = tree.map_structure(np.zeros_like, dict.__getitem__(model, name))


def joined(columns: Sequence[Any]) -> Any:
    """One-row columns as a batch."""
    if isinstance(columns[0], np.ndarray):
        return np.concatenate(columns)
    return tree.map_structure(lambda *leaves: np.concatenate(leaves), *columns)


def one_step_rows(
    trajectory: Trajectory, episode_id: str, number: int, *, compress: bool
) -> list[Row]:
    """The rows of an episode's `number`th trajectory, as RLlib has them before it sums rewards."""
    count, outputs = len(trajectory), trajectory.model_outputs
    columns = {
        "unroll_id": np.zeros(count, np.int64),
        # RLlib's own number for the agent is unknown, and this is never taken for another's.
        "agent_index": np.full(count, 0 if trajectory.agent is None else -1 - number),
        **{name: own for name, own in outputs.items() if _is_column(own, count)},
        **transition_columns(trajectory),
        "rewards": trajectory.rewards.astype(np.float32),
        "infos": np.fromiter((info or {} for info in trajectory.infos), object, count),
        "eps_id": np.full(count, _as_number(episode_id)),
        "weights": np.ones(count, np.float32),
    }
    if trajectory.env_t is not None:
        columns["t"] = _closing_steps(trajectory.env_t)
    batches = [SampleBatch(take(columns, slice(row, row + 1))) for row in range(count)]
    return [Row(batch.compress() if compress else batch) for batch in batches]


def _is_column(values: Any, count: int) -> bool:
    return isinstance(values, np.ndarray) and values.shape[:1] == (count,)


def _closing_steps(decisions: Array) -> Array:
    return np.append(decisions[1:] - 1, decisions[-1])


def _as_number(episode_id: str) -> int:
    if episode_id.isdecimal() and int(episode_id) < 2**63:
        return int(episode_id)
    return int(hashlib.sha256(episode_id.encode()).hexdigest()[:15], 16)


def _unpacked(column: Array) -> Array:
    return np.array([unpack_if_needed(column[0])]) if column.dtype.kind in "SU" else column
