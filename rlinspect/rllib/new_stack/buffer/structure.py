"""Changes to which episodes a buffer holds, keeping every index and counter as RLlib would."""

from __future__ import annotations

from collections import Counter, defaultdict, deque
from collections.abc import Hashable, Iterator, Mapping, Sequence
from itertools import count, repeat
from typing import Any

import numpy as np
from ray.rllib.execution.segment_tree import SegmentTree
from ray.rllib.utils.replay_buffers import (
    EpisodeReplayBuffer,
)

from ...buffers.backup import Backup, attributes_of
from ...remote.internals import modules_of
from ..buffer_internals import is_multi_agent, is_prioritized
from ..episodes import module_of, parts_of
from .lanes import Entry, Lane
from .stored_episodes import EpisodeTrajectory, StoredEpisode

CONTAINERS = (list, dict, deque)
# The attributes whose size follows from the capacity.
_TREES = (
    "_sum_segment",
    "_min_segment",
    "_module_to_sum_segment",
    "_module_to_min_segment",
    "_module_to_free_nodes",
)
_PER_AGENT_METRICS = [
    f"{who}_to_num_{what}_{how}"
    for who in ("agent", "module")
    for what in ("episodes", "steps")
    for how in ("added", "evicted")
]


def _leaves(capacity: int) -> int:
    """RLlib gives its trees twice the next power of two."""
    return 2 << (int(capacity) - 1).bit_length()


class Structure:
    def __init__(self, buffer: Any, backup: Backup | None = None) -> None:
        self._buffer, self._backup = buffer, backup or Backup()
        self.multi_agent = is_multi_agent(buffer)
        self.prioritized = is_prioritized(buffer)
        self._lanes: dict[Hashable, Lane] = {}

    @property
    def size(self) -> int:
        return self._buffer._num_timesteps

    @property
    def alpha(self) -> float | None:
        return float(self._buffer._alpha) if self.prioritized else None

    @alpha.setter
    def alpha(self, alpha: float | None) -> None:
        self._buffer._alpha = alpha

    def lane(self, module: Hashable) -> Lane:
        if module not in self._lanes:
            self._lanes[module] = Lane(
                self._buffer, module, self._backup, prioritized=self.prioritized
            )
        return self._lanes[module]

    def modules(self) -> list[Hashable]:
        """The lanes that samples are drawn from."""
        return list(self._buffer._module_to_indices) if self.multi_agent else [None]

    def indexes(self) -> Iterator[Any]:
        """The containers that RLlib writes to when episodes come and go."""
        for value in attributes_of(self._buffer).values():
            # It has one of these for whatever it keeps by module.
            for part in (value, *value.values()) if isinstance(value, defaultdict) else (value,):
                if isinstance(part, SegmentTree):
                    yield from (part, part.value)
                elif isinstance(part, CONTAINERS):
                    yield part

    def index_of(self, held: StoredEpisode) -> int:
        return self._buffer.episode_id_to_index[held.whole.id_]

    def rename(self, held: StoredEpisode) -> None:
        index = self._buffer.episode_id_to_index.pop(held.whole.id_)
        held.rename()
        self._buffer.episode_id_to_index[held.whole.id_] = index

    def has_leaves_for(self, episodes: Sequence[Any]) -> bool:
        if not self.prioritized:
            return True
        needs = self._steps_by_lane(episodes)
        return all(self.lane(module).free_leaves >= steps for module, steps in needs.items())

    def newest_that_fit(self, episodes: Sequence[StoredEpisode]) -> list[StoredEpisode]:
        """As many as the trees of a new buffer of this capacity have leaves for."""
        steps: Counter[Hashable] = Counter()
        for first in reversed(range(len(episodes))):
            steps += self._steps_by_lane([episodes[first].whole])
            if max(steps.values(), default=0) > _leaves(self._buffer.capacity):
                return list(episodes[first + 1 :])
        return list(episodes)

    def append(self, episodes: Sequence[Any]) -> None:
        """RLlib's own `add`, without its eviction and without any wrapper."""
        buffer, capacity = self._buffer, self._buffer.capacity
        buffer.capacity = float("inf")
        try:
            type(buffer).add(buffer, list(episodes))
        finally:
            buffer.capacity = capacity

    def drop(self, episodes: Sequence[StoredEpisode]) -> None:
        """Take episodes out, from anywhere. Those after the last of them keep their indexes."""
        buffer, first = self._buffer, self._buffer._num_episodes_evicted
        gone = {buffer.episode_id_to_index.pop(held.whole.id_) for held in episodes}
        front = {index: buffer.episodes.popleft() for index in range(first, max(gone) + 1)}
        kept = [index for index in front if index not in gone]
        buffer._num_episodes_evicted += len(gone)
        moved = dict(zip(kept, count(buffer._num_episodes_evicted)))
        buffer.episodes.extendleft(front[index] for index in reversed(kept))
        buffer.episode_id_to_index.update((front[old].id_, new) for old, new in moved.items())
        for module in {None, *self.modules()}:
            self.lane(module).drop(gone, moved)
        steps = sum(held.size for held in episodes)
        buffer._num_timesteps -= steps
        for held in episodes if self.multi_agent else ():
            buffer._num_agent_timesteps -= held.whole.agent_steps()
            # For an agent that it lacks, RLlib would ask the mapping function, which may be random.
            modules_of(held.whole).update((a, t.module) for a, t in held.trajectories.items())
            buffer._evict_module_episodes(held.whole)
        EpisodeReplayBuffer._update_add_metrics(
            buffer,
            num_episodes_added=0,
            num_env_steps_added=0,
            num_episodes_evicted=len(gone),
            num_env_steps_evicted=steps,
            **{name: {} for name in _PER_AGENT_METRICS},
        )

    def refill(self, episodes: Sequence[StoredEpisode], coming: Sequence[Any] = ()) -> None:
        """Make the buffer hold just these parked episodes, with leaves to spare for `coming`."""
        buffer, first = self._buffer, self._buffer._num_episodes_evicted
        wholes = [held.whole for held in episodes]
        if self.prioritized:
            most = max(self._steps_by_lane([*wholes, *coming]).values())
            fresh = type(buffer)(buffer.capacity if most <= _leaves(buffer.capacity) else most)
            vars(buffer).update({n: getattr(fresh, n) for n in _TREES if hasattr(fresh, n)})
        buffer.episodes = deque(wholes)
        buffer.episode_id_to_index = {e.id_: i for i, e in enumerate(wholes, first)}
        buffer._num_timesteps = sum(map(len, wholes))
        trajectories: dict[Hashable, list[tuple[int, EpisodeTrajectory]]] = {
            m: [] for m in self.modules()
        }
        for index, held in enumerate(episodes, first):
            for trajectory in held.trajectories.values():
                trajectories.setdefault(trajectory.module, []).append((index, trajectory))
        for module, own in trajectories.items():
            self._refill_lane(module, own)
        if self.multi_agent:
            self._refill_env_steps(wholes, trajectories)

    def _refill_lane(
        self, module: Hashable, trajectories: list[tuple[int, EpisodeTrajectory]]
    ) -> None:
        entries: list[Entry] = []
        priorities = [np.zeros(0)]
        for index, trajectory in trajectories:
            assert trajectory.parked is not None
            priorities.append(trajectory.parked)
            if self.prioritized:
                trajectory.leaves = np.arange(
                    len(entries), len(entries) + len(trajectory), dtype=np.int32
                )
            owner = (index,) if module is None else (index, trajectory.agent)
            entries += self._entries(owner, len(trajectory), len(entries))
            trajectory.parked, trajectory.hidden = None, trajectory.hidden[:0]
        self.lane(module).refill(entries, np.concatenate(priorities))

    def _refill_env_steps(
        self,
        episodes: list[Any],
        trajectories: Mapping[Hashable, list[tuple[int, EpisodeTrajectory]]],
    ) -> None:
        buffer = self._buffer
        entries: list[Entry] = []
        for index, episode in enumerate(episodes, buffer._num_episodes_evicted):
            entries += self._entries((index,), len(episode), len(entries))
        self.lane(None).refill(entries, np.ones(len(entries)))
        steps = {
            module: sum(len(trajectory) for _, trajectory in own)
            for module, own in trajectories.items()
        }
        buffer._num_agent_timesteps = sum(steps.values())
        buffer._num_module_timesteps = defaultdict(int, steps)
        buffer._num_module_episodes = defaultdict(
            int, {m: len(own) for m, own in trajectories.items()}
        )

    def _entries(self, owner: Entry, length: int, first_leaf: int) -> list[Entry]:
        leaves = [count(first_leaf)] if self.prioritized else []
        return list(zip(*map(repeat, owner), range(length), *leaves))

    def _steps_by_lane(self, episodes: Sequence[Any]) -> Counter[Hashable]:
        steps: Counter[Hashable] = Counter({None: sum(map(len, episodes))})
        for episode in episodes if self.multi_agent else ():
            for agent, part in parts_of(episode).items():
                steps[module_of(episode, agent)] += len(part)
        return steps
