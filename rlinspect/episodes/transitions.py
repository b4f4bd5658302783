"""One agent's steps by the column names of RLlib's batches."""

from __future__ import annotations

from typing import Any

import numpy as np

from .fitting import take
from .plain import PlainTrack


def transition_columns(track: PlainTrack) -> dict[str, Any]:
    """All but the infos and the ids, whose form depends on who reads them."""
    steps = np.arange(len(track))
    last = steps == len(track) - 1
    return {
        "obs": take(track.observations, slice(len(track))),
        "new_obs": take(track.observations, slice(1, None)),
        "actions": track.actions,
        "rewards": track.rewards,
        "terminateds": last & track.terminated,
        "truncateds": last & track.truncated,
        "t": track.t + steps,
    }
