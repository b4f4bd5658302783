"""Keeps episode ids distinct.

The old API stack draws its ids from a seeded generator, so a restarted worker, or another trial
with the same seed, uses them again. The new stack's ids are UUIDs, and pass untouched.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ..model.batch import EPISODE_ID, ModuleBatch, StoredBatch
from ..model.columns import Blobs, blobs
from ..model.packet import Block, Packet
from .index import Index

# A name is needed for as long as its episode runs or may still be drawn into a batch.
_MAX_NAMES = 20_000


class Renamer:
    """Calls an id's second episode `17~2`. Guarded by the store's lock."""

    def __init__(self, episodes: Index, running: Mapping[str, Any]) -> None:
        """`running` has the store's unfinished episodes, each with its `source`."""
        self._episodes, self._running = episodes, running
        # By trial and RLlib's id.
        self._names: dict[tuple[str, str], str] = {}

    def packet(self, packet: Packet) -> Packet:
        if packet.segments and packet.segments[0].episode_id.isdecimal():
            self._name_new_episodes(packet)
        if not self._names:
            return packet
        segments = [
            segment._replace(episode_id=self._name(packet.trial, segment.episode_id))
            for segment in packet.segments
        ]
        running = [self._name(packet.trial, given) for given in packet.running]
        return replace(packet, segments=segments, running=running)

    def batch(self, batch: StoredBatch, trial: str) -> StoredBatch:
        """Give it a batch after the packets with its steps."""
        if not self._names:
            return batch
        return with_ids(batch, lambda given: self._name(trial, given))

    def _name(self, trial: str, given: str) -> str:
        return self._names.get((trial, given), given)

    def _name_new_episodes(self, packet: Packet) -> None:
        def goes_on(given: str) -> bool:
            running = self._running.get(self._name(packet.trial, given))
            return running is not None and running.source == packet.source

        new = [i for i in dict.fromkeys(s.episode_id for s in packet.segments) if not goes_on(i)]
        held = self._episodes["id"]
        for given, is_held in zip(new, np.isin(np.array(new, "S"), held)):
            if is_held or given in self._running or (packet.trial, given) in self._names:
                names = (f"{given}~{number}" for number in itertools.count(2))
                self._names[packet.trial, given] = next(
                    n for n in names if n not in self._running and n.encode() not in held
                )
        for key in list(itertools.islice(self._names, max(len(self._names) - _MAX_NAMES, 0))):
            if self._names[key] not in self._running:
                del self._names[key]


def with_ids(batch: StoredBatch, name: Callable[[str], str]) -> StoredBatch:
    """The batch with `name(id)` in the place of each episode's id."""

    def renamed(module: ModuleBatch) -> ModuleBatch:
        ids = module.block.columns.get(EPISODE_ID)
        if not isinstance(ids, Blobs):
            return module
        names = [given and name(given).encode() for given in ids.tolist()]
        columns = module.block.columns | {EPISODE_ID: blobs("text", names)}
        return replace(module, block=Block(columns, module.block.rows))

    return replace(batch, modules=tuple(map(renamed, batch.modules)))
