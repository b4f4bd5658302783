"""The contents of an episode buffer."""

from __future__ import annotations

from collections import OrderedDict, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np

from ....errors import ArgumentError
from ....model.columns import Array
from ....model.trajectory import EpisodeData
from ...buffers.contents import Contents, Steps
from ...buffers.episodes import padded
from ...remote.numbering import first_t
from ..buffer_internals import is_multi_agent, stored_episode
from ..episodes import as_rllib, is_sampled, parts_of, start_of, with_runners_mark
from ..units import ConnectorUnits
from .stored_episodes import EpisodeTrajectory, StoredEpisode
from .structure import Structure

if TYPE_CHECKING:
    from ...connection import Connection


class EpisodeContents(Contents[StoredEpisode, EpisodeTrajectory]):
    may_overflow = True

    def __init__(self, connection: Connection) -> None:
        super().__init__(
            connection, multi_agent=is_multi_agent(connection.algo.local_replay_buffer)
        )
        self.structure = Structure(self.buffer, self.backup)
        self.configured = self.capacity, self.alpha
        self.prioritized_type = "MultiAgent" * self.multi_agent + "PrioritizedEpisodeReplayBuffer"
        # By the id that RLlib knows, oldest first.
        self.held: OrderedDict[str, StoredEpisode] = OrderedDict()
        # Trajectories with removed steps, made-up ends or priorities of 0.
        self.marked: set[EpisodeTrajectory] = set()
        # Running episodes that were taken out, and have sent no chunk since.
        self.interrupted: set[str] = set()
        # RLlib's eviction knows no pins, and trips over an order or a size that it did not make.
        self.evicts = False
        # How many steps a sample spans, as last asked for.
        self.window = 1
        self._by_stored: dict[int, EpisodeTrajectory] = {}

    @property
    def capacity(self) -> int:
        return self.buffer.capacity

    @property
    def size(self) -> int:
        return self.structure.size

    @property
    def alpha(self) -> float | None:
        return self.structure.alpha

    @property
    def edited(self) -> bool:
        """Whether the buffer may rely on the wrappers."""
        return bool(self.marked) or self.evicts

    def units(self) -> ConnectorUnits:
        return ConnectorUnits(self.connection)

    def episodes(self) -> list[StoredEpisode]:
        return list(self.held.values())

    def trajectories(self) -> Iterator[EpisodeTrajectory]:
        for held in self.held.values():
            yield from held.trajectories.values()

    def trajectories_of(self, stored: Iterable[Any]) -> Iterator[EpisodeTrajectory]:
        return map(self._by_stored.__getitem__, map(id, stored))

    def sync(self) -> None:
        episodes, held = self.buffer.episodes, self.held
        while held:
            oldest = next(iter(held.values()))
            if stored_episode(self.buffer, oldest.whole.id_) is oldest.whole:
                break
            self._leave(oldest)
            oldest.release()
        if new := len(episodes) - len(held):
            for episode in list(islice(reversed(episodes), new))[::-1]:
                self._enter(StoredEpisode(episode))

    def take_in(self, chunks: Sequence[Any], iteration: int) -> None:
        """Call this when RLlib has added `chunks`."""
        self.sync()
        self.version, self.additions = self.version + 1, self.additions + 1
        for chunk in chunks:
            self.interrupted.discard(chunk.id_)
            held = self.held.get(chunk.id_)
            if held is not None and self.multi_agent:
                held.find_trajectories()
                self._by_stored.update((id(t.stored), t) for t in held.trajectories.values())
            for agent, part in parts_of(chunk).items():
                if held is None:
                    self.departures.note(chunk.id_, agent, part.t)
                elif len(part) and agent in held.trajectories:
                    self._arrive(held.trajectories[agent], part, iteration)
            if chunk.is_done:
                self.doomed.pop(chunk.id_, None)

    def priorities(self, trajectories: Sequence[EpisodeTrajectory]) -> Array:
        lengths = [len(trajectory) for trajectory in trajectories]
        priorities = np.ones(sum(lengths))
        if self.structure.prioritized and trajectories:
            self.locate(trajectories)
            leaves = np.concatenate([trajectory.leaves for trajectory in trajectories])
            for module in {trajectory.module for trajectory in trajectories}:
                own = np.repeat(
                    [trajectory.module == module for trajectory in trajectories], lengths
                )
                if own.any():
                    priorities[own] = self.structure.lane(module).priorities(leaves[own])
        return priorities

    def back_up_steps(self, trajectories: Iterable[EpisodeTrajectory]) -> None:
        self.backup.keep(self.marked)
        super().back_up_steps(trajectories)

    def set_priorities(
        self, trajectory: EpisodeTrajectory, offsets: Array, priorities: Array
    ) -> None:
        self.locate([trajectory])
        hidden = padded(trajectory.hidden, len(trajectory))[offsets]
        self.structure.lane(trajectory.module).write(trajectory.leaves[offsets], priorities, hidden)
        if not priorities.all():
            self.marked.add(trajectory)

    def set_alpha(self, alpha: float) -> None:
        by_module: dict[Hashable, list[EpisodeTrajectory]] = defaultdict(list)
        for trajectory in self.trajectories():
            by_module[trajectory.module].append(trajectory)
        priorities = {module: self.priorities(own) for module, own in by_module.items()}
        self.structure.alpha = alpha
        for module, own in by_module.items():
            leaves = np.concatenate([trajectory.leaves for trajectory in own])
            hidden = np.concatenate(
                [padded(trajectory.hidden, len(trajectory)) for trajectory in own]
            )
            self.structure.lane(module).write(leaves, priorities[module], hidden)

    def set_pinned(self, held: StoredEpisode, pinned: bool) -> None:
        super().set_pinned(held, pinned)
        self.evicts |= pinned

    def set_window(self, window: int) -> None:
        if window != self.window:
            self.window = window
            self.apply_marks(list(self.marked))

    def apply_marks(self, trajectories: Sequence[EpisodeTrajectory]) -> None:
        """Hide the samples that the trajectories' marks forbid, and bring back the others."""
        self.locate(trajectories)
        for trajectory in trajectories:
            before, now = (
                padded(trajectory.hidden, len(trajectory)),
                trajectory.blocked(self.window),
            )
            changed, lane = np.flatnonzero(before != now), self.structure.lane(trajectory.module)
            trajectory.hidden = now
            if trajectory.has_marks:
                self.marked.add(trajectory)
            if len(changed) and lane.prioritized:
                leaves = trajectory.leaves[changed]
                lane.write(leaves, lane.priorities(leaves), now[changed])
            elif len(changed):
                index, listed = self.structure.index_of(trajectory.held), int((~before).sum())
                lane.reopen(index, trajectory.agent, listed, np.flatnonzero(~now))
                self.evicts = True

    def locate(self, trajectories: Iterable[EpisodeTrajectory]) -> None:
        """Find the leaves of steps that came since the last look, searching from the newest."""
        if not self.structure.prioritized:
            return
        lacking: dict[Hashable, list[EpisodeTrajectory]] = defaultdict(list)
        for trajectory in trajectories:
            if len(trajectory.leaves) < len(trajectory):
                lacking[trajectory.module].append(trajectory)
        for module, own in lacking.items():
            self._locate(module, list(dict.fromkeys(own)))

    def build(self, data: EpisodeData, *, keeps_id: bool = False) -> StoredEpisode:
        # Sequences bring their model outputs into the batch, where all must have the same.
        return StoredEpisode(as_rllib(with_runners_mark(data), data.id if keeps_id else None))

    def room_for(self, episodes: Iterable[StoredEpisode], chunks: Sequence[Any] = ()) -> int:
        joined = [self.held[chunk.id_] for chunk in chunks if chunk.id_ in self.held]
        return sum(held.size for held in {*episodes, *joined}) + sum(map(len, chunks))

    def victims(self, episodes: Sequence[StoredEpisode], capacity: int) -> list[StoredEpisode]:
        return _oldest_unpinned(episodes, self.room_for(episodes) - capacity)

    def make_room(self, episodes: Sequence[Any], *, for_good: bool = False) -> list[StoredEpisode]:
        """Evict what has to go for `episodes` to fit, and return it."""
        excess = self.size + sum(map(len, episodes)) - self.capacity
        victims = _oldest_unpinned(self.held.values(), excess)
        if for_good:
            self.discard(victims)
        else:
            self._park(victims)
            self._take_out(victims)
        if not self.structure.has_leaves_for(episodes):
            self.refill(self.episodes(), coming=episodes)
        return victims

    def admit(self, episodes: Sequence[StoredEpisode]) -> list[StoredEpisode]:
        wholes = [held.whole for held in episodes]
        out = self.make_room(wholes)
        self.structure.append(wholes)
        for held in episodes:
            # RLlib stores a copy.
            held.follow(stored_episode(self.buffer, held.whole.id_))
            self._enter(held)
        self.locate(trajectory for held in episodes for trajectory in held.trajectories.values())
        self.evicts = True
        return out

    def discard(self, episodes: Sequence[StoredEpisode]) -> None:
        self._take_out(episodes)
        for held in episodes:
            held.release()

    def replace(self, episodes: Sequence[StoredEpisode], capacity: int) -> None:
        self.buffer.capacity = capacity
        self.refill(episodes)

    def refill(self, episodes: Sequence[StoredEpisode], coming: Sequence[Any] = ()) -> None:
        """Hold just these, with leaves to spare for the `coming` episodes."""
        present, staying = self.episodes(), set(episodes)
        self._park(present)
        for held in present:
            self._leave(held, departs=held not in staying)
        trajectories = [
            trajectory for held in episodes for trajectory in held.trajectories.values()
        ]
        self.marked = {t for t in trajectories if t.has_marks or not np.all(t.parked)}
        self.structure.refill(episodes, coming)
        for held in episodes:
            self._enter(held)
        self.apply_marks(list(self.marked))
        self.evicts = True

    def prepare_return(
        self, parked: Sequence[StoredEpisode], staying: Sequence[StoredEpisode], *, late: bool
    ) -> None:
        ids = {held.whole.id_ for held in staying}
        for held in parked:
            # It has missed chunks, and could not take the next.
            if held.whole.id_ in ids or (late and held.may_continue):
                self.backup.keep(*held.written_parts())
                held.rename()

    def is_chunk(self, item: Any) -> bool:
        return is_sampled(item)

    def check_chunks(self, chunks: Sequence[Any]) -> None:
        if any((None not in parts_of(chunk)) != self.multi_agent for chunk in chunks):
            raise ArgumentError(
                "These episodes were sampled by an algorithm with another number of agents. Give "
                "those that this inspector's sample() returned."
            )

    def add_chunks(self, chunks: Sequence[Any]) -> None:
        together: dict[str, Any] = {}
        for chunk in chunks:
            if chunk.id_ in together:
                self.buffer.add(list(together.values()))
                together.clear()
            held = self.held.get(chunk.id_)
            if held is not None and self.backup.active:
                self.backup.keep(*held.written_parts())
            if held is not None and not held.continues_with(chunk):
                # A chunk was skipped or comes again. RLlib would raise with half of it added.
                if start_of(chunk) < start_of(held.whole) + held.size:
                    held.copy = self.next_copy(chunk.id_)
                self.structure.rename(held)
                self.held = OrderedDict((each.whole.id_, each) for each in self.held.values())
            together[chunk.id_] = chunk
        self.buffer.add(list(together.values()))

    def steps_of(self, chunks: Sequence[Any]) -> Steps:
        starts: dict[EpisodeTrajectory, int] = {}
        for chunk in chunks:
            trajectories = self.held[chunk.id_].trajectories if chunk.id_ in self.held else {}
            for agent, part in parts_of(chunk).items():
                if agent in trajectories:
                    starts.setdefault(trajectories[agent], first_t(part))
        return [(t, np.arange(max(start - t.first_t, 0), len(t))) for t, start in starts.items()]

    def _indexes(self) -> Iterator[Any]:
        yield from (self.held, self.marked, self.interrupted, self._by_stored)
        yield from self.structure.indexes()

    def _take_out(self, episodes: Sequence[StoredEpisode]) -> None:
        if episodes:
            self.structure.drop(episodes)
        for held in episodes:
            self._leave(held)

    def _park(self, episodes: Sequence[StoredEpisode]) -> None:
        trajectories = [
            trajectory for held in episodes for trajectory in held.trajectories.values()
        ]
        stops = np.cumsum([len(trajectory) for trajectory in trajectories], dtype=int)
        for trajectory, priorities in zip(
            trajectories, np.split(self.priorities(trajectories), stops)
        ):
            trajectory.parked = priorities

    def _enter(self, held: StoredEpisode) -> None:
        self.held[held.whole.id_], held.present = held, True
        self.interrupted.discard(held.whole.id_)
        self._by_stored.update(
            (id(trajectory.stored), trajectory) for trajectory in held.trajectories.values()
        )
        self.set_pinned(held, held.pinned)
        self.version += 1

    def _leave(self, held: StoredEpisode, *, departs: bool = True) -> None:
        del self.held[held.whole.id_]
        held.present = False
        self.pinned.discard(held)
        if departs and self.evicts and held.may_continue:
            self.interrupted.add(held.whole.id_)
        for trajectory in held.trajectories.values():
            self.marked.discard(trajectory)
            self._by_stored.pop(id(trajectory.stored), None)
            if departs:
                self.departures.note(
                    trajectory.episode_id, trajectory.agent, trajectory.first_t + len(trajectory)
                )
        self.version += 1

    def _arrive(self, trajectory: EpisodeTrajectory, part: Any, iteration: int) -> None:
        start = first_t(part) - trajectory.first_t
        if start < 0:
            # RLlib added this chunk, evicted it, and began the episode anew with a later one.
            return
        trajectory.note_arrival(start, iteration)
        if not start and trajectory.first_t and trajectory.agent is not None:
            _count_from_zero(trajectory)
        if self.alpha == 0:
            self.locate([trajectory])
        if (arrived := self.doomed.get(trajectory.episode_id)) is not None:
            offsets = np.arange(start, min(start + len(part), len(trajectory)))
            arrived.append((trajectory, offsets))
            trajectory.removed[offsets] = True
            self.apply_marks([trajectory])

    def _locate(self, module: Hashable, trajectories: list[EpisodeTrajectory]) -> None:
        lane = self.structure.lane(module)
        index_of = self.structure.index_of
        news = lane.last_leaves(
            {(index_of(t.held), t.agent): len(t) - len(t.leaves) for t in trajectories}
        )
        lane.meet(np.concatenate(news))
        for trajectory, new in zip(trajectories, news):
            self.backup.keep(trajectory)
            trajectory.leaves = np.concatenate([trajectory.leaves, new])


def _oldest_unpinned(episodes: Iterable[StoredEpisode], excess: int) -> list[StoredEpisode]:
    """Enough of them to free `excess` steps, if they can."""
    chosen = []
    for held in episodes:
        if excess <= 0:
            break
        if not held.pinned:
            chosen.append(held)
            excess -= held.size
    return chosen


def _count_from_zero(trajectory: EpisodeTrajectory) -> None:
    """RLlib looks a sample's offset up in the agent's clock, and raises if it starts later."""
    clock = trajectory.held.whole.env_t_to_agent_t[trajectory.agent]
    # Ray 2.50 counts a chunk's own steps from 0, and those of later chunks from the episode's start.
    known = range(trajectory.first_t + len(trajectory) + 1)
    clock.data = [*known, *clock.data]
    clock.lookback += len(known)
