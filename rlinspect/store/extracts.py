"""Takes episodes out of stores as recordings, to be saved or to fill another store."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from ..model.columns import Array, ranges
from ..model.packet import Block
from ..model.recording import History, Recording
from .index import (
    GIVEN_EPISODE_FIELDS,
    GIVEN_SEGMENT_FIELDS,
    Fields,
    Labels,
    by_block,
    joined,
    with_env_clock,
)
from .snapshot import Snapshot
from .store import Store


def recording_of(
    store: Store, serials: Array | None = None, taker: Callable[[Block], None] | None = None
) -> Recording:
    """The store at this moment. With `serials`, those episodes alone, as if recorded alone.

    A `taker` gets each block in turn, in the recording's place, so that they need not all fit.
    """
    blocks: list[Block] = []
    episodes: list[Fields] = []
    segments: list[Fields] = []
    with store.lock:
        parts = store.parts(store.episodes["serial"] if serials is None else serials)
        snapshots = itertools.chain([store.snapshot(next(parts))], map(store.snapshot, parts))
        history, agents, modules = _history(store), store.agents.values, store.modules.values
        infos = {name: store.last_infos.get(name) for name in store.last_infos.names}
        infos = {name: (values.copy(), has.copy()) for name, (values, has) in infos.items()}
        held = store.episodes["serial"].copy()
    episode_count = block_count = 0
    for snapshot in snapshots:
        own = {name: snapshot.segments[name] for name in GIVEN_SEGMENT_FIELDS}
        own["episode"] = snapshot.segments["owner"] + episode_count
        used = used_rows(own, snapshot.blocks)
        own["block"] += block_count
        for block in used:
            (taker or blocks.append)(block)
        episodes.append(
            {n: snapshot.episodes[n] for n in (*GIVEN_EPISODE_FIELDS, "serial", "length")}
        )
        segments.append(own)
        episode_count, block_count = episode_count + len(snapshot), block_count + len(used)
    index, own = joined(episodes), joined(segments)
    positions, steps = held.searchsorted(index.pop("serial")), int(index.pop("length").sum())
    counts = {**history.counts, "evicted_steps": history.counts["recorded_steps"] - steps}
    if serials is not None:
        counts |= {"recorded_steps": steps, "evicted_steps": 0, "dropped_steps": 0}
        history = replace(history, curve=[], batches=[], batches_added=0, statistics={}, errors=[])
        history = replace(history, metrics={}, info_totals={})
        if len(serials) < len(held):
            history = replace(history, facts={**history.facts, "selection": True})
    infos = {name: (values[positions], has[positions]) for name, (values, has) in infos.items()}
    return Recording(
        episodes=index,
        segments=own,
        blocks=blocks,
        agents=_used_labels(own["agent"], agents),
        modules=_used_labels(own["module"], modules),
        history=replace(history, last_infos=infos, counts=counts),
    )


def gathered(snapshots: Sequence[Snapshot]) -> Recording:
    """These episodes, each a snapshot of one from any store."""
    agents, modules = Labels(), Labels()
    parts: list[Fields] = []
    blocks: list[Block] = []
    for position, snapshot in enumerate(snapshots):
        segments = {name: snapshot.segments[name].copy() for name in GIVEN_SEGMENT_FIELDS}
        used = used_rows(segments, snapshot.blocks)
        segments["episode"][:] = position
        segments["block"] += len(blocks)
        segments["agent"][:] = [agents.code(snapshot.agents[c]) for c in segments["agent"]]
        segments["module"][:] = [modules.code(snapshot.modules[c]) for c in segments["module"]]
        parts.append(segments)
        blocks += used
    return Recording(
        episodes={
            n: np.concatenate([s.episodes[n] for s in snapshots]) for n in GIVEN_EPISODE_FIELDS
        },
        segments=joined(parts),
        blocks=blocks,
        agents=list(agents.values.values()),
        modules=list(modules.values.values()),
    )


def _history(store: Store) -> History:
    return History(
        last_infos={},
        curve=[(series, point) for (series, _), point in store.curve.points.items()],
        batches=list(store.batches.held),
        batches_added=store.batches.added,
        statistics=store.batches.statistics,
        counts={
            "recorded_steps": store.recorded_steps,
            "dropped_steps": store.dropped_steps,
            "budget": store.budget,
        },
        facts=copy.deepcopy(store.facts),
        errors=store.problems.errors,
        notices=store.problems.notices,
        metrics=store.metrics.tables(),
        info_totals=store.info_totals.tables(),
    )


def _used_labels(codes: Array, labels: Mapping[int, Hashable]) -> list[Hashable]:
    """The labels that `codes` use. `codes` is changed to positions among them."""
    used = with_env_clock(codes)
    codes[:] = np.searchsorted(used, codes)
    return [labels[code] for code in used.tolist()]


def used_rows(segments: Fields, blocks: Mapping[int, Block]) -> list[Block]:
    """The blocks less the rows that no segment uses. `segments` is changed to match."""
    kept: list[Block] = []
    for number, mine in by_block(segments["block"]):
        block, rows = blocks[number], segments["length"][mine].astype(np.int64) + 1
        if rows.sum() != block.rows:
            block = block.take(ranges(segments["row"][mine], rows))
            segments["row"][mine] = np.cumsum(rows) - rows
        segments["block"][mine] = len(kept)
        kept.append(block)
    return kept
