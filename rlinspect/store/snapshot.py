"""Some episodes as they were at one moment. Reading them needs no lock."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ..model.columns import Array, Column, Columns, Path, concat, ranges
from ..model.packet import MODEL, MODEL_ACTION, MODEL_OBS, Block, under
from .index import ENV_CLOCK, Fields


@dataclass(frozen=True)
class Snapshot:
    episodes: Fields
    # Ordered by episode, agent and time. `owner` is the position in `episodes`.
    segments: Fields
    blocks: Mapping[int, Block]
    # By code. Another thread may add to these.
    agents: Mapping[int, Hashable]
    modules: Mapping[int, Hashable]
    # An episode may lack any of its segments, and still has the `length` and `return` of all.
    gaps: bool = False

    def __len__(self) -> int:
        return len(self.episodes["serial"])

    def only(self, position: int) -> Snapshot:
        """One of the episodes, holding on to no block but its own."""
        start, stop = np.searchsorted(self.segments["owner"], [position, position + 1])
        segments = {name: field[start:stop] for name, field in self.segments.items()}
        segments["owner"] = segments["owner"] - position
        return Snapshot(
            {name: field[position : position + 1] for name, field in self.episodes.items()},
            segments,
            {number: self.blocks[number] for number in segments["block"].tolist()},
            self.agents,
            self.modules,
            self.gaps,
        )

    def consecutive(self) -> Snapshot:
        """Each episode's last stretch without a gap, and no episode that has no segment."""
        if not self.gaps:
            return self
        segments = self.segments
        clock = np.flatnonzero(segments["agent"] == ENV_CLOCK)
        owner, t, length = (segments[name][clock] for name in ("owner", "t", "length"))
        goes_on = np.zeros(len(clock), bool)
        goes_on[1:] = (owner[1:] == owner[:-1]) & (t[1:] == (t + length)[:-1])
        first_packet, first_t = np.full((2, len(self)), -1)
        first_packet[owner[~goes_on]] = segments["packet"][clock[~goes_on]]
        first_t[owner[~goes_on]] = t[~goes_on]
        held = first_t >= 0
        kept = held[segments["owner"]] & (segments["packet"] >= first_packet[segments["owner"]])

        episodes, last = dict(self.episodes), kept[clock]
        steps = np.bincount(owner[last], length[last], len(self)).astype(np.int64)
        paid = np.bincount(owner[last], segments["reward"][clock[last]], len(self))
        end = np.zeros(len(self), np.int64)
        end[owner] = t + length
        episodes["missing"] = episodes["length"] - steps
        episodes["cut_short"] = episodes["cut_short"] | (end < episodes["reached"])
        episodes.update({"length": steps, "return": paid, "from_start": first_t == 0})
        segments = {name: field[kept] for name, field in segments.items()}
        segments["owner"] = (np.cumsum(held) - 1)[segments["owner"]]
        episodes = {name: field[held] for name, field in episodes.items()}
        return replace(self, episodes=episodes, segments=segments, gaps=False)

    def decisions(self) -> Steps:
        """The steps of single-agent episodes, and the agents' steps of multi-agent ones."""
        return Steps(self, self.are_decisions())

    def are_decisions(self) -> Array:
        of_agent = self.segments["agent"] != ENV_CLOCK
        multi_agent = np.zeros(len(self), bool)
        multi_agent[self.segments["owner"][of_agent]] = True
        return of_agent | ~multi_agent[self.segments["owner"]]

    def on_clock(self, agent: int) -> Steps:
        """The steps on one clock: an agent's, by its code, or ENV_CLOCK."""
        return Steps(self, self.segments["agent"] == agent)

    def first_rows(self, places: Array) -> Rows:
        """The first row of each of these segments, which one with no step has too."""
        numbers, starts = self.segments["block"][places], self.segments["row"][places]
        return Rows(self.blocks, numbers, starts, np.ones(len(places), np.int64))


class Steps:
    """The steps of some of a snapshot's segments, end to end."""

    def __init__(self, snapshot: Snapshot, chosen: Array) -> None:
        chosen = chosen & (snapshot.segments["length"] > 0)
        self.snapshot = snapshot
        self.segments = {name: field[chosen] for name, field in snapshot.segments.items()}
        self._lengths = self.segments["length"].astype(np.int64)
        self._count = int(self._lengths.sum())

    def __len__(self) -> int:
        return self._count

    def each(self, per_segment: Array) -> Array:
        """Repeat each segment's value for each of its steps."""
        return np.repeat(per_segment, self._lengths)

    def t(self) -> Array:
        return ranges(self.segments["t"], self._lengths)

    def ends_with(self, bit: int) -> Array:
        flags = np.zeros(len(self), bool)
        flags[np.cumsum(self._lengths) - 1] = (self.segments["ending"] & bit) != 0
        return flags

    @cached_property
    def before(self) -> Rows:
        """The rows of what each step started from."""
        return Rows(
            self.snapshot.blocks, self.segments["block"], self.segments["row"], self._lengths
        )

    @cached_property
    def after(self) -> Rows:
        """The rows of each step's action and of what came back."""
        return self.before.following()

    def arrivals(self) -> Rows:
        """For a single trajectory, its T + 1 rows: `before`, and the row that the last step led to."""
        lengths = self._lengths.copy()
        lengths[-1:] += 1
        return Rows(self.snapshot.blocks, self.segments["block"], self.segments["row"], lengths)


class Rows:
    """Runs of rows in several blocks, read with one `take` for each block and column."""

    def __init__(
        self, blocks: Mapping[int, Block], numbers: Array, starts: Array, lengths: Array
    ) -> None:
        order = np.argsort(numbers, kind="stable")
        rows = ranges(starts[order], lengths[order])
        ends = np.cumsum(lengths[order])
        used, firsts = np.unique(numbers[order], return_index=True)
        pieces = np.split(rows, ends[firsts[1:] - 1])
        self._parts = [(blocks[number], piece) for number, piece in zip(used.tolist(), pieces)]
        self._count = len(rows)
        # Puts rows that were read block by block back in the order asked for.
        self._order: Array | None = None
        if (numbers[1:] < numbers[:-1]).any():
            placed = np.empty_like(ends)
            placed[order] = ends - lengths[order]
            self._order = ranges(placed, lengths)

    def __len__(self) -> int:
        return self._count

    def following(self) -> Rows:
        shifted = object.__new__(Rows)
        vars(shifted).update(vars(self), _parts=[(block, rows + 1) for block, rows in self._parts])
        return shifted

    @cached_property
    def paths(self) -> list[Path]:
        return list(dict.fromkeys(path for block, _ in self._parts for path in block.columns))

    def sources(self, path: Path) -> list[Column]:
        """The stored columns that `column(path)` reads from."""
        return [c for block, _ in self._parts if (c := _source(block, path)) is not None]

    def column(self, path: Path, accept: Callable[[Column], bool] = lambda _: True) -> Column:
        """The rows' values at `path`. Those in stored columns that are not accepted are absent."""
        pieces: list[Column | int] = []
        for block, rows in self._parts:
            source = _source(block, path)
            pieces.append(len(rows) if source is None or not accept(source) else source.take(rows))
        joined = concat(pieces)
        return joined if self._order is None else joined.take(self._order)

    def columns(self, root: Path) -> Columns:
        return {path: self.column(path) for path in self.paths if under(path, root)}


def _source(block: Block, path: Path) -> Column | None:
    column = block.columns.get(path)
    if column is None and path[:2] in (MODEL_OBS, MODEL_ACTION):
        # A block leaves out the model's view where it equals the env's.
        views = {other[:2] for other in block.columns if under(other, MODEL)}
        if views and path[:2] not in views:
            return block.columns.get(path[1:])
    return column
