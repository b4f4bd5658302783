"""Takes episodes out of stores as recordings, to be saved or to fill another store."""

from __future__ import annotations

import copy
from collections.abc import Hashable, Mapping, Sequence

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
    with_env_clock,
)
from .snapshot import Snapshot
from .store import Store


def recording_of(store: Store, serials: Array | None = None) -> Recording:
    """The store at this moment. With `serials`, those episodes alone, as if recorded alone."""
    with store.lock:
        snapshot = store.snapshot(store.episodes["serial"] if serials is None else serials)
        history = _history(store, snapshot, whole=serials is None)
    segments = {name: snapshot.segments[name] for name in GIVEN_SEGMENT_FIELDS}
    segments["episode"] = snapshot.segments["owner"]
    return Recording(
        episodes={name: snapshot.episodes[name] for name in GIVEN_EPISODE_FIELDS},
        segments=segments,
        blocks=_used_rows(segments, snapshot.blocks),
        agents=_used_labels(segments["agent"], snapshot.agents),
        modules=_used_labels(segments["module"], snapshot.modules),
        history=history,
    )


def gathered(snapshots: Sequence[Snapshot]) -> Recording:
    """These episodes, each a snapshot of one from any store."""
    agents, modules = Labels(), Labels()
    parts: list[Fields] = []
    blocks: list[Block] = []
    for position, snapshot in enumerate(snapshots):
        segments = {name: snapshot.segments[name].copy() for name in GIVEN_SEGMENT_FIELDS}
        used = _used_rows(segments, snapshot.blocks)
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
        segments={name: np.concatenate([part[name] for part in parts]) for name in parts[0]},
        blocks=blocks,
        agents=list(agents.values.values()),
        modules=list(modules.values.values()),
    )


def _history(store: Store, snapshot: Snapshot, *, whole: bool) -> History:
    positions = store.positions(snapshot.episodes["serial"])
    infos = {name: store.last_infos.get(name) for name in store.last_infos.names}
    return History(
        last_infos={n: (values[positions], has[positions]) for n, (values, has) in infos.items()},
        curve=[(series, point) for (series, _), point in store.curve.points.items() if whole],
        batches=list(store.batches.held) if whole else [],
        batches_added=store.batches.added if whole else 0,
        statistics=dict(store.batches.statistics) if whole else {},
        counts={
            "recorded_steps": store.recorded_steps
            if whole
            else int(snapshot.episodes["length"].sum()),
            "evicted_steps": store.evicted_steps if whole else 0,
            "dropped_steps": store.dropped_steps if whole else 0,
            "budget": store.budget,
        },
        facts=copy.deepcopy(store.facts),
        errors=store.problems.errors if whole else [],
        notices=store.problems.notices,
    )


def _used_labels(codes: Array, labels: Mapping[int, Hashable]) -> list[Hashable]:
    """The labels that `codes` use. `codes` is changed to positions among them."""
    used = with_env_clock(codes)
    codes[:] = np.searchsorted(used, codes)
    return [labels[code] for code in used.tolist()]


def _used_rows(segments: Fields, blocks: Mapping[int, Block]) -> list[Block]:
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
