"""Totals of the episodes' scalar infos by iteration, which outlive the episodes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from ..model.columns import Array, Dense
from ..model.packet import INFO, PROVISIONAL, Packet, under
from ..model.values import path_name
from .last_infos import LastInfos

# Before a column's name: the number of episodes that its total is over.
COUNT = "episodes with "


def info_sums(packet: Packet, ids: Sequence[str]) -> dict[str, Array]:
    """By name, two rows: each episode's sum over the packet's decisions, and if it has the info."""
    sums: dict[str, Array] = {}
    for number, block in enumerate(packet.blocks):
        infos = {
            path: column
            for path, column in block.columns.items()
            if under(path, INFO) and isinstance(column, Dense) and _are_numbers(column.values)
        }
        if not infos or not len(spans := _decisions(packet, number, ids)):
            continue
        owners, bounds = spans[:, 0], spans[:, 1:].ravel()
        for path, column in infos.items():
            present = column.mask()
            # One more row, since a segment may end with the block.
            values = np.append(np.where(present, column.values, 0), 0).astype(float)
            has = np.logical_or.reduceat(np.append(present, False), bounds)[::2]
            with np.errstate(invalid="ignore"):
                parts = np.add.reduceat(values, bounds)[::2]
                total = sums.setdefault(f"sum.{path_name(path)}", np.zeros((2, len(ids))))
                np.add.at(total[0], owners, parts)
            total[1, owners[has]] = 1
    return sums


def last_values(infos: LastInfos, positions: Array) -> dict[str, Array]:
    found = {name: infos.get(name) for name in infos.infos}
    return {
        name: values[positions][present[positions]]
        for name, (values, present) in found.items()
        if _are_numbers(values)
    }


def totals(columns: Mapping[str, Array]) -> dict[str, float]:
    """Each column's sum and count, of the values that are finite."""
    found = {}
    for name, values in columns.items():
        if len(finite := values[np.isfinite(values)]):
            found[name], found[COUNT + name] = float(finite.sum(dtype=float)), len(finite)
    return found


def _are_numbers(values: Array) -> bool:
    return values.ndim == 1 and values.dtype.kind in "biuf"


def _decisions(packet: Packet, block: int, ids: Sequence[str]) -> Array:
    """For each segment in a block: its episode's place, and the span of the rows of its steps."""
    places = {episode_id: place for place, episode_id in enumerate(ids)}
    multi_agent = any(segment.agent is not None for segment in packet.segments)
    return np.array(
        [
            (places[s.episode_id], s.row + 1, s.row + s.length + 1)
            for s in packet.segments
            if s.block == block
            and s.length
            and (s.agent is not None) == multi_agent
            and not s.ending & PROVISIONAL
        ]
    )
