"""Which steps have left the buffer, to tell a stale row from one that never was there."""

from __future__ import annotations

from array import array
from collections.abc import Hashable, Iterable

import numpy as np

# A trajectory takes 16 bytes. Past this many, the older half is forgotten.
_MAX_TRACKS = 1_000_000


class Departures:
    def __init__(self) -> None:
        self._keys, self._stops = array("q"), array("q")

    def note(self, episode_id: str, agent: Hashable, stop: int) -> None:
        if len(self._keys) >= _MAX_TRACKS:
            del self._keys[: _MAX_TRACKS // 2], self._stops[: _MAX_TRACKS // 2]
        self._keys.append(hash((episode_id, agent)))
        self._stops.append(stop)

    def stops(self, trajectories: Iterable[tuple[str, Hashable]]) -> list[int]:
        """For each episode id and agent, the step number after the last that left, or 0."""
        wanted = [hash(trajectory) for trajectory in trajectories]
        keys, stops = np.array(self._keys), np.array(self._stops)
        found = np.flatnonzero(np.isin(keys, wanted))
        found = found[np.argsort(stops[found])]
        latest = dict(zip(keys[found].tolist(), stops[found].tolist()))
        return [latest.get(key, 0) for key in wanted]
