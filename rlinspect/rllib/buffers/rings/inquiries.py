"""What only the recording tells of a track: whose it is, and each step's own reward."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Hashable, Sequence

import numpy as np

from ....model.columns import Dense
from ....model.packet import REWARD
from ....store.agent_lookup import identify
from ....store.index import ENV_CLOCK
from ....store.store import Store
from .tracks import RowTrack

# The recording may forget sooner than the buffer, so it is read this often even if no one looks.
_EVERY_SECONDS = 5.0
# Steps that it lacks for this long are not on their way.
_PATIENCE_SECONDS = 90.0


class Inquiries:
    def __init__(self, store: Store) -> None:
        self._store = store
        # Each track with steps to ask about, and since when.
        self._waiting: dict[RowTrack, float] = {}
        self._last = time.monotonic()

    @property
    def due(self) -> bool:
        return time.monotonic() > self._last + _EVERY_SECONDS

    def add(self, track: RowTrack, *, on_its_way: bool) -> None:
        self._waiting.setdefault(track, self._last if on_its_way else -np.inf)

    def ask(self, *, complete: bool) -> list[RowTrack]:
        """Returns the tracks that have just got their names."""
        self._last = time.monotonic()
        limit = np.inf if complete else self._last - _PATIENCE_SECONDS
        overdue = {track for track, since in self._waiting.items() if since < limit}
        unnamed = [track for track in self._waiting if not track.named]
        self._name(unnamed)
        for track in overdue:
            track.named = True
        named = [track for track in self._waiting if track.named]
        recorded = self._rewards([track for track in named if track.size])
        for track in named:
            own = recorded.get((track.episode_id, track.agent), {})
            if track.size and (track in overdue or track.first_t + len(track) - 1 in own):
                track.learn_rewards(own)
            if track.rewards_known or not track.size:
                del self._waiting[track]
        return [track for track in unnamed if track.named]

    def _name(self, tracks: Sequence[RowTrack]) -> None:
        """The recording may begin or end within a track, so both of its ends are looked up."""
        ends = [(track, track.rows[end]) for track in tracks for end in (-1, 0)]
        if not ends:
            return
        keys = [(track.episode_id, track.number, row.t) for track, row in ends]
        for (track, row), found in zip(ends, identify(self._store, *zip(*keys))):
            if found is not None and found[1] >= row.offset:
                track.agent, track.first_t, track.named = found[0], found[1] - row.offset, True

    def _rewards(self, tracks: Sequence[RowTrack]) -> dict[tuple[str, Hashable], dict[int, float]]:
        """By episode id and agent, then by step number."""
        found: dict[tuple[str, Hashable], dict[int, float]] = defaultdict(dict)
        if not tracks:
            return found
        store, ids = self._store, np.array([track.episode_id for track in tracks], "S")
        with store.lock:
            held = store.snapshot(store.episodes["serial"][np.isin(store.episodes["id"], ids)])
        steps = held.decisions()
        column = steps.after.column(REWARD) if len(steps) else None
        if not isinstance(column, Dense):
            return found
        segments = steps.segments
        owners = held.episodes["id"][segments["owner"]].tolist()
        rewards = np.split(column.values.astype(float), np.cumsum(segments["length"]))
        for owner, code, t, own in zip(owners, segments["agent"], segments["t"].tolist(), rewards):
            agent = None if code == ENV_CLOCK else held.agents[code]
            found[owner.decode(), agent].update(enumerate(own.tolist(), t))
        return found
