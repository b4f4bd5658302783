"""Multi-agent episodes as RLlib's own dicts by agent, and the way from them straight to columns."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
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
# The outputs by key and agent, the modules, their weights' number, the actions, and what they saw.
Decided = tuple[Mapping[str, ByAgent], ByAgent, int, ByAgent, ByAgent]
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


class Steps(NamedTuple):
    """A chunk's steps, each with an entry in every list."""

    outputs: dict[str, list[ByAgent]]
    # RLlib forgets an agent's module at the end of the sample in which the agent left.
    modules: list[ByAgent]
    weights: list[int]
    actions: list[ByAgent]
    seen: list[ByAgent]
    shown: list[ByAgent]
    rewards: list[ByAgent]
    infos: list[ByAgent]
    flags: list[Flags]


# Where a chunk's values have the newest observations.
LAST_SHOWN = Steps._fields.index("shown") - len(Steps._fields)


@dataclass
class Chunk:
    """One episode's steps since the last cut."""

    env_index: int
    first: Shown
    id: str = ""
    # Each agent's own step at `first`, where that is not the env's.
    agent_ts: ByAgent | None = None
    # Whether `EpisodeRows` has the episode up to `first`.
    in_rows: bool = False
    output_keys: tuple[str, ...] = ()
    # Step after step, its outputs and then its other values, in the order of `Steps`. A tuple for
    # each step would bring on the garbage collector's full collections, at 0.6% of the time.
    values: list[Any] = field(default_factory=list)
    # Those of the step that is under way, up to what the modules saw.
    decided: tuple[Any, ...] = ()
    # Whether a module ever saw anything but what the env showed.
    seen_differs: bool = False

    @property
    def ending(self) -> int:
        terminated, truncated = self.values[-1] if self.values else NO_FLAGS
        return ending(terminated.get(ALL), truncated.get(ALL))

    @property
    def _width(self) -> int:
        return len(self.output_keys) + len(Steps._fields) - 1

    def steps(self) -> Steps:
        keys, width = self.output_keys, self._width
        lists = [self.values[first::width] for first in range(width)]
        return Steps(dict(zip(keys, lists)), *lists[len(keys) :])

    def each_step(self) -> Iterator[tuple[Decided, tuple[Any, ...]]]:
        """What was decided, and the env's answer. A step that is under way has none."""
        values, width = [*self.values, *self.decided], self._width
        for start in range(0, len(values), width):
            step = iter(values[start : start + width])
            outputs = dict(zip(self.output_keys, step))
            modules, weights, actions, seen, *answer = step
            if answer:
                shown, rewards, infos, flags = answer
                answer = [shown, rewards, *flags, infos]
            yield (outputs, modules, weights, actions, seen), tuple(answer)

    def drop_steps(self) -> None:
        if self.values:
            steps = self.steps()
            now = Shown(steps.shown[-1], steps.infos[-1], {}, self.first.t + len(steps.shown))
            self.first, self.values = now, []


class _Gathered:
    """One block's values, by path."""

    def __init__(self, number: int, copier: Copier) -> None:
        self._number, self._copier = number, copier
        self._extras: list[Row | None] = []
        # The first row and the length of each run of values, and all of the values.
        self._found: dict[Path, tuple[list[int], list[Any]]] = defaultdict(lambda: ([], []))

    def add_segment(self, chunk: Chunk, paid: list[float], first: Row | None = None) -> Segment:
        """`paid` has an entry for each of its steps, and `first` is what its first row holds."""
        row = len(self._extras)
        self._extras += first, *[None] * len(paid)
        self.add(REWARD, row + 1, paid)
        place = chunk.id, chunk.env_index, self._number, row
        return Segment(*place, len(paid), chunk.first.t, sum(paid), chunk.ending)

    def add(self, path: Path, row: int, values: Sequence[Any]) -> None:
        runs, own = self._found[path]
        runs += row, len(values)
        own += values

    def add_infos(self, row: int, infos: Sequence[Any]) -> None:
        """Flat dicts go in by key, and other infos row by row."""
        for keys, alike in groupby(infos, _keys_of):
            run = list(alike)
            if keys and (paths := self._flat_paths(run[0])):
                for path, key in zip(paths, keys):
                    self.add(path, row, list(map(itemgetter(key), run)))
            else:
                for place, info in enumerate(run, row):
                    if info is not None:
                        self._add_to_row(place, INFO, info)
            row += len(run)

    def block(self) -> Block:
        rows, columns = len(self._extras), {}
        # A key can be in both a flat info and one that is not.
        by_row = set().union(*filter(None, self._extras))
        for path, (runs, values) in self._found.items():
            places = ranges(np.array(runs[::2]), np.array(runs[1::2]))
            if path not in by_row and (column := _dense(places, values, rows)) is not None:
                columns[path] = column
                continue
            for place, value in zip(places, values):
                self._add_to_row(place, path, value)
        return block_of(to_columns(self._extras) | columns, rows)

    def _flat_paths(self, info: dict[Any, Any]) -> list[Path] | None:
        if not self._copier.flat_paths(INFO, info):
            # The copier knows only the keys that it has met.
            self._copier.copy(info, INFO, {})
        return self._copier.flat_paths(INFO, info)

    def _add_to_row(self, place: int, path: Path, value: Any) -> None:
        self._extras[place] = self._copier.copy(value, path, self._extras[place] or {})


def by_column(
    chunks: Sequence[Chunk], copier: Copier
) -> tuple[tuple[Block, ...], tuple[Segment, ...]]:
    """What `EpisodeRows` would make of these chunks, unless it raises `IrregularError`."""
    blocks: dict[Hashable, _Gathered] = defaultdict(lambda: _Gathered(len(blocks), copier))
    with_seen = any(chunk.seen_differs for chunk in chunks)
    stepped = (chunk for chunk in chunks if chunk.values)
    segments = [s for chunk in stepped for s in _gather(chunk, blocks, with_seen)]
    return tuple(gathered.block() for gathered in blocks.values()), tuple(segments)


def _gather(chunk: Chunk, blocks: dict[Hashable, _Gathered], with_seen: bool) -> Iterator[Segment]:
    outputs, modules, weights, actions, seen, shown, rewards, infos, flags = chunk.steps()
    first, length = chunk.first, len(actions)
    shown, infos, agents = [first.obs, *shown], [first.infos, *infos], first.obs.keys()
    if (
        # `_of_agent` finds out if they are other agents.
        set(map(len, shown + actions)) != {len(agents)}
        or not agents >= set().union(*rewards, *infos)
        # Only the step that ends the whole episode may have flags.
        or flags.count(NO_FLAGS) + bool(chunk.ending) < length
    ):
        raise IrregularError

    totals = [sum(map(float, own.values()), 0.0) for own in rewards]
    yield blocks[None].add_segment(chunk, totals, first.extras)
    terminated, truncated = flags[-1]
    for agent in agents:
        taken, module = _of_agent(actions, agent), modules[-1].get(agent)
        # Agents with other spaces get other blocks, so that a column keeps one shape.
        gathered = blocks[module, _shapes(first.obs[agent]), _shapes(taken[0])]
        segment = gathered.add_segment(chunk, [float(own.get(agent, 0)) for own in rewards])
        row = segment.row
        if any(infos):
            gathered.add_infos(row, [own.get(agent) for own in infos])
        gathered.add(ENV_T, row, range(first.t, first.t + length + 1))
        gathered.add(OBS, row, _of_agent(shown, agent))
        if with_seen:
            gathered.add(MODEL_OBS, row, _of_agent(seen, agent))
        gathered.add(ACTION, row + 1, taken)
        for key, by_step in outputs.items():
            gathered.add(output_path(key), row + 1, _of_agent(by_step, agent))
        gathered.add(WEIGHTS_SEQ_NO, row + 1, weights)
        end = ending(terminated.get(agent), truncated.get(agent)) or segment.ending
        yield segment._replace(ending=end, agent=agent, module=module)


def _of_agent(by_step: Sequence[ByAgent], agent: Hashable) -> list[Any]:
    try:
        return list(map(itemgetter(agent), by_step))
    except KeyError:
        raise IrregularError from None


def _keys_of(info: Any) -> tuple[Any, ...]:
    return tuple(info) if type(info) is dict else ()


def _shapes(value: Any) -> Hashable:
    return tuple((path, getattr(leaf, "shape", ())) for path, leaf in leaves(value, ()))


def _dense(places: Array, values: list[Any], rows: int) -> Column | None:
    """None unless they are numbers, or arrays of one shape that a `Copier` keeps as they are."""
    if NUMBERS_AND_ARRAYS.issuperset(map(type, values)):
        column = to_column(places, values, rows)
        if isinstance(column, Dense) and is_plain(column.values[0]):
            return column
    return None
