"""The blocks that segments point into, and their repacking."""

from __future__ import annotations

import ctypes
import sys
from collections import defaultdict
from collections.abc import Hashable, Iterable

import numpy as np
import pyarrow as pa

from ..model.columns import Array, ranges
from ..model.packet import Block
from .index import REPLACED, Index

# Smaller blocks are joined, to keep the cost of each block's Python objects low.
_SMALL_BLOCK = 64_000
_MAX_NEW_SMALL_BLOCKS = 32
_WORTH_RETURNING = 1_000_000
# Making blocks leaves holes too, and several times their size.
_ADDED_BETWEEN_RETURNS = 4_000_000


def _return_free_memory() -> None:
    """Allocators keep the holes that evicted blocks leave, and the process would grow by them."""
    pa.default_memory_pool().release_unused()
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)


class Heap:
    def __init__(self, segments: Index) -> None:
        self.blocks: dict[int, Block] = {}
        self.nbytes = 0
        self._segments = segments
        self._next_number = self._added_bytes = 0
        self._new_small: list[int] = []

    def add(self, block: Block) -> int:
        number, self._next_number = self._next_number, self._next_number + 1
        self.blocks[number] = block
        size = block.nbytes
        self.nbytes += size
        self._added_bytes += size
        if size < _SMALL_BLOCK:
            self._new_small.append(number)
        return number

    def tidy(self) -> None:
        """Call this after adding blocks."""
        if len(self._new_small) >= _MAX_NEW_SMALL_BLOCKS:
            self._repack(self._new_small)
        if self._added_bytes >= _ADDED_BETWEEN_RETURNS:
            self._added_bytes = 0
            _return_free_memory()

    def free_unused_rows(self) -> None:
        before = self.nbytes
        self._repack(list(self.blocks))
        if before - self.nbytes >= _WORTH_RETURNING:
            _return_free_memory()

    def _repack(self, numbers: Iterable[int]) -> None:
        """Rewrite blocks one at a time, so that little extra memory is needed meanwhile."""
        numbers, self._new_small = sorted(numbers), []
        if not numbers:
            return
        segments = self._segments
        live = np.flatnonzero((segments["block"] >= numbers[0]) & (segments["episode"] != REPLACED))
        live = live[np.argsort(segments["block"][live], kind="stable")]
        homes = segments["block"][live]
        waiting: dict[Hashable, list[tuple[Block, Array]]] = defaultdict(list)
        for number in numbers:
            block = self.blocks[number]
            mine = live[np.searchsorted(homes, number) : np.searchsorted(homes, number, "right")]
            rows = segments["length"][mine].astype(np.int64) + 1
            if rows.sum() == block.rows and block.nbytes >= _SMALL_BLOCK:
                continue
            self.nbytes -= self.blocks.pop(number).nbytes
            if len(mine):
                group = waiting[block.layout]
                group.append((block.take(ranges(segments["row"][mine], rows)), mine))
                if sum(part.nbytes for part, _ in group) >= 4 * _SMALL_BLOCK:
                    self._settle(waiting.pop(block.layout))
        for group in waiting.values():
            self._settle(group)
        # What is still small comes up again with the next new blocks, unless nothing matches it.
        self._new_small = self._new_small[-_MAX_NEW_SMALL_BLOCKS // 2 :]

    def _settle(self, group: list[tuple[Block, Array]]) -> None:
        moved = np.concatenate([mine for _, mine in group])
        rows = self._segments["length"][moved] + 1
        self._segments["block"][moved] = self.add(Block.join([block for block, _ in group]))
        self._segments["row"][moved] = np.cumsum(rows) - rows
