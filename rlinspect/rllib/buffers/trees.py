"""RLlib's segment trees of priorities, written many leaves at a time."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...model.columns import Array
from .backup import Backup

TREE_NEEDS = ("value", "operation", "capacity")


def weigh(sums: Any, minima: Any, leaves: Array, weights: Array, backup: Backup) -> None:
    """A weight is priority ** alpha, or 0 for a leaf that is never drawn."""
    _assign(sums, leaves, weights, backup)
    _assign(minima, leaves, np.where(weights > 0, weights, np.inf), backup)


def _assign(tree: Any, leaves: Array, values: Array, backup: Backup) -> None:
    """Each node above the leaves is computed once."""
    stored, combine = tree.value, tree.operation
    nodes = leaves + tree.capacity
    level = nodes.tolist()
    backup.keep_items(stored, level)
    for node, value in zip(level, values.tolist()):
        stored[node] = value
    nodes = np.sort(nodes)
    while len(nodes) and nodes[0] > 1:
        nodes >>= 1
        nodes = nodes[np.diff(nodes, prepend=0) > 0]
        level = nodes.tolist()
        backup.keep_items(stored, level)
        for node in level:
            stored[node] = combine(stored[2 * node], stored[2 * node + 1])
