"""Enters packets into a store's indexes, and follows the episodes that are still running."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field

import numpy as np

from ..model.columns import Array
from ..model.packet import CRASHED, PROVISIONAL, TERMINATED, TRUNCATED, Packet, Segment
from ..model.recording import ByIteration, Point
from ..model.report import Report
from .episode_store import EpisodeStore
from .index import (
    ABANDONED,
    ENDED_TERMINATED,
    ENDED_TRUNCATED,
    PHASES,
    REPLACED,
    Fields,
    widen_for_ids,
)
from .info_totals import info_sums, last_values, totals
from .journal import Numbered
from .renaming import Renamer


@dataclass(slots=True)
class _Running:
    """An unfinished episode. It outlives the eviction of its steps, for the learning curve."""

    source: str
    next_t: int
    unbroken: bool
    serial: int = -1
    # Its first serial. It gets another if it is evicted and goes on.
    number: int = -1
    total_reward: float = 0.0
    info_sums: dict[str, float] = field(default_factory=dict)


class Intake:
    """Guarded by the store's lock."""

    def __init__(self, store: EpisodeStore, report: Report) -> None:
        self._store, self._report = store, report
        self._running: dict[str, _Running] = {}
        self.renamer = Renamer(store.episodes, self._running)

    def add(self, packet: Packet) -> None:
        packet = self.renamer.packet(packet)
        if packet.segments:
            self._store.packets += 1
            positions = self._admit(packet)
            if (journal := self._store.journal) is not None:
                numbers = [self._running[segment.episode_id].number for segment in packet.segments]
                journal.add_packet(Numbered(packet, numbers), self._store.budget)
            self._add_segments(packet, positions)
            self._total_infos(packet)
            self._finish(packet)
        self.abandon(packet.source, but=set(packet.running))

    def running_numbers(self) -> list[int]:
        return [running.number for running in self._running.values()]

    def abandon(self, source: str, but: Collection[str] = ()) -> None:
        gone = [i for i, r in self._running.items() if r.source == source and i not in but]
        serials = np.array([self._running.pop(i).serial for i in gone], np.int64)
        self._store.episodes["status"][self._store.positions(serials)] = ABANDONED

    def _admit(self, packet: Packet) -> dict[str, int]:
        """Find or make each episode's row. Return the positions of those that take new steps."""
        store = self._store
        positions: dict[str, int] = {}
        new: list[Segment] = []
        known = filter(None, (self._running.get(s.episode_id) for s in packet.segments))
        places = store.positions(np.array([running.serial for running in known], np.int64))
        held = dict(zip(store.episodes["serial"][places].tolist(), places.tolist()))
        first_new = len(store.episodes)
        for segment in packet.segments:
            if segment.agent is not None:
                continue
            running = self._running.get(segment.episode_id)
            if running is None:
                running = _Running(packet.source, segment.t, unbroken=segment.t == 0)
                self._running[segment.episode_id] = running
            running.unbroken &= segment.t == running.next_t
            if (position := held.get(running.serial)) is not None:
                self._resume(running, position, segment, packet)
            running.next_t = segment.t + segment.length
            running.total_reward += segment.reward
            store.recorded_steps += segment.length
            if position is None:
                running.serial = store.next_serial + len(new)
                running.number = running.serial if running.number < 0 else running.number
                positions[segment.episode_id] = first_new + len(new)
                new.append(segment)
            elif store.episodes["cut_short"][position]:
                store.evicted_steps += segment.length
            else:
                positions[segment.episode_id] = position
        self._add_episodes(packet, new)
        return positions

    def _resume(self, running: _Running, position: int, segment: Segment, packet: Packet) -> None:
        """Prepare a held episode for its next segment."""
        store, episodes, gap = self._store, self._store.episodes, segment.t != running.next_t
        if episodes["pinned"][position] and not episodes["cut_short"][position]:
            if gap or not store.can_pin_more(packet.nbytes):
                episodes["cut_short"][position] = True
                self._report.notice(
                    "cut-short",
                    f"The pinned episode {segment.episode_id} keeps its first {running.next_t} "
                    "steps only: what follows did not fit in memory. Attach with more memory.",
                )
        elif gap and not episodes["pinned"][position]:
            # An episode's steps are always consecutive, so the part before the gap goes.
            store.discard(store.segments_of(np.array([position]))[0])
            episodes["from_start"][position] = False

    def _add_episodes(self, packet: Packet, firsts: list[Segment]) -> None:
        store = self._store
        ids = np.array([segment.episode_id.encode() for segment in firsts], "S")
        trial = np.array(packet.trial.encode())
        widen_for_ids(store.episodes, {"id": ids, "trial": trial})
        fields = {
            "serial": store.next_serial + np.arange(len(firsts)),
            "id": ids,
            "trial": trial,
            "iteration": packet.iteration,
            "phase": PHASES.index(packet.phase),
            "runner": packet.runner,
            "env_index": [segment.env_index for segment in firsts],
            "from_start": [segment.t == 0 for segment in firsts],
            "first_packet": store.packets,
        }
        store.episodes.extend(len(firsts), fields)
        store.next_serial += len(firsts)

    def _add_segments(self, packet: Packet, positions: dict[str, int]) -> None:
        store = self._store
        taken = [segment for segment in packet.segments if segment.episode_id in positions]
        if not taken:
            return
        given = dict(zip(Segment._fields, zip(*taken)))
        owners = np.array([positions[episode_id] for episode_id in given["episode_id"]])
        new: Fields = {
            name: np.array(given[name])
            for name in ("block", "row", "length", "t", "reward", "ending")
        }
        for name, labels in (("agent", store.agents), ("module", store.modules)):
            codes = {label: labels.code(label) for label in dict.fromkeys(given[name])}
            new[name] = np.fromiter(map(codes.get, given[name]), np.int64, len(taken))
        new["episode"] = store.episodes["serial"][owners]
        new["bytes"] = np.zeros(len(taken), np.int64)
        for number, block in enumerate(packet.blocks):
            mine = new["block"] == number
            starts = new["row"][mine]
            new["bytes"][mine] = block.bytes_between(starts, starts + new["length"][mine] + 1)
        new["bytes"] += store.segments.row_bytes
        store.last_infos.update(packet.blocks, new, owners)
        if new["agent"].any():
            self._discard_provisional(np.unique(owners))

        new["block"] = np.array([store.heap.add(block) for block in packet.blocks])[new["block"]]
        shared = {"packet": store.packets, "iteration": packet.iteration}
        store.segments.extend(len(taken), {**new, **shared, "phase": PHASES.index(packet.phase)})
        store.episodes["last_packet"][owners] = store.packets
        store.tally(new | {"iteration": np.full(len(taken), packet.iteration)}, owners)

    def _total_infos(self, packet: Packet) -> None:
        store = self._store
        if not store.last_infos.names:
            return
        ended = {
            s.episode_id: s.ending & (TERMINATED | TRUNCATED)
            for s in packet.segments
            if s.agent is None
        }
        episodes = [self._running[episode_id] for episode_id in ended]
        ends = np.array(list(ended.values()), bool)
        sums = info_sums(packet, list(ended))
        for place, running in enumerate(episodes):
            for name, earlier in running.info_sums.items():
                sums.setdefault(name, np.zeros((2, len(episodes))))[:, place] += earlier, 1
        for place in np.flatnonzero(~ends).tolist():
            episodes[place].info_sums = {n: s[0, place] for n, s in sums.items() if s[1, place]}
        whole = ends & [running.unbroken for running in episodes]
        columns = {name: total[whole & (seen > 0)] for name, (total, seen) in sums.items()}
        positions = store.positions(np.array([running.serial for running in episodes])[whole])
        positions = positions[~store.episodes["cut_short"][positions]]
        if values := totals(columns | last_values(store.last_infos, positions)):
            series = f"{packet.phase} {packet.trial}".strip()
            store.info_totals.add(series, ByIteration.of(packet.iteration, values))
            if store.journal is not None:
                rows = ((packet.phase, packet.iteration, *each) for each in values.items())
                store.journal.news.totals.extend(rows)

    def _finish(self, packet: Packet) -> None:
        store = self._store
        ends = [
            s for s in packet.segments if s.agent is None and s.ending & (TERMINATED | TRUNCATED)
        ]
        # They stay among the running, since whoever caught the exception may step the env again.
        if crashed := [self._running[s.episode_id] for s in packet.segments if s.ending & CRASHED]:
            serials = np.array([running.serial for running in crashed])
            store.episodes["status"][store.positions(serials)] = ABANDONED
        finished = [self._running.pop(segment.episode_id) for segment in ends]
        serials = np.array([running.serial for running in finished], np.int64)
        store.episodes["status"][store.positions(serials)] = [
            ENDED_TERMINATED if segment.ending & TERMINATED else ENDED_TRUNCATED for segment in ends
        ]
        if whole := [running for running in finished if running.unbroken]:
            returns = [running.total_reward for running in whole]
            steps = sum(running.next_t for running in whole)
            point = Point(
                packet.iteration, len(whole), sum(returns), min(returns), max(returns), steps
            )
            store.curve.add(series := f"{packet.phase} {packet.trial}".strip(), point)
            if store.journal is not None:
                store.journal.news.curve.append((series, point))

    def _discard_provisional(self, positions: Array) -> None:
        store = self._store
        rows, owners = store.segments_of(positions)
        open_ended = (store.segments["ending"][rows] & PROVISIONAL) != 0
        rows, owners = rows[open_ended], positions[owners[open_ended]]
        np.subtract.at(store.episodes["bytes"], owners, store.segments["bytes"][rows])
        store.segments["episode"][rows] = REPLACED
