"""Keeps rlinspect's notes on the episodes that RLlib cuts to share steps between learners.

A slice of an episode has none of its `custom_data`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from ray.rllib.core.learner.training_data import TrainingData

from ...capture.patches import Patches, first_call
from ...model.report import Report
from ..remote.connector_hooks import COLUMN_DEFAULTS
from ..remote.numbering import MISSED_STEPS, ORIGIN, agent_episodes

_FAILED = "rlinspect lost track of the episodes that RLlib cut between two learners."


def follow_cuts(algo: Any, patches: Patches, report: Report) -> None:
    if algo.config.num_learners > 1 and algo.learner_group is not None:
        patches.wrap(algo.learner_group, "update", partial(_around_update, report))


def _around_update(report: Report, update: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if kwargs.get("episodes"):
        kwargs["training_data"] = TrainingData(episodes=kwargs.pop("episodes"))
    data = kwargs.get("training_data")
    if data is None or not data.episodes:
        return update(*args, **kwargs)

    def around_shard(_: int, shard: Callable[..., Any], **options: Any) -> Any:
        shards = shard(**options)
        with report.guarded("shards", _FAILED):
            # Ray 2.50 pairs each with arguments for its learner.
            parts = (part[0] if isinstance(part, tuple) else part for part in shards)
            _copy_notes(data.episodes, [episode for part in parts for episode in part.episodes])
        return shards

    with first_call([data], "shard", around_shard):
        return update(*args, **kwargs)


def _copy_notes(uncut: Sequence[Any], shared_out: Sequence[Any]) -> None:
    """Chunks with one id have the same notes, but for where each of them starts."""
    by_id = {episode.id_: episode for _, episode in agent_episodes(uncut)}
    for _, piece in agent_episodes(shared_out):
        if not piece.custom_data:
            source = by_id[piece.id_]
            notes = source.custom_data
            piece.custom_data.update(
                {key: notes[key] for key in (MISSED_STEPS, COLUMN_DEFAULTS) if key in notes}
            )
            if ORIGIN in notes:
                episode_id, t = notes[ORIGIN]
                piece.custom_data[ORIGIN] = episode_id, t + piece.t_started - source.t_started
