"""A buffer's episodes, where they are RLlib's own episode objects."""

from __future__ import annotations

import uuid
from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np
import tree
from ray.rllib.env.single_agent_episode import SingleAgentEpisode
from ray.rllib.env.utils.infinite_lookback_buffer import InfiniteLookbackBuffer

from ....model.columns import Array
from ....model.trajectory import Trajectory, take
from ...buffers.backup import attributes_of
from ...buffers.episodes import NO_FLAGS, NO_NUMBERS, BufferEpisode, BufferTrajectory
from ...stacking import stacked
from ..episodes import decision_times, module_of, parts_of, start_of
from ..origins import RECORDED_AS, recorded_as


class StoredEpisode(BufferEpisode):
    """It stays the same object when its place or its id changes."""

    __slots__ = ("whole",)
    trajectories: dict[Hashable, EpisodeTrajectory]

    def __init__(self, whole: Any) -> None:
        super().__init__()
        self.whole, self.trajectories = whole, {}
        self.find_trajectories()

    @property
    def size(self) -> int:
        """The env steps that count against the capacity, removed ones too."""
        return len(self.whole)

    @property
    def may_continue(self) -> bool:
        """Whether a runner may still send chunks of it."""
        renamed = any(RECORDED_AS in t.stored.custom_data for t in self.trajectories.values())
        return not (self.whole.is_done or renamed)

    def continues_with(self, chunk: Any) -> bool:
        return not self.whole.is_done and start_of(chunk) == start_of(self.whole) + self.size

    def find_trajectories(self) -> None:
        for agent, stored in parts_of(self.whole).items():
            if agent not in self.trajectories:
                self.trajectories[agent] = EpisodeTrajectory(self, agent, stored)

    def follow(self, whole: Any) -> None:
        """From now on, stand for this copy of the episode."""
        self.whole = whole
        for agent, stored in parts_of(whole).items():
            self.trajectories[agent].stored = stored

    def rename(self) -> None:
        """Take a new id, so that chunks under the old one start an episode of their own."""
        self.whole.id_ = uuid.uuid4().hex
        for trajectory in self.trajectories.values():
            trajectory.stored.custom_data[RECORDED_AS] = (trajectory.episode_id, trajectory.first_t)
            if trajectory.agent is not None:
                trajectory.stored.multi_agent_episode_id = self.whole.id_

    def written_parts(self) -> Iterator[Any]:
        """The objects that a further chunk or a new id writes to."""
        yield from (
            self.trajectories,
            *(trajectory.arrivals for trajectory in self.trajectories.values()),
        )
        yield from _nested(self.whole)

    def release(self) -> None:
        """Let go of an evicted episode's data, which the history would otherwise keep alive."""
        self.whole = None
        for trajectory in self.trajectories.values():
            trajectory.stored = trajectory.recorded = None


class EpisodeTrajectory(BufferTrajectory):
    __slots__ = ("hidden", "leaves", "stored")
    held: StoredEpisode

    def __init__(self, held: StoredEpisode, agent: Hashable, stored: Any) -> None:
        module = None if agent is None else module_of(held.whole, agent)
        episode_id, first_t = recorded_as(held.whole, stored)
        super().__init__(held, episode_id, agent, module, first_t)
        self.stored: Any = stored
        # The leaves found so far, and which samples are hidden at present.
        self.leaves: Array = NO_NUMBERS
        self.hidden: Array = NO_FLAGS

    def __len__(self) -> int:
        return self.stored.t - self.stored.t_started

    @property
    def ending(self) -> tuple[bool, bool]:
        return bool(self.stored.is_terminated), bool(self.stored.is_truncated)

    def set_ending(self, flags: tuple[bool, bool]) -> None:
        self.stored.is_terminated, self.stored.is_truncated = flags

    @property
    def output_names(self) -> tuple[str, ...]:
        outputs = self.stored.extra_model_outputs
        return tuple(name for name, values in outputs.items() if len(values) == len(self))

    def rewards(self) -> Array:
        return np.asarray(self.stored.rewards.get(), float)

    def observations(self, offsets: Array) -> Any:
        return _read(self.stored.observations, offsets)

    def actions(self, offsets: Array) -> Any:
        return _read(self.stored.actions, offsets)

    def infos(self) -> list[Any]:
        return list(self.stored.infos.get())

    def set_rewards(self, offsets: Array, rewards: Array) -> None:
        values = self.stored.rewards
        if values.finalized:
            # An env that pays whole numbers leaves an array that would round the new ones.
            values.data = values.data.astype(float)
            values.data[offsets + values.lookback] = rewards
        else:
            values.data = list(values.data)
            values.set(rewards.tolist(), at_indices=offsets.tolist())

    def set_actions(self, offsets: Array, actions: Any) -> None:
        values = self.stored.actions
        values.data = (
            tree.map_structure(np.copy, values.data) if values.finalized else list(values.data)
        )
        for row, offset in enumerate(offsets.tolist()):
            values.set(take(actions, row), at_indices=offset)

    def written_parts(self) -> tuple[Any, ...]:
        # Their data is replaced and never written to, since a copy or a state may share it.
        return self.stored, self.stored.rewards, self.stored.actions

    def blocked(self, window: int) -> Array:
        """The starts from which `window` steps would touch a removed step or pass an end."""
        count, starts = len(self), np.arange(len(self))
        return self.run_stops() < np.minimum(starts + window, count)

    def runs(self) -> list[tuple[int, int]]:
        """The start and stop of each unbroken run of steps."""
        kept = np.flatnonzero(~self.removed)
        stops, firsts = np.unique(self.run_stops()[kept], return_index=True)
        return list(zip(kept[firsts].tolist(), stops.tolist()))

    def sliced(self, start: int, stop: int) -> Trajectory:
        stored, steps, arrivals = self.stored, slice(start, stop), slice(start, stop + 1)
        terminated, truncated = self.ending if stop == len(self) else (False, False)
        return Trajectory(
            stacked(stored.observations.get(arrivals)),
            stacked(stored.actions.get(steps)),
            self.rewards()[steps],
            self.infos()[arrivals],
            terminated,
            truncated,
            self.first_t + start,
            self.agent,
            self.module,
            None if self.agent is None else decision_times(self.held.whole, self.agent)[steps],
            {key: stacked(stored.extra_model_outputs[key].get(steps)) for key in self.output_names},
            (stored.observation_space, stored.action_space),
        )


def _read(values: Any, offsets: Array) -> Any:
    if values.finalized:
        return take(values.data, offsets + values.lookback)
    return stacked([values.data[place] for place in (offsets + values.lookback).tolist()])


def _nested(part: Any) -> Iterator[Any]:
    """An episode or a dict, and all within it that RLlib changes in place."""
    yield part
    for value in (part if isinstance(part, dict) else attributes_of(part)).values():
        if isinstance(value, (dict, SingleAgentEpisode, InfiniteLookbackBuffer)):
            yield from _nested(value)
        elif isinstance(value, (list, set)):
            yield value
