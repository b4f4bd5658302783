"""What a buffer holds, kept in step with it, and the changes that edits are made of."""

from __future__ import annotations

import threading
from collections import OrderedDict, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np

from ...episodes.given import parts_of
from ...store.columns import Array
from .departures import Departures
from .structure import Structure
from .tracks import Held, Track, padded

# Steps that were hidden as they arrived: the track, and their offsets.
Arrived = list[tuple[Track, Array]]


class Contents:
    """Hold `lock` for any use. It is held only for single calls, never for a whole train step."""

    def __init__(self, buffer: Any) -> None:
        self.buffer, self.structure = buffer, Structure(buffer)
        self.lock = threading.RLock()
        # By the id that RLlib knows, oldest first.
        self.held: OrderedDict[str, Held] = OrderedDict()
        self.departures = Departures()
        # Tracks with removed steps, made-up ends or priorities of 0.
        self.marked: set[Track] = set()
        self.pinned: set[Held] = set()
        # Running episodes whose later chunks are to be removed too.
        self.doomed: dict[str, Arrived] = {}
        # Running episodes that were taken out, and have sent no chunk since.
        self.interrupted: set[str] = set()
        # RLlib's eviction knows no pins, and trips over an order or a size that it did not make.
        self.evicts = False
        # How many steps a sample spans, as last asked for.
        self.window = 1
        # These count the changes of any kind, and the calls of `add`.
        self.version = self.additions = 0
        self._copies: dict[str, int] = defaultdict(int)
        self._by_stored: dict[int, Track] = {}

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
    def pinned_size(self) -> int:
        return sum(held.size for held in self.pinned)

    def tracks(self) -> Iterator[Track]:
        for held in self.held.values():
            yield from held.tracks.values()

    def track_of(self, stored: Any) -> Track:
        return self._by_stored[id(stored)]

    def next_copy(self, episode_id: str) -> int:
        self._copies[episode_id] += 1
        return self._copies[episode_id]

    def reserve_copy(self, episode_id: str, copy: int) -> None:
        if copy:
            self._copies[episode_id] = max(self._copies[episode_id], copy)

    def sync(self) -> None:
        """Follow RLlib's own additions and evictions."""
        episodes, held = self.buffer.episodes, self.held
        while held:
            oldest = next(iter(held.values()))
            if self.structure.episode(oldest.whole.id_) is oldest.whole:
                break
            self._leave(oldest)
            oldest.release()
        if new := len(episodes) - len(held):
            for episode in list(islice(reversed(episodes), new))[::-1]:
                self._enter(Held(episode))

    def take_in(self, chunks: Sequence[Any], iteration: int) -> None:
        """Call this when RLlib has added `chunks`."""
        self.sync()
        self.version, self.additions = self.version + 1, self.additions + 1
        for chunk in chunks:
            self.interrupted.discard(chunk.id_)
            held = self.held.get(chunk.id_)
            if held is not None and self.structure.multi_agent:
                held.find_tracks()
                self._by_stored.update((id(t.stored), t) for t in held.tracks.values())
            for agent, part in parts_of(chunk).items():
                if held is None:
                    self.departures.note(chunk.id_, agent, part.t)
                elif len(part) and agent in held.tracks:
                    self._arrive(held.tracks[agent], part, iteration)
            if chunk.is_done:
                self.doomed.pop(chunk.id_, None)

    def priorities(self, tracks: Sequence[Track]) -> Array:
        """Those of all the tracks' steps, end to end. In a uniform buffer, each is 1."""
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

    def set_priorities(self, track: Track, offsets: Array, priorities: Array) -> None:
        self.locate([track])
        hidden = padded(track.hidden, len(track))[offsets]
        self.structure.lane(track.module).write(track.leaves[offsets], priorities, hidden)
        if not priorities.all():
            self.marked.add(track)

    def set_alpha(self, alpha: float) -> None:
        by_module: dict[Hashable, list[Track]] = defaultdict(list)
        for track in self.tracks():
            by_module[track.module].append(track)
        priorities = {module: self.priorities(own) for module, own in by_module.items()}
        self.buffer._alpha = alpha
        for module, own in by_module.items():
            leaves = np.concatenate([track.leaves for track in own])
            hidden = np.concatenate([padded(track.hidden, len(track)) for track in own])
            self.structure.lane(module).write(leaves, priorities[module], hidden)

    def set_pinned(self, held: Held, pinned: bool) -> None:
        held.pinned = pinned
        (self.pinned.add if pinned else self.pinned.discard)(held)
        self.evicts |= pinned

    def set_window(self, window: int) -> None:
        if window != self.window:
            self.window = window
            self.hide(list(self.marked))

    def hide(self, tracks: Sequence[Track]) -> None:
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

    def locate(self, tracks: Iterable[Track]) -> None:
        """Find the leaves of steps that came since the last look, searching from the newest."""
        if not self.structure.prioritized:
            return
        lacking: dict[Hashable, list[Track]] = defaultdict(list)
        for track in tracks:
            if len(track.leaves) < len(track):
                lacking[track.module].append(track)
        for module, own in lacking.items():
            self._locate(module, list(dict.fromkeys(own)))

    def victims(self, helds: Iterable[Held], excess: int) -> list[Held]:
        """The oldest of the unpinned episodes, enough to free `excess` steps if they can."""
        chosen = []
        for held in helds:
            if excess <= 0:
                break
            if not held.pinned:
                chosen.append(held)
                excess -= held.size
        return chosen

    def make_room(self, episodes: Sequence[Any], *, for_good: bool = False) -> list[Held]:
        """Evict what has to go for `episodes` to fit, and return it."""
        excess = self.size + sum(map(len, episodes)) - self.capacity
        victims = self.victims(self.held.values(), excess)
        self.take_out(victims, for_good=for_good)
        if not self.structure.has_leaves_for(episodes):
            self.replace(list(self.held.values()), coming=episodes)
        return victims

    def append(self, episodes: Sequence[Any]) -> list[Held]:
        """Add whole episodes, for which there must be room."""
        self.structure.append(episodes)
        self.sync()
        self.evicts = True
        return [self.held[episode.id_] for episode in episodes]

    def take_out(self, helds: Sequence[Held], *, for_good: bool = False) -> None:
        if not helds:
            return
        if not for_good:
            self._park(helds)
        self.structure.drop(helds)
        for held in helds:
            self._leave(held)
            if for_good:
                held.release()

    def replace(self, helds: Sequence[Held], coming: Sequence[Any] = ()) -> None:
        """Hold just these, which are present or parked. The others are parked."""
        present, staying = list(self.held.values()), set(helds)
        self._park(present)
        for held in present:
            self._leave(held, departs=held not in staying)
        tracks = [track for held in helds for track in held.tracks.values()]
        self.marked = {t for t in tracks if t.has_marks or not np.all(t.parked)}
        self.structure.refill(helds, coming)
        for held in helds:
            self._enter(held)
        self.hide(list(self.marked))
        self.evicts = True

    def rename(self, held: Held) -> None:
        self.structure.rename(held)
        self.held = OrderedDict((each.whole.id_, each) for each in self.held.values())

    def _park(self, helds: Sequence[Held]) -> None:
        tracks = [track for held in helds for track in held.tracks.values()]
        stops = np.cumsum([len(track) for track in tracks], dtype=int)
        for track, priorities in zip(tracks, np.split(self.priorities(tracks), stops)):
            track.parked = priorities

    def _enter(self, held: Held) -> None:
        self.held[held.whole.id_], held.present = held, True
        self.interrupted.discard(held.whole.id_)
        self._by_stored.update((id(track.stored), track) for track in held.tracks.values())
        self.set_pinned(held, held.pinned)
        self.version += 1

    def _leave(self, held: Held, *, departs: bool = True) -> None:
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

    def _arrive(self, track: Track, part: Any, iteration: int) -> None:
        start = part.t_started - track.first_t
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
            self.hide([track])

    def _locate(self, module: Hashable, tracks: list[Track]) -> None:
        lane = self.structure.lane(module)
        index_of = self.structure.index_of
        news = lane.last_leaves(
            {(index_of(t.held), t.agent): len(t) - len(t.leaves) for t in tracks}
        )
        lane.meet(np.concatenate(news))
        for track, new in zip(tracks, news):
            track.leaves = np.concatenate([track.leaves, new])


def _count_from_zero(track: Track) -> None:
    """RLlib looks a sample's offset up in the agent's clock, and raises if it starts later."""
    clock = track.held.whole.env_t_to_agent_t[track.agent]
    clock.data = [*range(track.first_t + 1), *clock.data]
    clock.lookback += track.first_t + 1
