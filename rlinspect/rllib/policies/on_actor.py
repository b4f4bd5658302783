"""What `RolloutActors` asks of an actor."""

from __future__ import annotations

from typing import Any

from ...model.outbox import Events
from ...play.rollouts import Rollouts


def prepare(actor: Any, rollouts: Rollouts) -> list[Events]:
    actor.rollouts = rollouts
    rollouts.prepare()
    return []


def play(actor: Any, seeds: list[int]) -> list[Events]:
    return [actor.rollouts.play(seed) for seed in seeds]
