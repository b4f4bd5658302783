"""Joins the rows of train batches to the recorded steps that they came from."""

from __future__ import annotations

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..model.batch import AGENT_ID, EPISODE_ID, ModuleBatch, T
from ..model.columns import Array, Blobs, Dense, dense
from ..store.snapshot import Snapshot, Steps
from ..store.store import Store

_SHOWN = {
    "batch.value": "value",
    "batch.value_target": "value_targets",
    "batch.advantage": "advantages",
    "batch.td_error": "td_error",
}


class StepFinder:
    """Finds batch rows among some steps."""

    def __init__(self, steps: Steps) -> None:
        snapshot, segments = steps.snapshot, steps.segments
        self._ids = pa.array(snapshot.episodes["id"].tolist(), pa.large_binary())
        codes = np.unique(segments["agent"]).tolist()
        self._agents = {str(snapshot.agents[code]): code for code in codes if code}
        self._agent_span = max(codes, default=0) + 1
        self._t_span = int((segments["t"] + segments["length"]).max(initial=0)) + 1
        # Segments are ordered by episode, agent and time, so these keys rise.
        self._starts = self._key(segments["owner"], segments["agent"], segments["t"])
        self._lengths = segments["length"]
        self._firsts = np.cumsum(self._lengths) - self._lengths

    def find(self, module: ModuleBatch) -> tuple[Array, Array]:
        """The batch's step rows that are among the steps, and where each stands there."""
        ids, t = module.block.columns.get(EPISODE_ID), module.block.columns.get(T)
        if not (isinstance(ids, Blobs) and isinstance(t, Dense)):
            return np.zeros(0, np.intp), np.zeros(0, np.intp)
        owners = pc.index_in(ids.blobs, self._ids).fill_null(-1).to_numpy()
        rows = np.flatnonzero((owners >= 0) & module.is_step & t.mask())
        agents = np.zeros(len(rows), np.int64)
        if AGENT_ID in module.block.columns:
            labels = module.block.columns[AGENT_ID].take(rows).tolist()
            agents[:] = [self._agents.get(str(label), 0) for label in labels]
        found, places = self.locate(owners[rows], agents, t.values[rows])
        return rows[found], places

    def locate(self, owners: Array, agents: Array, t: Array) -> tuple[Array, Array]:
        """Which of the named steps are among these, and where those stand."""
        if not len(self._starts):
            return np.zeros(len(t), bool), np.zeros(0, np.intp)
        keys = self._key(owners, agents, t)
        segment = np.searchsorted(self._starts, keys, "right") - 1
        offset = keys - self._starts[segment]
        in_range = (t < self._t_span) & (agents < self._agent_span)
        found = in_range & (segment >= 0) & (offset < self._lengths[segment])
        return found, (self._firsts[segment] + offset)[found]

    def _key(self, owners: Array, agents: Array, t: Array) -> Array:
        return (owners.astype(np.int64) * self._agent_span + agents) * self._t_span + t


def batch_values(store: Store, snapshot: Snapshot) -> dict[str, Dense]:
    """For the rows of `snapshot.decisions()`: what the newest held batch with each step says of it."""
    steps = snapshot.decisions()
    finder, first = StepFinder(steps), snapshot.episodes["iteration"].min(initial=2**31 - 1)
    with store.lock:
        batches = [batch for batch in store.batches.held if batch.iteration >= first]
    found: dict[str, tuple[Array, Array]] = {}
    for module in (module for batch in batches for module in batch.modules):
        rows, places = finder.find(module)
        for shown, name in _SHOWN.items():
            column = module.block.columns.get((name,))
            if len(rows) and isinstance(column, Dense) and not column.shape:
                if shown not in found:
                    found[shown] = np.zeros(len(steps), np.float32), np.zeros(len(steps), bool)
                values, present = found[shown]
                values[places], present[places] = column.values[rows], column.mask()[rows]
    return {name: dense(*found[name]) for name in _SHOWN if name in found}
