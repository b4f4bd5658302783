"""Fills an empty store with a recording's episodes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..model.columns import Array
from ..model.packet import Block
from ..model.recording import History, Point, Recording
from .episode_store import EpisodeStore
from .index import PHASES, SEGMENT_FIELDS, STATUSES, by_block, is_ranked, widen_for_ids

# Finding an episode's segments looks through those of its packet.
_EPISODES_PER_PACKET = 64


def restore_episodes(store: EpisodeStore, recording: Recording) -> None:
    """Raises ValueError if the recording contradicts itself."""
    if store.next_serial:
        raise ValueError("only a store with no episodes takes a recording")
    for labels, saved in ((store.agents, recording.agents), (store.modules, recording.modules)):
        if [labels.code(label) for label in saved] != list(range(len(saved))):
            raise ValueError("its agents or modules are not distinct")
    _fill_index(store, recording)
    if recording.history is not None:
        _recall(store, recording.history)
        return
    held = store.segments.take(np.arange(len(store.segments)), SEGMENT_FIELDS)
    store.last_infos.update(recording.blocks, held, held["episode"])
    store.recorded_steps = int(store.episodes["length"].sum())
    _draw_curve(store)


def _recall(store: EpisodeStore, history: History) -> None:
    for name, (values, present) in history.last_infos.items():
        store.last_infos.names[name] = None
        for field, given in ((name, values), (f"has {name}", present)):
            store.episodes.set_type(field, given.dtype)
            store.episodes[field][:] = given
    store.last_infos.recount_text()
    for series, point in history.curve:
        store.curve.add(series, point)
    for series, totals in history.info_totals.items():
        store.info_totals.add(series, totals)
    if not history.curve and not history.counts["evicted_steps"]:
        _draw_curve(store)
    store.recorded_steps = history.counts["recorded_steps"]
    store.evicted_steps = history.counts["evicted_steps"]
    store.dropped_steps = history.counts["dropped_steps"]


def _fill_index(store: EpisodeStore, recording: Recording) -> None:
    episodes, segments, blocks = (
        dict(recording.episodes),
        dict(recording.segments),
        recording.blocks,
    )
    count, owners = len(episodes["id"]), segments["episode"].astype(np.int64)
    widen_for_ids(store.episodes, episodes)
    packets = np.arange(count) // _EPISODES_PER_PACKET
    derived = {"serial": np.arange(count), "first_packet": packets, "last_packet": packets}
    store.episodes.extend(count, episodes | derived)
    store.segments.extend(len(owners), segments | {"packet": owners // _EPISODES_PER_PACKET})
    _require_consistent(store, blocks)

    held = store.segments
    for number, mine in by_block(held["block"]):
        starts = held["row"][mine].astype(np.int64)
        stops = starts + held["length"][mine] + 1
        held["bytes"][mine] = blocks[number].bytes_between(starts, stops) + held.row_bytes
    for block in blocks:
        store.heap.add(block)
    store.tally(held.take(np.arange(len(held)), SEGMENT_FIELDS), owners)
    store.next_serial, store.packets = count, count // _EPISODES_PER_PACKET + 1


def _require_consistent(store: EpisodeStore, blocks: Sequence[Block]) -> None:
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


def _draw_curve(store: EpisodeStore) -> None:
    episodes = store.episodes
    ranked = is_ranked(episodes)
    names = ("phase", "trial", "iteration", "return", "length")
    for phase, trial, iteration, paid, length in zip(
        *(episodes[n][ranked].tolist() for n in names)
    ):
        series = f"{PHASES[phase]} {trial.decode()}".strip()
        store.curve.add(series, Point(iteration, 1, paid, paid, paid, length))
