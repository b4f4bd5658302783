"""The one-row batches that RLlib stores: read, written, and made from plain steps."""

from __future__ import annotations

import hashlib
import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import tree
from ray.rllib.policy.sample_batch import SampleBatch
from ray.rllib.utils.compression import unpack_if_needed

from ....episodes.fitting import map_leaves, take
from ....episodes.plain import PlainTrack
from ....model.columns import Array

if TYPE_CHECKING:
    from .tracks import RowTrack

_STEP = ("obs", "new_obs", "actions", "rewards", "terminateds", "truncateds", "eps_id", "t")
NEEDED_COLUMNS = (*_STEP, "unroll_id", "agent_index")
# A plain track has fields for these. Any others are kept as its model outputs.
OWN_COLUMNS = (*_STEP, "infos", "weights")
# The slot of a row that RLlib's ring does not hold.
UNSEATED = -1
# Rows are evicted in the order of these numbers.
next_serial = itertools.count().__next__


class Row:
    __slots__ = ("batch", "offset", "priority", "serial", "slot", "summed", "t", "track", "unroll")
    track: RowTrack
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
        return bool(self.track.removed[self.offset])

    def number(self, name: str) -> int:
        # The batch's own lookup is slow, and notes each key that it is asked for.
        column = dict.get(self.batch, name)
        return 0 if column is None else int(column[0])

    def column(self, name: str) -> Any:
        return dict.__getitem__(self.batch, name)

    def value(self, name: str) -> Any:
        """A column, with observations that RLlib compressed unpacked."""
        column = self.column(name)
        return map_leaves(_unpacked, column) if name in ("obs", "new_obs") else column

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
                self.batch[name] = map_leaves(np.zeros_like, dict.__getitem__(model, name))


def joined(columns: Sequence[Any]) -> Any:
    """One-row columns as a batch."""
    if isinstance(columns[0], np.ndarray):
        return np.concatenate(columns)
    return tree.map_structure(lambda *leaves: np.concatenate(leaves), *columns)


def one_step_rows(plain: PlainTrack, episode_id: str, number: int, *, compress: bool) -> list[Row]:
    """The rows of the `number`th track of an episode, as RLlib has them before it sums rewards."""
    count = len(plain)
    last, infos = np.arange(count) == count - 1, np.empty(count, object)
    infos[:] = [info or {} for info in plain.infos[:count]]
    columns = {
        "unroll_id": np.zeros(count, np.int64),
        # RLlib's own number for the agent is unknown, and this is never taken for another's.
        "agent_index": np.full(count, 0 if plain.agent is None else -1 - number),
        **{name: own for name, own in plain.model_outputs.items() if _is_column(own, count)},
        "obs": take(plain.observations, slice(count)),
        "new_obs": take(plain.observations, slice(1, None)),
        "actions": plain.actions,
        "rewards": plain.rewards.astype(np.float32),
        "terminateds": last & plain.terminated,
        "truncateds": last & plain.truncated,
        "infos": infos,
        "eps_id": np.full(count, _as_number(episode_id)),
        "t": plain.t + np.arange(count) if plain.env_t is None else _closing_steps(plain.env_t),
        "weights": np.ones(count, np.float32),
    }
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
