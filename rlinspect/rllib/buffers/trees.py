"""RLlib's segment trees of priorities, written many leaves at a time."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...store.columns import Array

TREE_NEEDS = ("value", "operation", "capacity")


def weigh(sums: Any, minima: Any, leaves: Array, weights: Array) -> None:
    """A weight is priority ** alpha, or 0 for a leaf that is never drawn."""
    _assign(sums, leaves, weights)
    _assign(minima, leaves, np.where(weights > 0, weights, np.inf))


def _assign(tree: Any, leaves: Array, values: Array) -> None:
    """Each node above the leaves is computed once."""
    stored, combine = tree.value, tree.operation
    nodes = leaves + tree.capacity
    for node, value in zip(nodes.tolist(), values.tolist()):
        stored[node] = value
    nodes = np.sort(nodes)
    while len(nodes) and nodes[0] > 1:
        nodes >>= 1
        nodes = nodes[np.diff(nodes, prepend=0) > 0]
        for node in nodes.tolist():
            stored[node] = combine(stored[2 * node], stored[2 * node + 1])
