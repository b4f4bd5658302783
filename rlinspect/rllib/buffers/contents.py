"""What a buffer holds, kept in step with it, and the changes that edits are made of."""

from __future__ import annotations

import threading
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from ...interrupts import uninterrupted
from ...model.columns import Array
from ...model.trajectory import EpisodeData
from .backup import Backup
from .departures import Departures
from .episodes import BufferEpisode, BufferTrajectory

if TYPE_CHECKING:
    from ..connection import Connection
    from ..units import Units

H = TypeVar("H", bound=BufferEpisode)
T = TypeVar("T", bound=BufferTrajectory)
# Some steps: each trajectory with their offsets.
Steps = list[tuple[BufferTrajectory, Array]]


class Contents(ABC, Generic[H, T]):
    """Hold `lock` for any use. It is held only for single calls, never for a whole train step."""

    # The type in `replay_buffer_config` that is like this buffer's, with priorities.
    prioritized_type: str
    # Whether RLlib itself can leave it with more than its capacity.
    may_overflow: bool
    # The capacity and alpha that RLlib's own state is meant for.
    configured: tuple[int, float | None]

    def __init__(self, connection: Connection, *, multi_agent: bool) -> None:
        self.connection, self.buffer = connection, connection.algo.local_replay_buffer
        self.multi_agent = multi_agent
        self.lock = threading.RLock()
        self.backup, self.departures = Backup(), Departures()
        # Called when `set_state` has replaced the contents.
        self.on_restore: list[Callable[[], None]] = []
        self.pinned: set[H] = set()
        # Running episodes whose later steps are to be removed too, with those that were.
        self.doomed: dict[str, Steps] = {}
        # These count the changes of any kind, and the calls of `add`.
        self.version = self.additions = 0
        self._copies: dict[str, int] = defaultdict(int)

    # Looking

    @property
    @abstractmethod
    def capacity(self) -> int: ...

    @property
    @abstractmethod
    def size(self) -> int:
        """How much of the capacity is used."""

    @property
    @abstractmethod
    def alpha(self) -> float | None:
        """None for a buffer without priorities."""

    @abstractmethod
    def episodes(self) -> list[H]:
        """The oldest first."""

    @abstractmethod
    def trajectories(self) -> Iterator[T]:
        """Those that can be listed, the oldest episode's first."""

    @abstractmethod
    def priorities(self, trajectories: Sequence[T]) -> Array:
        """Those of all the trajectories' steps, end to end. In a uniform buffer, each is 1."""

    @abstractmethod
    def units(self) -> Units: ...

    @abstractmethod
    def sync(self) -> None:
        """Follow what has been done to the buffer behind the wrappers' backs."""

    def read_recording(self, *, complete: bool) -> None:
        """Learn what only the recording tells. `complete` says that no steps are on their way."""

    def locate(self, trajectories: Iterable[T]) -> None:
        """Prepare, in one search, for reading or setting the priorities of many trajectories."""

    @property
    def row_count(self) -> int:
        return sum(held.row_count for held in self.episodes())

    @property
    def pinned_size(self) -> int:
        return self.room_for(self.pinned)

    # Changing all or nothing

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """A block whose changes are rolled back if it raises, as far as they were backed up."""
        with self.backup.transaction():
            self.backup.keep(self, self.buffer, self.pinned, self.doomed, self._copies)
            yield

    def back_up_steps(self, trajectories: Iterable[T]) -> None:
        """Call this before changing the values or the marks of these trajectories."""
        for trajectory in trajectories:
            self.backup.keep(trajectory.removed, trajectory, *trajectory.written_parts())

    def back_up_episodes(self, parked: Iterable[H] = ()) -> None:
        """Call this before changing which episodes it holds, with any that an undo brings back."""
        self.backup.keep(*self._indexes(), *self.doomed.values())
        for held in (*self.episodes(), *parked):
            self.backup.keep(held, *held.trajectories.values())

    @abstractmethod
    def _indexes(self) -> Iterator[Any]:
        """The containers, RLlib's and ours, that adding or taking out an episode writes to."""

    @contextmanager
    def restoring(self) -> Iterator[None]:
        """Around RLlib's `set_state`. A state that it refuses changes nothing."""
        with uninterrupted(), self.lock:
            self.sync()
            with self.transaction():
                self.back_up_episodes()
                self.doomed.clear()
                yield
            self.version += 1
            for listener in self.on_restore:
                listener()
        self.connection.store.changed()

    # Changing steps

    @abstractmethod
    def apply_marks(self, trajectories: Sequence[T]) -> None:
        """Make the samples obey the trajectories' removals and ends, as they now stand."""

    @abstractmethod
    def set_priorities(self, trajectory: T, offsets: Array, priorities: Array) -> None: ...

    @abstractmethod
    def set_alpha(self, alpha: float) -> None: ...

    def set_pinned(self, held: H, pinned: bool) -> None:
        self.backup.keep(held)
        held.pinned = pinned
        (self.pinned.add if pinned else self.pinned.discard)(held)

    def unpin_overgrown(self, held: H, episode_id: str) -> None:
        self.set_pinned(held, False)
        self.connection.store.report.notice(
            "replay-unpinned",
            f"The pinned episode {episode_id} grew past the replay buffer's capacity, and is "
            "pinned no longer. Make room with ins.replay.resize().",
        )

    def warn_of_nothing_to_draw(self, why: str) -> None:
        self.connection.store.report.notice(
            "replay-empty",
            "The replay buffer had nothing to sample, so training skips its updates until there "
            f"is. {why}",
        )

    # Changing which episodes it holds

    @abstractmethod
    def build(self, data: EpisodeData, *, keeps_id: bool = False) -> H:
        """A parked episode with the same trajectories in the same order, from the module's units.

        `keeps_id` says that no other has its id, and that no runner will continue it.
        """

    @abstractmethod
    def room_for(self, episodes: Iterable[H], chunks: Sequence[Any] = ()) -> int:
        """The capacity that these need, with sampled `chunks` and the episodes that those join."""

    @abstractmethod
    def victims(self, episodes: Sequence[H], capacity: int) -> list[H]:
        """The first of the unpinned episodes, enough for the rest to fit if they can."""

    @abstractmethod
    def admit(self, episodes: Sequence[H]) -> list[H]:
        """Add built episodes, which must fit beside the pinned. Returns those parked to make room."""

    @abstractmethod
    def discard(self, episodes: Sequence[H]) -> None:
        """Take episodes out for good."""

    @abstractmethod
    def replace(self, episodes: Sequence[H], capacity: int) -> None:
        """Hold just these, which are present or parked. The others are parked."""

    def prepare_return(self, parked: Sequence[H], staying: Sequence[H], *, late: bool) -> None:
        """Before an undo brings episodes back. It is `late` if steps were added in the meantime."""

    def next_copy(self, episode_id: str) -> int:
        self._copies[episode_id] += 1
        return self._copies[episode_id]

    def reserve_copy(self, episode_id: str, copy: int) -> None:
        if copy:
            self._copies[episode_id] = max(self._copies[episode_id], copy)

    # Adding chunks: what the runners sampled

    @abstractmethod
    def is_chunk(self, item: Any) -> bool:
        """Whether `ins.sample()` returns such things."""

    @abstractmethod
    def check_chunks(self, chunks: Sequence[Any]) -> None:
        """Raise if they are another algorithm's."""

    @abstractmethod
    def add_chunks(self, chunks: Sequence[Any]) -> None:
        """Add them as `train()` does."""

    @abstractmethod
    def steps_of(self, chunks: Sequence[Any]) -> Steps:
        """What the buffer holds of the chunks that were added last."""


# The layers above never need to know whose episodes and trajectories they handle.
AnyContents = Contents[Any, Any]
