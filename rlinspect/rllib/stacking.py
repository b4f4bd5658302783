"""Batches made as RLlib makes them."""

from __future__ import annotations

from typing import Any

from ray.rllib.utils.spaces.space_utils import batch


def stacked(values: Any) -> Any:
    """A list of one value for each step as a batch. What is a batch already stays as it is."""
    return batch(values) if isinstance(values, list) else values
