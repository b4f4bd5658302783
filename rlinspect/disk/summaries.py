"""Enters a chunk's segments, or a saved file's, into a `DiskStore`'s indexes."""

from __future__ import annotations

import itertools
import json
from collections.abc import Callable

import numpy as np
import pyarrow.compute as pc

from ..formats.json_values import as_label
from ..model.columns import Array
from ..model.packet import CRASHED, INFO, PROVISIONAL, TERMINATED, TRUNCATED, Block, under
from ..store.index import (
    ABANDONED,
    ENDED_TERMINATED,
    ENDED_TRUNCATED,
    ENV_CLOCK,
    EPISODE_FIELDS,
    PHASES,
    REPLACED,
    RUNNING,
    SEGMENT_FIELDS,
    Fields,
    widen_for_ids,
)
from ..store.store import Store
from .contents import NO_PART
from .disk_store import DiskStore, block_of_stream
from .parquet import fixed_width, numbers_in, text_in
from .stream import Stream

_NUMBERS = ("number", "packet", "episode", "iteration", "runner", "env_index", "t", "length")
# No writer has so many episodes more than it has segments.
_MAX_SKIPPED_EPISODES = 10**8


class Summaries:
    """Guarded by the store's lock."""

    def __init__(self, store: DiskStore) -> None:
        self._store = store
        # Rows of the segments that their episodes' next packets replace.
        self._provisional = np.zeros(0, np.int64)
        # The old stack's ids, which another writer with the same seed uses again.
        self._short_ids: set[str] = set()

    def add(self, stream: Stream, table: Block) -> None:
        """Raises before it changes anything, if the table is not as it was written."""
        if not table.rows:
            return
        store, given = self._store, self._fields(table)
        if (stop := int(given["episode"].max()) + 1) > len(stream.serials):
            more = max(stop - len(stream.serials), len(stream.serials) // 8)
            stream.serials = np.append(stream.serials, np.full(more, -1, np.int32))
        packets = store.packets + np.cumsum(np.diff(given["packet"], prepend=-1) != 0)
        store.packets = int(packets[-1])
        self._add_episodes(stream, table, given, packets)
        owners = stream.serials[given["episode"]].astype(np.int64)
        new = {name: given[name] for name in SEGMENT_FIELDS if name in given}
        new |= {"episode": owners, "packet": packets, "row": given["number"]}
        new["bytes"] = given["bytes"] + store.segments.row_bytes
        rows = len(store.segments) + np.arange(table.rows)
        home = block_of_stream(store.streams.index(stream))
        store.segments.extend(table.rows, _nonzero(new) | {"block": home})
        store.tally(new, owners)
        store.lose(rows[given["part"] == NO_PART])
        store.episodes["last_packet"][owners] = packets
        for path, column in table.columns.items():
            if under(path, INFO):
                store.last_infos.assign(path, column, owners)
        self._replace_provisional(new, rows)
        self._note_ends(stream, new, given["episode"])

    def add_file(self, saved: Store, trial_name: Callable[[str], str]) -> None:
        """The file's steps stay in memory."""
        store, count = self._store, len(saved.episodes)
        episodes = saved.episodes.take(np.arange(count), EPISODE_FIELDS)
        segments = saved.segments.take(np.arange(len(saved.segments)), SEGMENT_FIELDS)
        trials, places = np.unique(episodes["trial"], return_inverse=True)
        episodes["trial"] = np.array([trial_name(t.decode()).encode() for t in trials], "S")[places]
        for name, own, common in (
            ("agent", saved.agents, store.agents),
            ("module", saved.modules, store.modules),
        ):
            segments[name] = np.array([common.code(v) for v in own.values.values()])[segments[name]]
        homes = np.array([store.heap.add(block) for block in saved.heap.blocks.values()], np.int64)
        segments["block"] = homes[segments["block"]]
        segments["episode"] += store.next_serial
        episodes["serial"] += store.next_serial
        for field in (segments["packet"], episodes["first_packet"], episodes["last_packet"]):
            field[:] += store.packets + 1
        self._extend_episodes(count, episodes)
        store.segments.extend(len(saved.segments), segments)
        store.packets += saved.packets + 1
        for name in saved.last_infos.names:
            store.last_infos.assign_named(name, *saved.last_infos.get(name), episodes["serial"])

    def _fields(self, table: Block) -> Fields:
        store = self._store
        names = (*_NUMBERS, "reward", "ending", "part", "bytes")
        given = {name: numbers_in(table, name) for name in names}
        if any(given[name].min() < 0 for name in ("episode", "length", "t", "bytes")) or (
            given["episode"].max() > given["number"].max() + _MAX_SKIPPED_EPISODES
        ):
            raise ValueError("a number is out of range")
        if text_in(table, "episode_id").null_count or text_in(table, "phase").null_count:
            raise ValueError("a segment has no episode or phase")
        return given | {
            "phase": _codes(table, "phase", PHASES.index),
            "agent": _codes(
                table, "agent_id", lambda t: store.agents.code(as_label(json.loads(t)))
            ),
            "module": _codes(
                table, "module_id", lambda t: store.modules.code(as_label(json.loads(t)))
            ),
        }

    def _add_episodes(self, stream: Stream, table: Block, given: Fields, packets: Array) -> None:
        unknown = np.flatnonzero(stream.serials[given["episode"]] < 0)
        numbers, firsts = np.unique(given["episode"][unknown], return_index=True)
        if not len(firsts := unknown[firsts]):
            return
        stream.serials[numbers] = self._store.next_serial + np.arange(len(firsts))
        fields = {
            name: given[name][firsts] for name in ("iteration", "phase", "runner", "env_index")
        }
        fields |= {
            "serial": stream.serials[numbers],
            "id": self._distinct(stream, fixed_width(text_in(table, "episode_id").take(firsts))),
            "trial": np.array(stream.trial.encode()),
            "first_packet": packets[firsts],
        }
        self._extend_episodes(len(firsts), fields)

    def _extend_episodes(self, count: int, fields: Fields) -> None:
        episodes = self._store.episodes
        widen_for_ids(episodes, fields)
        episodes.extend(count, _nonzero(fields))
        self._store.next_serial += count

    def _distinct(self, stream: Stream, ids: Array) -> Array:
        if not ids[0].partition(b"~")[0].isdigit() or len(ids[0]) >= 32:
            return ids
        names = []
        for given in np.char.decode(ids).tolist():
            others = (f"{given.partition('~')[0]}~{number}" for number in itertools.count(2))
            names.append(
                next(n for n in itertools.chain([given], others) if n not in self._short_ids)
            )
            self._short_ids.add(names[-1])
            if names[-1] != given:
                stream.renamed[given] = names[-1]
        return np.array(names, "S")

    def _replace_provisional(self, new: Fields, rows: Array) -> None:
        segments = self._store.segments
        waiting = np.append(self._provisional, rows[(new["ending"] & PROVISIONAL) != 0])
        if not len(waiting):
            return
        of_agents = new["agent"] != ENV_CLOCK
        latest = dict(zip(new["episode"][of_agents].tolist(), new["packet"][of_agents].tolist()))
        later = [latest.get(serial, -1) for serial in segments["episode"][waiting].tolist()]
        replaced = segments["packet"][waiting] < later
        self._store.lose(waiting[replaced])
        segments["episode"][waiting[replaced]] = REPLACED
        self._provisional = waiting[~replaced]

    def _note_ends(self, stream: Stream, new: Fields, numbers: Array) -> None:
        episodes, clock = self._store.episodes, new["agent"] == ENV_CLOCK
        owners, ending, numbers = new["episode"][clock], new["ending"][clock], numbers[clock]
        stream.steps += int(new["length"][clock].sum())
        episodes["reached"][owners] = (new["t"] + new["length"])[clock]
        episodes["from_start"][owners] = episodes["reached"][owners] == episodes["length"][owners]
        endings = [(ending & bit) != 0 for bit in (TERMINATED, TRUNCATED, CRASHED)]
        episodes["status"][owners] = np.select(
            endings, [ENDED_TERMINATED, ENDED_TRUNCATED, ABANDONED]
        )
        earlier = np.array(list(stream.unfinished), np.int64)
        for number in earlier[np.isin(earlier, numbers)].tolist():
            del stream.unfinished[number]
        going_on = episodes["status"][owners] == RUNNING
        stream.unfinished.update(zip(numbers[going_on].tolist(), owners[going_on].tolist()))


def _nonzero(fields: Fields) -> Fields:
    """An index starts out zero, and memory that is never written to takes no time to get."""
    return {name: f for name, f in fields.items() if f.dtype.kind == "S" or f.any()}


def _codes(table: Block, name: str, code: Callable[[str], int]) -> Array:
    """0 for a row with no text."""
    if (column := text_in(table, name)).null_count == table.rows:
        return np.zeros(table.rows, np.int32)
    texts = pc.dictionary_encode(column)
    codes = np.array([*map(code, texts.dictionary.to_pylist()), 0])
    return codes[texts.indices.fill_null(-1).to_numpy()]
