"""Hooks between the pieces of a learner connector pipeline, while it makes one batch.

They number the rows, show the user's own pieces the columns from `add_batch_column`, and give both
to any episodes that those pieces add.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from ray.rllib.connectors.connector_v2 import ConnectorV2
from ray.rllib.connectors.learner import AddColumnsFromEpisodesToTrainBatch
from ray.rllib.env.utils.infinite_lookback_buffer import InfiniteLookbackBuffer

from ...model.columns import Array
from ...model.report import Report
from .lineage import Chunk
from .numbering import ROW, Numbering, agent_episodes, is_rllibs

# A key of an episode's `custom_data`: by name, the default of each column from `add_batch_column`.
COLUMN_DEFAULTS = "rlinspect_column_defaults"
_FAILED = "rlinspect failed to capture which steps a train batch's rows are, or its added columns."


class _HookedPiece:
    def __init__(self, piece: Any, around: Callable[..., Any]) -> None:
        self._piece, self._around = piece, around

    # RLlib names its timers after the class.
    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._piece)

    def __call__(self, **arguments: Any) -> Any:
        return self._around(self._piece, **arguments)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._piece, name)


@contextmanager
def hooked(pipeline: Any, episodes: Sequence[Any], report: Report) -> Iterator[list[Chunk]]:
    """Inside, the pipeline gives each batch a ROW column, which numbers the yielded chunks' steps."""
    pieces = getattr(pipeline, "connectors", [])
    readers = [i for i, p in enumerate(pieces) if isinstance(p, AddColumnsFromEpisodesToTrainBatch)]
    hooks = None
    if readers:
        with report.guarded("connectors", _FAILED):
            hooks = _Hooks(episodes, report)
    else:
        report.notice(
            "no-reader",
            "Batch rows name no step, because the learner's connector pipeline lacks RLlib's "
            "AddColumnsFromEpisodesToTrainBatch. Keep the default connectors to have them traced.",
        )
    if hooks is None:
        yield []
        return
    pipeline.connectors = [
        *(p if is_rllibs(p) else _HookedPiece(p, hooks.around_own) for p in pieces[: readers[0]]),
        _HookedPiece(pieces[readers[0]], hooks.around_reader),
        *pieces[readers[0] + 1 :],
    ]
    try:
        yield hooks.numbering.chunks
    finally:
        pipeline.connectors = pieces


class _Hooks:
    def __init__(self, episodes: Sequence[Any], report: Report) -> None:
        self.numbering, self._report = Numbering(episodes), report
        self._defaults: dict[str, Array] = {}
        for _, episode in agent_episodes(episodes):
            self._defaults.update(episode.custom_data.get(COLUMN_DEFAULTS, ()))

    def around_own(self, piece: Any, *, batch: Any, episodes: Any, **rest: Any) -> Any:
        """The columns are lent, since the piece may yet add, drop or change episodes."""
        lent: dict[str, list[tuple[Array, Array]]] = {}
        with self._report.guarded("connectors", _FAILED):
            for name in self._defaults.keys() - batch.keys():
                lent[name] = self._lend(name, batch, episodes)
        batch = piece(batch=batch, episodes=episodes, **rest)
        with self._report.guarded("connectors", _FAILED):
            for name in lent.keys() & batch.keys():
                _take_back(name, batch, lent[name])
        return batch

    def around_reader(self, piece: Any, *, episodes: Any, **rest: Any) -> Any:
        """RLlib's piece makes a column of each of the episodes' model outputs."""
        parts = []
        with self._report.guarded("connectors", _FAILED):
            parts = _with_steps(episodes)
            numbers = [InfiniteLookbackBuffer(self.numbering.of(episode)) for episode in parts]
            for episode, own in zip(parts, numbers):
                for name in self._defaults:
                    self._fill(name, episode)
                episode.extra_model_outputs[ROW] = own
        try:
            return piece(episodes=episodes, **rest)
        finally:
            for episode in parts:
                episode.extra_model_outputs.pop(ROW, None)

    def _lend(self, name: str, batch: Any, episodes: Any) -> list[tuple[Array, Array]]:
        """Each item that the batch got, with the values that it had."""
        for episode in _with_steps(episodes):
            self._fill(name, episode)
            values = np.array(episode.get_extra_model_outputs(name, slice(0, len(episode))))
            ConnectorV2.add_n_batch_items(batch, name, values, len(episode), episode)
        return [(item, np.array(item)) for item in _items(batch.get(name, {}))]

    def _fill(self, name: str, episode: Any) -> None:
        if len(episode.extra_model_outputs.get(name, ())) != len(episode):
            default = self._defaults[name]
            values = np.broadcast_to(default, (len(episode), *default.shape)).copy()
            episode.extra_model_outputs[name] = InfiniteLookbackBuffer(values)
            self._report.notice(
                f"added-episodes:{name}",
                f"A learner connector added or cut episodes, and they hold the default in the "
                f"batch column {name!r}. Give them extra_model_outputs[{name!r}] there.",
            )


def _with_steps(episodes: Any) -> list[Any]:
    return [episode for _, episode in agent_episodes(episodes) if len(episode)]


def _items(column: Any) -> list[Any]:
    by_episode = isinstance(column, dict) and all(isinstance(v, list) for v in column.values())
    return [item for items in column.values() for item in items] if by_episode else []


def _take_back(name: str, batch: Any, lent: list[tuple[Array, Array]]) -> None:
    """What a piece has written to the column stays, as if it had made the column itself."""
    items, ours = _items(batch[name]), {id(item) for item, _ in lent}
    if not ours <= set(map(id, items)):
        return
    if len(items) > len(lent):
        for own in batch[name].values():
            own[:] = [item for item in own if id(item) not in ours]
    elif all(np.array_equal(item, values, equal_nan=True) for item, values in lent):
        del batch[name]
