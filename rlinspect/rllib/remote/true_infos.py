"""Puts the env's own infos into the episodes that a sample returns.

RLlib's have lost keys, been cast, or been changed by later steps. Batch columns and reward
functions must see the real ones.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

from ...model.packet import INFO, Packet
from ...model.values import to_values
from .numbering import agent_episodes, first_t


class TrueInfos:
    def __init__(self) -> None:
        self._infos: dict[tuple[str, Hashable], dict[int, Any]] = {}

    def note(self, packet: Packet) -> None:
        rows = [to_values(block.columns, INFO, block.rows) for block in packet.blocks]
        for segment in packet.segments:
            infos = rows[segment.block][segment.row : segment.row + segment.length + 1]
            self._infos.setdefault((segment.episode_id, segment.agent), {}).update(
                enumerate(infos, segment.t)
            )

    def write(self, episodes: Sequence[Any]) -> None:
        for whole, episode in agent_episodes(episodes):
            known, buffer = self._infos.get((whole.id_, episode.agent_id), {}), episode.infos
            for i in range(len(buffer)):
                if first_t(episode) + i in known:
                    buffer.data[buffer.lookback + i] = known[first_t(episode) + i] or {}
