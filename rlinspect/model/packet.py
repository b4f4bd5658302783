"""The event that carries env steps.

A block's row is an arrival: an observation with its info, state and frame, and the action, reward
and model outputs that led to it. A segment of n steps takes n + 1 rows; its first row has no action
or reward, and repeats the last row of the segment before it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from .columns import Array, Columns, Path, concat

OBS: Path = ("obs",)
ACTION: Path = ("action",)
REWARD: Path = ("reward",)
INFO: Path = ("info",)
STATE: Path = ("state",)
FRAME: Path = ("frame",)
ENV_T: Path = ("env_t",)
MODEL: Path = ("model",)
MODEL_OBS: Path = ("model", "obs")
MODEL_ACTION: Path = ("model", "action")
WEIGHTS_SEQ_NO: Path = ("model", "weights_seq_no")
CRASH: Path = ("crash",)

# Bits of Segment.ending.
TERMINATED = 1
TRUNCATED = 2
# A decision whose outcome is still open. The episode's next packet replaces it.
PROVISIONAL = 4
# The env raised here. Such a segment has no step, and its one row has the columns under CRASH.
CRASHED = 8

# What Python spends on a block and on each of its columns, beside the data.
_BLOCK_OVERHEAD = 500
_COLUMN_OVERHEAD = 400


def under(path: Path, root: Path) -> bool:
    return path[: len(root)] == root


def ending(terminated: object, truncated: object) -> int:
    return (TERMINATED if terminated else 0) | (TRUNCATED if truncated else 0)


@dataclass(frozen=True, slots=True)
class Block:
    """Columns of equal length."""

    columns: Columns
    rows: int

    @property
    def nbytes(self) -> int:
        return _BLOCK_OVERHEAD + sum(c.nbytes + _COLUMN_OVERHEAD for c in self.columns.values())

    @property
    def layout(self) -> Hashable:
        """Equal for blocks that can be joined without changing any column's type."""
        return frozenset((path, column.layout) for path, column in self.columns.items())

    def bytes_between(self, starts: Array, stops: Array) -> Array:
        total = np.zeros(len(starts), np.int64)
        for column in self.columns.values():
            total += column.bytes_before(stops) - column.bytes_before(starts)
        return total

    def take(self, rows: Array) -> Block:
        return Block({path: column.take(rows) for path, column in self.columns.items()}, len(rows))

    @staticmethod
    def join(blocks: Sequence[Block]) -> Block:
        paths = dict.fromkeys(path for block in blocks for path in block.columns)
        return Block(
            {path: concat([b.columns.get(path, b.rows) for b in blocks]) for path in paths},
            sum(block.rows for block in blocks),
        )


class Segment(NamedTuple):
    """Consecutive steps of one episode on one clock.

    `agent` is None for the env's own clock, which is all that a single-agent episode has. A
    multi-agent episode has an env segment in every packet, ahead of its agents' segments.
    """

    episode_id: str
    env_index: int
    block: int
    row: int
    length: int
    t: int
    reward: float
    ending: int = 0
    agent: Hashable = None
    module: Hashable = None


@dataclass(frozen=True, slots=True)
class Packet:
    """Segments, ordered by when their episodes began, with the blocks that they point into.

    An episode's last segment says how it ended, so its last step and its end arrive together.
    """

    # Names the sender. Its episodes that are neither finished nor in `running` are abandoned.
    source: str
    runner: int
    phase: str
    iteration: int
    blocks: Sequence[Block]
    segments: Sequence[Segment]
    running: Sequence[str]
    # The Tune trial that it comes from.
    trial: str = ""

    def only(self, wanted: Callable[[str], bool]) -> Packet:
        """The packet with just the episodes whose ids are wanted."""
        rows: dict[int, list[int]] = defaultdict(list)
        segments = []
        for segment in self.segments:
            if wanted(segment.episode_id):
                own = rows[segment.block]
                segments.append(
                    segment._replace(block=list(rows).index(segment.block), row=len(own))
                )
                own.extend(range(segment.row, segment.row + segment.length + 1))
        blocks = [self.blocks[number].take(np.array(own)) for number, own in rows.items()]
        return replace(self, blocks=blocks, segments=segments)

    @property
    def steps(self) -> int:
        return sum(segment.length for segment in self.segments if segment.agent is None)

    @property
    def nbytes(self) -> int:
        return sum(block.nbytes for block in self.blocks)
