"""A buffer's episodes, with what rlinspect knows about each beyond what RLlib does."""

from __future__ import annotations

import itertools
import uuid
from collections.abc import Hashable
from typing import Any

import numpy as np

from ...episodes.fitting import take
from ...episodes.given import decision_times, parts_of, start_of
from ...episodes.plain import PlainTrack
from ...store.columns import Array
from ...store.packet import Block
from ..origins import RECORDED_AS
from ..plain_episodes import stacked

UNKNOWN_ITERATION = -1
_SERIALS = itertools.count()
_NO_FLAGS, _NO_NUMBERS = np.zeros(0, bool), np.zeros(0, np.int32)


class Held:
    """One of the buffer's episodes. It stays the same object when its place or its id changes."""

    __slots__ = ("copy", "phase", "pinned", "present", "tracks", "whole")

    def __init__(self, whole: Any, *, copy: int = 0, phase: str = "train") -> None:
        self.whole, self.copy, self.phase = whole, copy, phase
        self.pinned = self.present = False
        self.tracks: dict[Hashable, Track] = {}
        self.find_tracks()

    @property
    def size(self) -> int:
        """The env steps that count against the capacity, removed ones too."""
        return len(self.whole)

    @property
    def row_count(self) -> int:
        return sum(len(track) - int(track.removed.sum()) for track in self.tracks.values())

    @property
    def may_continue(self) -> bool:
        """Whether a runner may still send chunks of it."""
        renamed = any(RECORDED_AS in t.stored.custom_data for t in self.tracks.values())
        return not (self.whole.is_done or renamed)

    def continues_with(self, chunk: Any) -> bool:
        return not self.whole.is_done and start_of(chunk) == start_of(self.whole) + self.size

    def find_tracks(self) -> None:
        for agent, stored in parts_of(self.whole).items():
            if agent not in self.tracks:
                self.tracks[agent] = Track(self, agent, stored)

    def rename(self) -> None:
        """Take a new id, so that chunks under the old one start an episode of their own."""
        self.whole.id_ = uuid.uuid4().hex
        for track in self.tracks.values():
            track.stored.custom_data[RECORDED_AS] = (track.episode_id, track.first_t)
            if track.agent is not None:
                track.stored.multi_agent_episode_id = self.whole.id_

    def release(self) -> None:
        """Let go of an evicted episode's data, which the history would otherwise keep alive."""
        self.whole = None
        for track in self.tracks.values():
            track.stored = track.recorded = None


class Track:
    """One agent's steps in a held episode. An offset counts from the first that the buffer has."""

    __slots__ = (
        "_counts",
        "_removed",
        "agent",
        "arrivals",
        "ends",
        "episode_id",
        "first_t",
        "held",
        "hidden",
        "leaves",
        "module",
        "parked",
        "recorded",
        "serial",
        "stored",
    )

    def __init__(self, held: Held, agent: Hashable, stored: Any) -> None:
        self.held, self.agent, self.serial = held, agent, next(_SERIALS)
        self.stored: Any = stored
        self.module = None if agent is None else held.whole._agent_to_module_mapping[agent]
        own = (held.whole.id_, stored.t_started)
        self.episode_id, self.first_t = stored.custom_data.get(RECORDED_AS, own)
        # Offsets that were made terminal, though the episode goes on.
        self.ends: frozenset[int] = frozenset()
        # (offset, iteration) wherever the iteration that brought the steps changes.
        self.arrivals: list[tuple[int, int]] = []
        # For steps that the recording does not have: a block with their env values, and a row in it.
        self.recorded: tuple[Block, int] | None = None
        # The leaves found so far, and which samples are hidden at present.
        self.leaves: Array = _NO_NUMBERS
        self.hidden: Array = _NO_FLAGS
        # Its priorities, while it is out of the buffer.
        self.parked: Array | None = None
        self._removed: Array = _NO_FLAGS
        self._counts: Array = _NO_NUMBERS

    def __len__(self) -> int:
        return self.stored.t - self.stored.t_started

    @property
    def removed(self) -> Array:
        self._removed = padded(self._removed, len(self))
        return self._removed

    @property
    def has_marks(self) -> bool:
        return bool(self.ends) or bool(self._removed.any())

    @property
    def counts(self) -> Array:
        """How often each step was sampled."""
        self._counts = padded(self._counts, len(self))
        return self._counts

    @property
    def ending(self) -> tuple[bool, bool]:
        """Whether the last step is terminated, and whether truncated."""
        return bool(self.stored.is_terminated), bool(self.stored.is_truncated)

    @ending.setter
    def ending(self, flags: tuple[bool, bool]) -> None:
        self.stored.is_terminated, self.stored.is_truncated = flags

    @property
    def output_names(self) -> tuple[str, ...]:
        """The model outputs that every step has."""
        outputs = self.stored.extra_model_outputs
        return tuple(name for name, values in outputs.items() if len(values) == len(self))

    def note_arrival(self, offset: int, iteration: int) -> None:
        if not self.arrivals or self.arrivals[-1][1] != iteration:
            self.arrivals.append((offset, iteration))

    def iterations(self) -> Array:
        iterations = np.full(len(self), UNKNOWN_ITERATION)
        for offset, iteration in self.arrivals:
            iterations[offset:] = iteration
        return iterations

    def terminated(self) -> Array:
        flags = np.zeros(len(self), bool)
        flags[-1:] = self.stored.is_terminated
        if self.ends:
            flags[list(self.ends)] = True
        return flags

    def truncated(self) -> Array:
        flags = np.zeros(len(self), bool)
        flags[-1:] = self.stored.is_truncated
        return flags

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
            values.set(rewards.tolist(), at_indices=offsets.tolist())

    def set_actions(self, offsets: Array, actions: Any) -> None:
        for row, offset in enumerate(offsets.tolist()):
            self.stored.actions.set(take(actions, row), at_indices=offset)

    def blocked(self, window: int) -> Array:
        """The starts from which `window` steps would touch a removed step or pass an end."""
        count, starts = len(self), np.arange(len(self))
        return self._run_stops() < np.minimum(starts + window, count)

    def run_stop(self, offset: int) -> int:
        """The end of the unbroken run of steps that begins at `offset`."""
        return int(self._run_stops()[offset])

    def runs(self) -> list[tuple[int, int]]:
        """The start and stop of each unbroken run of steps."""
        kept = np.flatnonzero(~self.removed)
        stops, firsts = np.unique(self._run_stops()[kept], return_index=True)
        return list(zip(kept[firsts].tolist(), stops.tolist()))

    def plain(self, start: int, stop: int) -> PlainTrack:
        """Some steps in the module's units. The arrays may be views of the buffer's."""
        stored, steps, arrivals = self.stored, slice(start, stop), slice(start, stop + 1)
        terminated, truncated = self.ending if stop == len(self) else (False, False)
        return PlainTrack(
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

    def _run_stops(self) -> Array:
        stops = np.full(len(self), len(self))
        ends = np.array(list(self.ends), int)
        stops[ends] = ends + 1
        stops[self.removed] = np.flatnonzero(self.removed)
        return np.minimum.accumulate(stops[::-1])[::-1]


def padded(values: Array, length: int) -> Array:
    """`values`, with zeros for the steps that have come since."""
    if len(values) == length:
        return values
    longer = np.zeros(length, values.dtype)
    longer[: len(values)] = values
    return longer


def _read(values: Any, offsets: Array) -> Any:
    if values.finalized:
        return take(values.data, offsets + values.lookback)
    return stacked([values.data[place] for place in (offsets + values.lookback).tolist()])
