"""The sample batches that `ins.replay.add` is given."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from ray.rllib.policy.sample_batch import MultiAgentBatch, SampleBatch

from ....errors import ArgumentError
from .rows import NEEDED_COLUMNS

_CURE = (
    "Give what this inspector's sample() returned, or give the steps as a step table. Nothing was "
    "changed."
)


def is_batch(item: Any) -> bool:
    return isinstance(item, (SampleBatch, MultiAgentBatch))


def by_policy(batches: Sequence[Any]) -> Iterator[tuple[str, Any]]:
    for batch in batches:
        for policy_id, own in batch.as_multi_agent().policy_batches.items():
            if own.count:
                yield policy_id, own


def episode_ids(batches: Sequence[Any]) -> set[str]:
    return {str(number) for _, own in by_policy(batches) for number in own["eps_id"].tolist()}


def require_storable(batch: Any, policy_id: str, worker: Any, model: Any) -> None:
    """RLlib stores anything, and fails when it draws it. `model` is a row that it holds, if any."""
    if policy_id not in worker.policy_map:
        raise ArgumentError(
            f"The batch is for the policy {policy_id!r}, and this algorithm's policies are "
            f"{sorted(worker.policy_map)}. {_CURE}"
        )
    if missing := [name for name in model or NEEDED_COLUMNS if name not in batch]:
        raise ArgumentError(f"The batch lacks the columns {missing}. {_CURE}")
    if extra := [name for name in batch if name not in (model or batch)]:
        raise ArgumentError(f"The batch has the columns {extra}, which the buffer lacks. {_CURE}")
    policy = worker.policy_map[policy_id]
    for name, space in (("obs", policy.observation_space), ("actions", policy.action_space)):
        given = dict.__getitem__(batch, name)
        numbers = isinstance(given, np.ndarray) and given.dtype.kind in "biuf"
        if numbers and space.shape is not None and given.shape[1:] != space.shape:
            raise ArgumentError(
                f"The batch's {name} have the shape {given.shape[1:]} instead of {space.shape}. "
                f"{_CURE}"
            )
