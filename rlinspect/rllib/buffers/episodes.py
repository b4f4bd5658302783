"""A buffer's episodes, with what rlinspect knows about each beyond what RLlib does."""

from __future__ import annotations

import itertools
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import numpy as np

from ...model.columns import Array
from ...model.packet import Block
from ...model.trajectory import Trajectory

UNKNOWN_ITERATION = -1
NO_FLAGS, NO_NUMBERS = np.zeros(0, bool), np.zeros(0, np.int32)
_SERIALS = itertools.count()


class BufferEpisode:
    """One of the buffer's episodes. It is parked while only an undo, or an edit under way, has it."""

    __slots__ = ("copy", "phase", "pinned", "present", "trajectories")
    # One for each agent.
    trajectories: Mapping[Hashable, BufferTrajectory]

    def __init__(self) -> None:
        self.copy, self.phase = 0, "train"
        self.pinned = self.present = False

    @property
    def row_count(self) -> int:
        return sum(trajectory.row_count for trajectory in self.trajectories.values())


class BufferTrajectory(ABC):
    """One agent's steps in a held episode.

    An offset counts from the first step that the buffer had, and stays with its step. What is read
    for each step has a place for the evicted ones too, whose values mean nothing.
    """

    __slots__ = (
        "_counts",
        "_removed",
        "agent",
        "arrivals",
        "ends",
        "episode_id",
        "evicted",
        "first_t",
        "held",
        "module",
        "parked",
        "recorded",
        "serial",
    )

    def __init__(
        self, held: BufferEpisode, episode_id: str, agent: Hashable, module: Hashable, first_t: int
    ) -> None:
        self.held, self.serial = held, next(_SERIALS)
        self.episode_id, self.agent, self.module, self.first_t = episode_id, agent, module, first_t
        # How many of its first steps have gone, from a buffer that evicts step by step.
        self.evicted = 0
        # Offsets that were made terminal, though the episode goes on.
        self.ends: frozenset[int] = frozenset()
        # (offset, iteration) wherever the iteration that brought the steps changes.
        self.arrivals: list[tuple[int, int]] = []
        # For steps that the recording does not have: a block with their env values, and a row in it.
        self.recorded: tuple[Block, int] | None = None
        # The priorities that it is to enter the buffer with.
        self.parked: Array | None = None
        self._removed: Array = NO_FLAGS
        self._counts: Array = NO_NUMBERS

    @abstractmethod
    def __len__(self) -> int: ...

    @property
    @abstractmethod
    def ending(self) -> tuple[bool, bool]:
        """Whether the last step is terminated, and whether truncated."""

    @abstractmethod
    def set_ending(self, flags: tuple[bool, bool]) -> None:
        """Follow this, like any change of `ends` or `removed`, with `Contents.apply_marks`."""

    @property
    @abstractmethod
    def output_names(self) -> tuple[str, ...]:
        """The model outputs that every step has."""

    @abstractmethod
    def rewards(self) -> Array:
        """Each step's own, whatever n_step is."""

    @abstractmethod
    def observations(self, offsets: Array) -> Any:
        """The offset after the last step has that step's next observation."""

    @abstractmethod
    def actions(self, offsets: Array) -> Any: ...

    @abstractmethod
    def infos(self) -> list[Any]:
        """One for each observation."""

    @abstractmethod
    def set_rewards(self, offsets: Array, rewards: Array) -> None: ...

    @abstractmethod
    def set_actions(self, offsets: Array, actions: Any) -> None: ...

    @abstractmethod
    def written_parts(self) -> Iterable[Any]:
        """The objects, beside itself and `removed`, that a change of its steps writes to."""

    @abstractmethod
    def sliced(self, start: int, stop: int) -> Trajectory:
        """Some steps in the module's units. The arrays may be views of the buffer's."""

    @property
    def size(self) -> int:
        """The steps that the buffer holds, removed ones too."""
        return len(self) - self.evicted

    @property
    def row_count(self) -> int:
        return self.size - int(np.count_nonzero(self._removed[self.evicted :]))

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

    def count(self, offset: int) -> None:
        """This runs for every sample, so it pads only when it must."""
        counts = self._counts if offset < len(self._counts) else self.counts
        counts[offset] += 1

    def still_held(self, offsets: Array) -> Array:
        """Those of the offsets that are in the buffer now."""
        return offsets[(offsets >= self.evicted) & self.held.present]

    def note_arrival(self, offset: int, iteration: int) -> None:
        if not self.arrivals or self.arrivals[-1][1] != iteration:
            self.arrivals.append((offset, iteration))

    def iterations(self) -> Array:
        iterations = np.full(len(self), UNKNOWN_ITERATION)
        for offset, iteration in self.arrivals:
            iterations[offset:] = iteration
        return iterations

    def made_terminal(self) -> Array:
        flags = np.zeros(len(self), bool)
        if self.ends:
            flags[list(self.ends)] = True
        return flags

    def terminated(self) -> Array:
        flags = self.made_terminal()
        flags[-1:] |= self.ending[0]
        return flags

    def truncated(self) -> Array:
        flags = np.zeros(len(self), bool)
        flags[-1:] = self.ending[1]
        return flags

    def run_stops(self) -> Array:
        """For each step, the end of the unbroken run that begins there. A removed one's is itself."""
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
