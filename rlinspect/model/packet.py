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

from .columns import Array, Columns, Path, concat, repeats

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
# On an episode's first row: what its reset was given, and the env's generator just before it.
RESET: Path = ("reset",)
RESET_SEED: Path = ("reset", "seed")
RESET_OPTIONS: Path = ("reset", "options")
RESET_ARGUMENTS: Path = ("reset", "arguments")
RESET_GENERATOR: Path = ("reset", "generator")
# On the first row of a rollout or a branch. The summary has them under these names.
SEED: Path = ("seed",)
PARENT: Path = ("parent",)
BRANCH_T: Path = ("branch_t",)
LABELS = (SEED, PARENT, BRANCH_T)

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


def without_repeat(columns: Columns, view: Path) -> Columns:
    """Leave out MODEL_OBS or MODEL_ACTION, if it says nothing but what the env's own columns do."""
    model = {path[1:]: column for path, column in columns.items() if under(path, view)}
    if model.keys() == {path for path in columns if under(path, view[1:])} and all(
        repeats(column, columns[path]) for path, column in model.items()
    ):
        return {path: column for path, column in columns.items() if not under(path, view)}
    return columns


def ending(terminated: object, truncated: object) -> int:
    return (TERMINATED if terminated else 0) | (TRUNCATED if truncated else 0)


@dataclass(frozen=True, slots=True)
class Block:
    """Columns of equal length."""

    columns: Columns
    rows: int
    # Few rows have the columns under RESET, so they are kept apart: those rows, and their values.
    resets: tuple[Array, Block] | None = None

    @staticmethod
    def of(columns: Columns, rows: int) -> Block:
        """The inverse of `with_resets`."""
        apart = {path: column for path, column in columns.items() if under(path, RESET)}
        if not apart:
            return Block(columns, rows)
        places = np.flatnonzero(np.logical_or.reduce([c.mask() for c in apart.values()]))
        others = {path: column for path, column in columns.items() if path not in apart}
        return Block(others, rows, _resets(places, Block(apart, rows), places))

    def with_resets(self) -> Columns:
        """All of its columns, each with all of its rows."""
        if self.resets is None:
            return self.columns
        places, values = self.resets
        picks = np.full(self.rows, values.rows)
        picks[places] = np.arange(values.rows)
        return self.columns | {p: concat([c, 1]).take(picks) for p, c in values.columns.items()}

    @property
    def nbytes(self) -> int:
        own = _BLOCK_OVERHEAD + sum(c.nbytes + _COLUMN_OVERHEAD for c in self.columns.values())
        return own + (self.resets[0].nbytes + self.resets[1].nbytes if self.resets else 0)

    @property
    def layout(self) -> Hashable:
        """Equal for blocks that can be joined without changing any column's type."""
        return frozenset((path, column.layout) for path, column in self.columns.items())

    def bytes_between(self, starts: Array, stops: Array) -> Array:
        total = np.zeros(len(starts), np.int64)
        for column in self.columns.values():
            total += column.bytes_before(stops) - column.bytes_before(starts)
        if self.resets is not None:
            places, values = self.resets
            total += values.bytes_between(places.searchsorted(starts), places.searchsorted(stops))
        return total

    def take(self, rows: Array) -> Block:
        columns = {path: column.take(rows) for path, column in self.columns.items()}
        if self.resets is None:
            return Block(columns, len(rows))
        places, values = self.resets
        picks = places.searchsorted(rows) % len(places)
        kept = np.flatnonzero(places[picks] == rows)
        return Block(columns, len(rows), _resets(kept, values, picks[kept]))

    @staticmethod
    def join(blocks: Sequence[Block]) -> Block:
        paths = dict.fromkeys(path for block in blocks for path in block.columns)
        columns = {path: concat([b.columns.get(path, b.rows) for b in blocks]) for path in paths}
        places, values, rows = [], [], 0
        for block in blocks:
            if block.resets is not None:
                places.append(block.resets[0] + rows)
                values.append(block.resets[1])
            rows += block.rows
        resets = (np.concatenate(places), Block.join(values)) if places else None
        return Block(columns, rows, resets)


def _resets(places: Array, values: Block, picks: Array) -> tuple[Array, Block] | None:
    return (places.astype(np.int32), values.take(picks)) if len(places) else None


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
