"""What only the recording tells of a trajectory: whose it is, and each step's own reward."""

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
from .row_episodes import RowTrajectory

# The recording may forget sooner than the buffer, so it is read this often even if no one looks.
_EVERY_SECONDS = 5.0
# Steps that it lacks for this long are not on their way.
_PATIENCE_SECONDS = 90.0


class Inquiries:
    def __init__(self, store: Store) -> None:
        self._store = store
        # Each trajectory with steps to ask about, and since when.
        self._waiting: dict[RowTrajectory, float] = {}
        self._last = time.monotonic()

    @property
    def due(self) -> bool:
        return time.monotonic() > self._last + _EVERY_SECONDS

    def add(self, trajectory: RowTrajectory, *, on_its_way: bool) -> None:
        self._waiting.setdefault(trajectory, self._last if on_its_way else -np.inf)

    def ask(self, *, complete: bool) -> list[RowTrajectory]:
        """Returns the trajectories that have just got their names."""
        self._last = time.monotonic()
        limit = np.inf if complete else self._last - _PATIENCE_SECONDS
        overdue = {trajectory for trajectory, since in self._waiting.items() if since < limit}
        unnamed = [trajectory for trajectory in self._waiting if not trajectory.named]
        self._name(unnamed)
        for trajectory in overdue:
            trajectory.named = True
        named = [trajectory for trajectory in self._waiting if trajectory.named]
        recorded = self._rewards([trajectory for trajectory in named if trajectory.size])
        for trajectory in named:
            own = recorded.get((trajectory.episode_id, trajectory.agent), {})
            if trajectory.size and (
                trajectory in overdue or trajectory.first_t + len(trajectory) - 1 in own
            ):
                trajectory.learn_rewards(own)
            if trajectory.rewards_known or not trajectory.size:
                del self._waiting[trajectory]
        return [trajectory for trajectory in unnamed if trajectory.named]

    def _name(self, trajectories: Sequence[RowTrajectory]) -> None:
        """The recording may begin or end within a trajectory, so both of its ends are looked up."""
        ends = [
            (trajectory, trajectory.rows[end]) for trajectory in trajectories for end in (-1, 0)
        ]
        if not ends:
            return
        keys = [(trajectory.episode_id, trajectory.number, row.t) for trajectory, row in ends]
        for (trajectory, row), found in zip(ends, identify(self._store, *zip(*keys))):
            if found is not None and found[1] >= row.offset:
                trajectory.agent, trajectory.first_t = found[0], found[1] - row.offset
                trajectory.named = True

    def _rewards(
        self, trajectories: Sequence[RowTrajectory]
    ) -> dict[tuple[str, Hashable], dict[int, float]]:
        """By episode id and agent, then by step number."""
        found: dict[tuple[str, Hashable], dict[int, float]] = defaultdict(dict)
        if not trajectories:
            return found
        held = self._store.snapshot_by_id(trajectory.episode_id for trajectory in trajectories)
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
