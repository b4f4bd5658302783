"""Puts the env's own infos into the episodes that a sample returns.

RLlib's have lost keys, been cast, or been changed by later steps. Batch columns and reward
functions must see the real ones.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from typing import Any

from ...model.packet import INFO, OBS, Block, Packet
from ...model.rows import to_values
from .numbering import agent_episodes, first_t

# A key of an info: the env's observation, which a connector may have overwritten in the episode.
ENV_OBS = "rlinspect_env_obs"

_Key = tuple[str, Hashable]


class TrueInfos:
    def __init__(self) -> None:
        self._infos: dict[_Key, dict[int, Any]] = {}

    def note(self, packet: Packet, *, observations: bool) -> None:
        rows = [_infos(block, observations=observations) for block in packet.blocks]
        for segment in packet.segments:
            infos = rows[segment.block][segment.row : segment.row + segment.length + 1]
            self._infos.setdefault((segment.episode_id, segment.agent), {}).update(
                enumerate(infos, segment.t)
            )

    def write(self, sampled: Sequence[Any], running: Sequence[Any]) -> None:
        """Afterwards it holds only what the lookbacks of the `running` episodes need."""
        for key, episode, places in self._known(sampled):
            for t, place in places.items():
                episode.infos.data[place] = self._infos[key][t] or {}
        self._infos = {
            key: {t: self._infos[key][t] for t in places} for key, _, places in self._known(running)
        }

    def _known(self, episodes: Sequence[Any]) -> Iterator[tuple[_Key, Any, dict[int, int]]]:
        """Each agent's episode, and by `t` where its infos hold those that have been noted."""
        for whole, episode in agent_episodes(episodes):
            key, buffer = (whole.id_, episode.agent_id), episode.infos
            first, known = first_t(episode) - buffer.lookback, self._infos.get(key, ())
            places = {first + i: i for i in range(len(buffer.data)) if first + i in known}
            yield key, episode, places


def _infos(block: Block, *, observations: bool) -> list[Any]:
    infos = to_values(block.columns, INFO, block.rows)
    if not observations:
        return infos
    shown = to_values(block.columns, OBS, block.rows)
    return [(info or {}) | {ENV_OBS: obs} for info, obs in zip(infos, shown)]
