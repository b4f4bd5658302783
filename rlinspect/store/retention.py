"""Which episodes stay when the store is full."""

from __future__ import annotations

import numpy as np

from ..model.columns import Array
from .index import RUNNING, Index, is_ranked

# Shares of the room that pinned and running episodes leave. An even sample takes the rest.
_FLAGGED_SHARE = 0.2
_NEWEST_SHARE = 0.3
_EXTREME_SHARE = 0.1
_GOLDEN_RATIO = (5**0.5 - 1) / 2


def spread(serials: Array) -> Array:
    """A fixed number in [0, 1) for each episode. Those below any limit are evenly spaced."""
    return (serials * _GOLDEN_RATIO) % 1.0


def choose(episodes: Index, cost: Array, room: float, flagged: Array) -> tuple[Array, Array, float]:
    """Return the episodes to keep whole, those to keep the end of, and the room for those ends.

    `flagged` are the positions of episodes that findings point at, the most important first.
    """
    keep = episodes["pinned"].copy()
    room = max(room - cost[keep].sum(), 0.0)
    growing = (episodes["status"] == RUNNING) & ~keep
    over = np.flatnonzero(~keep & ~growing)
    if len(over) and cost[over[-1]] > room:
        # Its end is worth more than nothing at all.
        growing[over[-1]], over = True, over[:-1]
    for_growing = min(cost[growing].sum(), room - min(cost[over].sum(), room / 2))
    room -= for_growing

    newest, flagged = over[::-1], flagged[np.isin(flagged, over)]
    ranked = over[is_ranked(episodes)[over]]
    worst = ranked[np.argsort(episodes["return"][ranked], kind="stable")]
    even = over[np.argsort(spread(episodes["serial"][over]))]
    left = room
    for wanted, share in (
        (newest[:1], 1.0),
        (flagged[:1], 1.0),
        (worst[::-1][:1], 1.0),
        (worst[:1], 1.0),
        (even[:1], 1.0),
        (flagged, _FLAGGED_SHARE),
        (worst[::-1], _EXTREME_SHARE),
        (worst, _EXTREME_SHARE),
        (newest, _NEWEST_SHARE),
        (even, 1.0),
    ):
        allowance = min(left, room * share)
        candidates = wanted[~keep[wanted] & (cost[wanted] <= allowance)]
        chosen = candidates[np.cumsum(cost[candidates]) <= allowance]
        keep[chosen] = True
        left -= cost[chosen].sum()
    return keep, growing, for_growing + left
