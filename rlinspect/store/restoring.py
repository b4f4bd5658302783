"""Fills a store with whole episodes at once, from a file or from another store."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .batches import StoredBatch
from .columns import Array, ranges
from .curve import Point
from .index import (
    EPISODE_FIELDS,
    PHASES,
    SEGMENT_FIELDS,
    STATUSES,
    Fields,
    is_ranked,
    with_env_clock,
)
from .packet import Block
from .snapshot import Snapshot
from .store import Store

UNLIMITED = 2**62
# The index fields that `fill` works out by itself.
_DERIVED = frozenset({"serial", "return", "bytes", "packet", "first_packet", "last_packet"})
GIVEN_EPISODE_FIELDS = [name for name in EPISODE_FIELDS if name not in {*_DERIVED, "length"}]
GIVEN_SEGMENT_FIELDS = [name for name in SEGMENT_FIELDS if name not in _DERIVED]

_MIN_BUDGET = 10**9
# Finding an episode's segments looks through those of its packet.
_EPISODES_PER_PACKET = 64


@dataclass
class Contents:
    """All that a store holds. In `segments`, `episode` and `block` are positions."""

    episodes: Fields
    segments: Fields
    blocks: Sequence[Block]
    agents: Sequence[Any]
    modules: Sequence[Any]
    # By the summary's column name: each episode's value, and whether it has one.
    last_infos: Mapping[str, tuple[Array, Array]]
    curve: Sequence[tuple[str, Point]]
    batches: Sequence[StoredBatch]
    batches_added: int
    statistics: Mapping[Any, Array]
    # recorded_steps, evicted_steps, dropped_steps and budget.
    counts: Mapping[str, int]
    facts: dict[str, Any]
    errors: Sequence[str]
    notices: Sequence[str]


def contents_of(store: Store, serials: Array | None = None) -> Contents:
    """The store at this moment. With `serials`, those episodes alone, as if recorded alone."""
    with store.lock:
        whole = serials is None
        serials = store.episodes["serial"] if serials is None else serials
        snapshot, positions = store.snapshot(serials), store.positions(serials)
        infos = {name: store.last_infos.get(name) for name in store.last_infos.names}
        steps = int(snapshot.episodes["length"].sum())
        counts = ("recorded_steps", "evicted_steps", "dropped_steps", "budget")
        segments = {name: snapshot.segments[name] for name in GIVEN_SEGMENT_FIELDS}
        contents = Contents(
            episodes={name: snapshot.episodes[name] for name in GIVEN_EPISODE_FIELDS},
            segments=segments,
            blocks=[],
            agents=_used_labels(segments["agent"], snapshot.agents),
            modules=_used_labels(segments["module"], snapshot.modules),
            last_infos={
                n: (values[positions], has[positions]) for n, (values, has) in infos.items()
            },
            curve=[(series, point) for (series, _), point in store.curve.points.items() if whole],
            batches=list(store.batches.held) if whole else [],
            batches_added=store.batches.added if whole else 0,
            statistics=dict(store.batches.statistics) if whole else {},
            counts={name: getattr(store, name) for name in counts}
            | ({} if whole else {"recorded_steps": steps, "evicted_steps": 0, "dropped_steps": 0}),
            facts=copy.deepcopy(store.facts),
            errors=store.problems.errors if whole else [],
            notices=store.problems.notices,
        )
    contents.segments["episode"] = snapshot.segments["owner"]
    contents.blocks = _used_rows(contents.segments, snapshot.blocks)
    return contents


def _used_labels(codes: Array, labels: Mapping[int, Any]) -> list[Any]:
    """The labels that `codes` use. `codes` is changed to positions among them."""
    used = with_env_clock(codes)
    codes[:] = np.searchsorted(used, codes)
    return [labels[code] for code in used.tolist()]


def _used_rows(segments: Fields, blocks: Mapping[int, Block]) -> list[Block]:
    """The blocks less the rows that no segment uses. `segments` is changed to match."""
    kept: list[Block] = []
    for number, mine in _by_block(segments["block"]):
        block, rows = blocks[number], segments["length"][mine].astype(np.int64) + 1
        if rows.sum() != block.rows:
            block = block.take(ranges(segments["row"][mine], rows))
            segments["row"][mine] = np.cumsum(rows) - rows
        segments["block"][mine] = len(kept)
        kept.append(block)
    return kept


def _by_block(numbers: Array) -> list[tuple[int, Array]]:
    order = np.argsort(numbers, kind="stable")
    used, firsts = np.unique(numbers[order], return_index=True)
    return list(zip(used.tolist(), np.split(order, firsts[1:])))


def restored(contents: Contents) -> Store:
    """A store with these contents. Raises ValueError if they contradict themselves."""
    store = Store(UNLIMITED)
    for labels, saved in ((store.agents, contents.agents), (store.modules, contents.modules)):
        if [labels.code(label) for label in saved] != list(range(len(saved))):
            raise ValueError("its agents or modules are not distinct")
    _fill_index(store, contents.episodes, contents.segments, contents.blocks)
    for name, (values, present) in contents.last_infos.items():
        store.last_infos.names[name] = None
        for field, given in ((name, values), (f"has {name}", present)):
            store.episodes.set_type(field, given.dtype)
            store.episodes[field][:] = given
    store.last_infos.recount_text()
    for series, point in contents.curve:
        store.curve.add(series, point)
    if not contents.curve and not contents.counts["evicted_steps"]:
        _draw_curve(store)
    for batch in contents.batches:
        store.batches.hold(batch)
    store.batches.added = contents.batches_added
    store.batches.statistics.update(contents.statistics)
    store.recorded_steps = contents.counts["recorded_steps"]
    store.evicted_steps = contents.counts["evicted_steps"]
    store.dropped_steps = contents.counts["dropped_steps"]
    store.budget = max(contents.counts["budget"], store.nbytes)
    store.facts = contents.facts
    store.problems.recall(contents.errors, contents.notices)
    return store


def fill(store: Store, episodes: Fields, segments: Fields, blocks: Sequence[Block]) -> None:
    """Give an empty store these episodes, and a budget with room to pin them all.

    `segments` are ordered by `episode`, a position in `episodes`. Fields left out are zero.
    """
    _fill_index(store, episodes, segments, blocks)
    held = store.segments.take(np.arange(len(store.segments)), SEGMENT_FIELDS)
    store.last_infos.update(blocks, held, held["episode"])
    store.recorded_steps = int(store.episodes["length"].sum())
    _draw_curve(store)
    store.budget = max(_MIN_BUDGET, 2 * store.nbytes)


def gathered(snapshots: Sequence[Snapshot]) -> Store:
    """A store with these episodes, each a snapshot of one from any store."""
    store = Store(UNLIMITED)
    parts: list[Fields] = []
    blocks: list[Block] = []
    for position, snapshot in enumerate(snapshots):
        segments = {name: snapshot.segments[name].copy() for name in GIVEN_SEGMENT_FIELDS}
        used = _used_rows(segments, snapshot.blocks)
        segments["episode"][:] = position
        segments["block"] += len(blocks)
        segments["agent"][:] = [store.agents.code(snapshot.agents[c]) for c in segments["agent"]]
        segments["module"][:] = [
            store.modules.code(snapshot.modules[c]) for c in segments["module"]
        ]
        parts.append(segments)
        blocks += used
    episodes = {n: np.concatenate([s.episodes[n] for s in snapshots]) for n in GIVEN_EPISODE_FIELDS}
    fill(store, episodes, {n: np.concatenate([p[n] for p in parts]) for n in parts[0]}, blocks)
    return store


def _fill_index(store: Store, episodes: Fields, segments: Fields, blocks: Sequence[Block]) -> None:
    count, owners = len(episodes["id"]), segments["episode"].astype(np.int64)
    for name, values in episodes.items():
        if values.dtype.kind == "S":
            store.episodes.set_type(name, values.dtype)
    packets = np.arange(count) // _EPISODES_PER_PACKET
    derived = {"serial": np.arange(count), "first_packet": packets, "last_packet": packets}
    store.episodes.extend(count, episodes | derived)
    store.segments.extend(len(owners), segments | {"packet": owners // _EPISODES_PER_PACKET})
    _require_consistent(store, blocks)

    held = store.segments
    for number, mine in _by_block(held["block"]):
        starts = held["row"][mine].astype(np.int64)
        stops = starts + held["length"][mine] + 1
        held["bytes"][mine] = blocks[number].bytes_between(starts, stops) + held.row_bytes
    for block in blocks:
        store.heap.add(block)
    store.tally(held.take(np.arange(len(held)), SEGMENT_FIELDS), owners)
    store.intake.next_serial, store.intake.packets = count, count // _EPISODES_PER_PACKET + 1


def _require_consistent(store: Store, blocks: Sequence[Block]) -> None:
    episodes, segments = store.episodes, store.segments

    def require(name: str, values: Array, limit: Any) -> None:
        if ((values < 0) | (values >= limit)).any():
            raise ValueError(f"a value of {name} is out of range")

    require("status", episodes["status"], len(STATUSES))
    require("phase", np.concatenate([episodes["phase"], segments["phase"]]), len(PHASES))
    require("episode", segments["episode"], len(episodes))
    require("episode", np.diff(segments["episode"]), len(episodes))
    require("agent", segments["agent"], len(store.agents.values))
    require("module", segments["module"], len(store.modules.values))
    require("block", segments["block"], len(blocks))
    rows = np.array([block.rows for block in blocks], np.int64)[segments["block"]]
    require("row", segments["row"], rows)
    require("length", segments["length"], rows - segments["row"])


def _draw_curve(store: Store) -> None:
    episodes = store.episodes
    ranked = is_ranked(episodes)
    names = ("phase", "trial", "iteration", "return", "length")
    for phase, trial, iteration, paid, length in zip(
        *(episodes[n][ranked].tolist() for n in names)
    ):
        series = f"{PHASES[phase]} {trial.decode()}".strip()
        store.curve.add(series, Point(iteration, 1, paid, paid, paid, length))
