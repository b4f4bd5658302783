"""The contents of an episode buffer."""

from __future__ import annotations

from collections import OrderedDict, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np

from ....episodes.given import is_sampled, parts_of, start_of
from ....episodes.plain import PlainEpisode
from ....errors import ArgumentError
from ....model.columns import Array
from ...conversion import Units
from ...plain_episodes import as_rllib
from ...remote.numbering import first_t
from ..contents import Contents, Steps
from ..tracks import padded
from .structure import Structure, is_multi_agent
from .tracks import EpisodeTrack, HeldEpisode

if TYPE_CHECKING:
    from ...connection import Connection


class EpisodeContents(Contents[HeldEpisode, EpisodeTrack]):
    may_overflow = True

    def __init__(self, connection: Connection) -> None:
        super().__init__(
            connection, multi_agent=is_multi_agent(connection.algo.local_replay_buffer)
        )
        self.structure = Structure(self.buffer, self.backup)
        self.configured = self.capacity, self.alpha
        self.prioritized_type = "MultiAgent" * self.multi_agent + "PrioritizedEpisodeReplayBuffer"
        # By the id that RLlib knows, oldest first.
        self.held: OrderedDict[str, HeldEpisode] = OrderedDict()
        # Tracks with removed steps, made-up ends or priorities of 0.
        self.marked: set[EpisodeTrack] = set()
        # Running episodes that were taken out, and have sent no chunk since.
        self.interrupted: set[str] = set()
        # RLlib's eviction knows no pins, and trips over an order or a size that it did not make.
        self.evicts = False
        # How many steps a sample spans, as last asked for.
        self.window = 1
        self._by_stored: dict[int, EpisodeTrack] = {}

    @property
    def capacity(self) -> int:
        return self.buffer.capacity

    @property
    def size(self) -> int:
        return self.buffer._num_timesteps

    @property
    def alpha(self) -> float | None:
        return float(self.buffer._alpha) if self.structure.prioritized else None

    @property
    def edited(self) -> bool:
        """Whether the buffer may rely on the wrappers."""
        return bool(self.marked) or self.evicts

    def units(self) -> Units:
        return Units(self.connection)

    def helds(self) -> list[HeldEpisode]:
        return list(self.held.values())

    def tracks(self) -> Iterator[EpisodeTrack]:
        for held in self.held.values():
            yield from held.tracks.values()

    def track_of(self, stored: Any) -> EpisodeTrack:
        return self._by_stored[id(stored)]

    def sync(self) -> None:
        episodes, held = self.buffer.episodes, self.held
        while held:
            oldest = next(iter(held.values()))
            if self.structure.episode(oldest.whole.id_) is oldest.whole:
                break
            self._leave(oldest)
            oldest.release()
        if new := len(episodes) - len(held):
            for episode in list(islice(reversed(episodes), new))[::-1]:
                self._enter(HeldEpisode(episode))

    def take_in(self, chunks: Sequence[Any], iteration: int) -> None:
        """Call this when RLlib has added `chunks`."""
        self.sync()
        self.version, self.additions = self.version + 1, self.additions + 1
        for chunk in chunks:
            self.interrupted.discard(chunk.id_)
            held = self.held.get(chunk.id_)
            if held is not None and self.multi_agent:
                held.find_tracks()
                self._by_stored.update((id(t.stored), t) for t in held.tracks.values())
            for agent, part in parts_of(chunk).items():
                if held is None:
                    self.departures.note(chunk.id_, agent, part.t)
                elif len(part) and agent in held.tracks:
                    self._arrive(held.tracks[agent], part, iteration)
            if chunk.is_done:
                self.doomed.pop(chunk.id_, None)

    def priorities(self, tracks: Sequence[EpisodeTrack]) -> Array:
        lengths = [len(track) for track in tracks]
        priorities = np.ones(sum(lengths))
        if self.structure.prioritized and tracks:
            self.locate(tracks)
            leaves = np.concatenate([track.leaves for track in tracks])
            for module in {track.module for track in tracks}:
                own = np.repeat([track.module == module for track in tracks], lengths)
                if own.any():
                    priorities[own] = self.structure.lane(module).priorities(leaves[own])
        return priorities

    def back_up_steps(self, tracks: Iterable[EpisodeTrack]) -> None:
        self.backup.keep(self.marked)
        super().back_up_steps(tracks)

    def set_priorities(self, track: EpisodeTrack, offsets: Array, priorities: Array) -> None:
        self.locate([track])
        hidden = padded(track.hidden, len(track))[offsets]
        self.structure.lane(track.module).write(track.leaves[offsets], priorities, hidden)
        if not priorities.all():
            self.marked.add(track)

    def set_alpha(self, alpha: float) -> None:
        by_module: dict[Hashable, list[EpisodeTrack]] = defaultdict(list)
        for track in self.tracks():
            by_module[track.module].append(track)
        priorities = {module: self.priorities(own) for module, own in by_module.items()}
        self.buffer._alpha = alpha
        for module, own in by_module.items():
            leaves = np.concatenate([track.leaves for track in own])
            hidden = np.concatenate([padded(track.hidden, len(track)) for track in own])
            self.structure.lane(module).write(leaves, priorities[module], hidden)

    def set_pinned(self, held: HeldEpisode, pinned: bool) -> None:
        super().set_pinned(held, pinned)
        self.evicts |= pinned

    def set_window(self, window: int) -> None:
        if window != self.window:
            self.window = window
            self.apply_marks(list(self.marked))

    def apply_marks(self, tracks: Sequence[EpisodeTrack]) -> None:
        """Hide the samples that the tracks' marks forbid, and bring back the others."""
        self.locate(tracks)
        for track in tracks:
            before, now = padded(track.hidden, len(track)), track.blocked(self.window)
            changed, lane = np.flatnonzero(before != now), self.structure.lane(track.module)
            track.hidden = now
            if track.has_marks:
                self.marked.add(track)
            if len(changed) and lane.prioritized:
                leaves = track.leaves[changed]
                lane.write(leaves, lane.priorities(leaves), now[changed])
            elif len(changed):
                index, listed = self.structure.index_of(track.held), int((~before).sum())
                lane.reopen(index, track.agent, listed, np.flatnonzero(~now))
                self.evicts = True

    def locate(self, tracks: Iterable[EpisodeTrack]) -> None:
        """Find the leaves of steps that came since the last look, searching from the newest."""
        if not self.structure.prioritized:
            return
        lacking: dict[Hashable, list[EpisodeTrack]] = defaultdict(list)
        for track in tracks:
            if len(track.leaves) < len(track):
                lacking[track.module].append(track)
        for module, own in lacking.items():
            self._locate(module, list(dict.fromkeys(own)))

    def build(self, plain: PlainEpisode, *, keeps_id: bool = False) -> HeldEpisode:
        return HeldEpisode(as_rllib(plain, plain.id if keeps_id else None))

    def room_for(self, helds: Iterable[HeldEpisode], chunks: Sequence[Any] = ()) -> int:
        joined = [self.held[chunk.id_] for chunk in chunks if chunk.id_ in self.held]
        return sum(held.size for held in {*helds, *joined}) + sum(map(len, chunks))

    def victims(self, helds: Sequence[HeldEpisode], capacity: int) -> list[HeldEpisode]:
        return _oldest_unpinned(helds, self.room_for(helds) - capacity)

    def make_room(self, episodes: Sequence[Any], *, for_good: bool = False) -> list[HeldEpisode]:
        """Evict what has to go for `episodes` to fit, and return it."""
        excess = self.size + sum(map(len, episodes)) - self.capacity
        victims = _oldest_unpinned(self.held.values(), excess)
        if for_good:
            self.discard(victims)
        else:
            self._park(victims)
            self._take_out(victims)
        if not self.structure.has_leaves_for(episodes):
            self.refill(self.helds(), coming=episodes)
        return victims

    def admit(self, helds: Sequence[HeldEpisode]) -> list[HeldEpisode]:
        episodes = [held.whole for held in helds]
        out = self.make_room(episodes)
        self.structure.append(episodes)
        for held in helds:
            # RLlib stores a copy.
            held.follow(self.structure.episode(held.whole.id_))
            self._enter(held)
        self.locate(track for held in helds for track in held.tracks.values())
        self.evicts = True
        return out

    def discard(self, helds: Sequence[HeldEpisode]) -> None:
        self._take_out(helds)
        for held in helds:
            held.release()

    def replace(self, helds: Sequence[HeldEpisode], capacity: int) -> None:
        self.buffer.capacity = capacity
        self.refill(helds)

    def refill(self, helds: Sequence[HeldEpisode], coming: Sequence[Any] = ()) -> None:
        """Hold just these, with leaves to spare for the `coming` episodes."""
        present, staying = self.helds(), set(helds)
        self._park(present)
        for held in present:
            self._leave(held, departs=held not in staying)
        tracks = [track for held in helds for track in held.tracks.values()]
        self.marked = {t for t in tracks if t.has_marks or not np.all(t.parked)}
        self.structure.refill(helds, coming)
        for held in helds:
            self._enter(held)
        self.apply_marks(list(self.marked))
        self.evicts = True

    def prepare_return(
        self, parked: Sequence[HeldEpisode], staying: Sequence[HeldEpisode], *, late: bool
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
        starts: dict[EpisodeTrack, int] = {}
        for chunk in chunks:
            tracks = self.held[chunk.id_].tracks if chunk.id_ in self.held else {}
            for agent, part in parts_of(chunk).items():
                if agent in tracks:
                    starts.setdefault(tracks[agent], first_t(part))
        return [(t, np.arange(max(start - t.first_t, 0), len(t))) for t, start in starts.items()]

    def _indexes(self) -> Iterator[Any]:
        yield from (self.held, self.marked, self.interrupted, self._by_stored)
        yield from self.structure.indexes()

    def _take_out(self, helds: Sequence[HeldEpisode]) -> None:
        if helds:
            self.structure.drop(helds)
        for held in helds:
            self._leave(held)

    def _park(self, helds: Sequence[HeldEpisode]) -> None:
        tracks = [track for held in helds for track in held.tracks.values()]
        stops = np.cumsum([len(track) for track in tracks], dtype=int)
        for track, priorities in zip(tracks, np.split(self.priorities(tracks), stops)):
            track.parked = priorities

    def _enter(self, held: HeldEpisode) -> None:
        self.held[held.whole.id_], held.present = held, True
        self.interrupted.discard(held.whole.id_)
        self._by_stored.update((id(track.stored), track) for track in held.tracks.values())
        self.set_pinned(held, held.pinned)
        self.version += 1

    def _leave(self, held: HeldEpisode, *, departs: bool = True) -> None:
        del self.held[held.whole.id_]
        held.present = False
        self.pinned.discard(held)
        if departs and self.evicts and held.may_continue:
            self.interrupted.add(held.whole.id_)
        for track in held.tracks.values():
            self.marked.discard(track)
            self._by_stored.pop(id(track.stored), None)
            if departs:
                self.departures.note(track.episode_id, track.agent, track.first_t + len(track))
        self.version += 1

    def _arrive(self, track: EpisodeTrack, part: Any, iteration: int) -> None:
        start = first_t(part) - track.first_t
        if start < 0:
            # RLlib added this chunk, evicted it, and began the episode anew with a later one.
            return
        track.note_arrival(start, iteration)
        if not start and track.first_t and track.agent is not None:
            _count_from_zero(track)
        if self.alpha == 0:
            self.locate([track])
        if (arrived := self.doomed.get(track.episode_id)) is not None:
            offsets = np.arange(start, min(start + len(part), len(track)))
            arrived.append((track, offsets))
            track.removed[offsets] = True
            self.apply_marks([track])

    def _locate(self, module: Hashable, tracks: list[EpisodeTrack]) -> None:
        lane = self.structure.lane(module)
        index_of = self.structure.index_of
        news = lane.last_leaves(
            {(index_of(t.held), t.agent): len(t) - len(t.leaves) for t in tracks}
        )
        lane.meet(np.concatenate(news))
        for track, new in zip(tracks, news):
            self.backup.keep(track)
            track.leaves = np.concatenate([track.leaves, new])


def _oldest_unpinned(helds: Iterable[HeldEpisode], excess: int) -> list[HeldEpisode]:
    """Enough of them to free `excess` steps, if they can."""
    chosen = []
    for held in helds:
        if excess <= 0:
            break
        if not held.pinned:
            chosen.append(held)
            excess -= held.size
    return chosen


def _count_from_zero(track: EpisodeTrack) -> None:
    """RLlib looks a sample's offset up in the agent's clock, and raises if it starts later."""
    clock = track.held.whole.env_t_to_agent_t[track.agent]
    # Ray 2.50 counts a chunk's own steps from 0, and those of later chunks from the episode's start.
    known = range(track.first_t + len(track) + 1)
    clock.data = [*known, *clock.data]
    clock.lookback += len(known)
