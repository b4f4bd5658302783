"""An episode's timeline, with what its train batches and today's policy say of each step."""

from __future__ import annotations

from collections.abc import Mapping

from ..model.columns import Column
from ..store.store import Store
from ..tables.batch_values import batch_values
from ..tables.timeline import Timeline
from .episode import Episode


def has_steps(episode: Episode) -> bool:
    return len(episode._snapshot.decisions()) > 0


def timeline_of(episode: Episode) -> Timeline:
    return Timeline.of(episode._snapshot)


def annotated_timeline(episode: Episode, store: Store, predicted: Mapping[str, Column]) -> Timeline:
    """`store` has the batches, and `predicted` is what `predicted_columns` gave."""
    now = {f"now.{name}": column for name, column in predicted.items()}
    return Timeline.of(episode._snapshot, extra={**batch_values(store, episode._snapshot), **now})
