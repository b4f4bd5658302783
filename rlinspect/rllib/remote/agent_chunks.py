"""Multi-agent episodes as RLlib's own dicts by agent, and the way from them straight to columns."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from ...capture.episode_rows import ALL, block_of, output_path
from ...model.columns import Array, Column, Dense, Path, ranges
from ...model.copier import Copier, is_plain
from ...model.packet import (
    ACTION,
    ENV_T,
    INFO,
    MODEL_OBS,
    OBS,
    REWARD,
    WEIGHTS_SEQ_NO,
    Block,
    Segment,
    ending,
)
from ...model.rows import Row, to_column, to_columns
from ...model.values import NUMBERS_AND_ARRAYS, leaves

ByAgent = Mapping[Hashable, Any]
# The actions, what the modules saw, their outputs by key and agent, and the weights' number.
# Where they saw just what the env showed, the second is that very dict.
Decided = tuple[ByAgent, ByAgent, Mapping[str, ByAgent], int]
# The terminations and the truncations.
Flags = tuple[ByAgent, ByAgent]

NO_FLAGS: Flags = {}, {}


class IrregularError(Exception):
    """Some agent did not act or observe with the others, or a value cannot be copied quickly."""


class Shown(NamedTuple):
    """What an env showed at step `t`."""

    obs: ByAgent
    infos: ByAgent
    extras: Row
    t: int


@dataclass
class Chunk:
    """One episode's steps since the last cut."""

    env_index: int
    first: Shown
    id: str = ""
    modules: ByAgent = field(default_factory=dict)
    # Each has the observations, rewards and infos between its decisions and its flags.
    steps: list[tuple[Decided, ByAgent, ByAgent, ByAgent, Flags]] = field(default_factory=list)
    # For the step that is under way.
    decided: Decided | None = None
    # Whether a module ever saw anything but what the env showed.
    seen_differs: bool = False

    @property
    def ending(self) -> int:
        terminated, truncated = self.steps[-1][-1] if self.steps else NO_FLAGS
        return ending(terminated.get(ALL), truncated.get(ALL))

    def drop_steps(self) -> None:
        if self.steps:
            _, obs, _, infos, _ = self.steps[-1]
            self.first, self.steps = Shown(obs, infos, {}, self.first.t + len(self.steps)), []


class _Gathered:
    """One block's values, by path."""

    def __init__(self, number: int) -> None:
        self._number = number
        self._extras: list[Row | None] = []
        # The first row and the length of each run of values, and all of the values.
        self._found: dict[Path, tuple[list[int], list[Any]]] = defaultdict(lambda: ([], []))

    def add_segment(self, chunk: Chunk, extras: list[Row | None], paid: list[float]) -> Segment:
        """`extras` has an entry for each of its rows, and `paid` for each of its steps."""
        row = len(self._extras)
        self._extras += extras
        self.add(REWARD, row + 1, paid)
        place = chunk.id, chunk.env_index, self._number, row
        return Segment(*place, len(paid), chunk.first.t, sum(paid), chunk.ending)

    def add(self, path: Path, row: int, values: Sequence[Any]) -> None:
        runs, own = self._found[path]
        runs += row, len(values)
        own += values

    def block(self, copier: Copier) -> Block:
        rows, columns = len(self._extras), {}
        for path, (runs, values) in self._found.items():
            places = ranges(np.array(runs[::2]), np.array(runs[1::2]))
            if (column := _dense(places, values, rows)) is not None:
                columns[path] = column
                continue
            for place, value in zip(places, values):
                self._extras[place] = copier.copy(value, path, self._extras[place] or {})
        return block_of(to_columns(self._extras) | columns, rows)


def by_column(
    chunks: Sequence[Chunk], copier: Copier
) -> tuple[tuple[Block, ...], tuple[Segment, ...]]:
    """What `EpisodeRows` would make of these chunks, unless it raises `IrregularError`."""
    blocks: dict[Hashable, _Gathered] = defaultdict(lambda: _Gathered(len(blocks)))
    with_seen = any(chunk.seen_differs for chunk in chunks)
    segments = [
        s for chunk in chunks if chunk.steps for s in _gather(chunk, blocks, copier, with_seen)
    ]
    return tuple(gathered.block(copier) for gathered in blocks.values()), tuple(segments)


def _gather(
    chunk: Chunk, blocks: dict[Hashable, _Gathered], copier: Copier, with_seen: bool
) -> Iterator[Segment]:
    first, length = chunk.first, len(chunk.steps)
    decided, shown, rewards, infos, flags = zip(*chunk.steps)
    actions, seen, outputs, weights = zip(*decided)
    shown, infos, agents = (first.obs, *shown), (first.infos, *infos), first.obs.keys()
    if (
        any(by_agent.keys() != agents for by_agent in (*shown, *actions))
        or not agents >= set().union(*rewards, *infos)
        or any(own.keys() != outputs[0].keys() for own in outputs)
        # Only the step that ends the whole episode may have flags.
        or flags.count(NO_FLAGS) + bool(chunk.ending) < length
    ):
        raise IrregularError

    totals = [sum(map(float, own.values()), 0.0) for own in rewards]
    yield blocks[None].add_segment(chunk, [first.extras, *[None] * length], totals)
    terminated, truncated = flags[-1]
    for agent in agents:
        pick, module = itemgetter(agent), chunk.modules.get(agent)
        # Agents with other spaces get other blocks, so that a column keeps one shape.
        gathered = blocks[module, _shapes(first.obs[agent]), _shapes(actions[0][agent])]
        told = [copier.copy(own[agent], INFO, {}) if agent in own else None for own in infos]
        segment = gathered.add_segment(chunk, told, [float(own.get(agent, 0)) for own in rewards])
        row = segment.row
        gathered.add(ENV_T, row, range(first.t, first.t + length + 1))
        gathered.add(OBS, row, list(map(pick, shown)))
        if with_seen:
            gathered.add(MODEL_OBS, row, list(map(pick, seen)))
        gathered.add(ACTION, row + 1, list(map(pick, actions)))
        for key in outputs[0]:
            gathered.add(output_path(key), row + 1, _of_agent(outputs, key, agent))
        gathered.add(WEIGHTS_SEQ_NO, row + 1, weights)
        end = ending(terminated.get(agent), truncated.get(agent)) or segment.ending
        yield segment._replace(ending=end, agent=agent, module=module)


def _of_agent(outputs: Sequence[Mapping[str, ByAgent]], key: str, agent: Hashable) -> list[Any]:
    try:
        return [own[key][agent] for own in outputs]
    except KeyError:
        raise IrregularError from None


def _shapes(value: Any) -> Hashable:
    return tuple((path, getattr(leaf, "shape", ())) for path, leaf in leaves(value, ()))


def _dense(places: Array, values: list[Any], rows: int) -> Column | None:
    """None unless they are numbers, or arrays of one shape that a `Copier` keeps as they are."""
    if NUMBERS_AND_ARRAYS.issuperset(map(type, values)):
        column = to_column(places, values, rows)
        if isinstance(column, Dense) and is_plain(column.values[0]):
            return column
    return None
