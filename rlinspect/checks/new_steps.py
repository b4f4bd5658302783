"""Steps as a check is shown them: a piece at a time, of agents that are checked together."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..model.columns import Array, Column, Dense, Path
from ..model.packet import under
from ..model.values import path_name
from ..store.index import PHASES
from ..store.snapshot import Rows, Steps
from .pieces import pieces, step_keys, steps_in
from .run_settings import Facts, Spaces
from .words import indexed

# The first agents are followed one by one. An env may bring new ones for ever, so all later ones
# are checked together, module by module.
_AGENTS_FOLLOWED = 64
_LATER_AGENTS = _AGENTS_FOLLOWED + 1
_EVAL = PHASES.index("eval")


class GroupKey(NamedTuple):
    agent: int
    module: int
    spaces: int


class Space(NamedTuple):
    low: Array
    high: Array
    continuous: bool
    # Its values are amounts, where a discrete space's are names.
    box: bool


class Group:
    """Steps with the same spaces, of one agent or of a module's later agents."""

    def __init__(self, key: GroupKey, steps: Steps, spaces: Spaces) -> None:
        self.key, self._steps = key, steps
        self.spaces = {
            name: Space(
                np.array(space["low"]),
                np.array(space["high"]),
                space["continuous"],
                space.get("box", space["continuous"]),
            )
            for name, space in spaces.items()
        }
        snapshot, segments = steps.snapshot, steps.segments
        blocks = (snapshot.blocks[number] for number in np.unique(segments["block"]).tolist())
        self.paths = list(dict.fromkeys(path for block in blocks for path in block.columns))
        self.whose = _of_agent(snapshot.agents[int(segments["agent"][0])])
        if key.agent == _LATER_AGENTS:
            self.whose += f" and others of {snapshot.modules[key.module]}"

    def __iter__(self) -> Iterator[NewSteps]:
        return (NewSteps(piece, self) for piece in pieces(self._steps))


def groups(steps: Steps, facts: Facts) -> Iterator[Group]:
    snapshot, segments = steps.snapshot, steps.segments
    trials, trial_codes = np.unique(snapshot.episodes["trial"], return_inverse=True)
    fields = (
        *(segments["agent"], segments["module"]),
        *(trial_codes[segments["owner"]], segments["phase"] == _EVAL),
    )
    kinds, kind_of = np.unique(np.column_stack(fields), axis=0, return_inverse=True)
    by_key: dict[GroupKey, list[int]] = {}
    for kind, (agent, module, trial, evaluating) in enumerate(kinds.tolist()):
        label, trial_id = snapshot.agents[agent], trials[trial].decode()
        spaces = facts.spaces_of(label, trial_id, evaluating=evaluating)
        followed = agent <= _AGENTS_FOLLOWED
        key = GroupKey(min(agent, _LATER_AGENTS), 0 if followed else module, spaces)
        by_key.setdefault(key, []).append(kind)
    for key in sorted(by_key):
        mine = steps_in(steps, np.isin(kind_of.ravel(), by_key[key]))
        yield Group(key, mine, facts.spaces[key.spaces])


class NewSteps:
    """Steps of one group that the check has not seen."""

    def __init__(self, steps: Steps, group: Group) -> None:
        self.steps, self.group = steps, group
        self._read: dict[tuple[bool, Path], list[tuple[Path, Column]]] = {}

    def __len__(self) -> int:
        return len(self.steps)

    @cached_property
    def keys(self) -> Array:
        return step_keys(self.steps)

    @cached_property
    def in_training(self) -> Array:
        return self.steps.each(self.steps.segments["phase"] != _EVAL)

    def before(self, root: Path) -> list[tuple[Path, Dense]]:
        """The numeric columns under `root`, of what each step started from."""
        return _numeric(self.columns(self.steps.before, root))

    def after(self, root: Path) -> list[tuple[Path, Dense]]:
        """The same, of each step's action and what came back."""
        return _numeric(self.columns(self.steps.after, root))

    def columns(self, rows: Rows, root: Path) -> list[tuple[Path, Column]]:
        """A path has a column for each shape of its values, since joining those would pickle them."""
        key = rows is self.steps.before, root
        if key not in self._read:
            self._read[key] = [
                (path, _column(rows, path, kind))
                for path in self.group.paths
                if under(path, root)
                for kind in dict.fromkeys(map(_kind, rows.sources(path)))
            ]
        return self._read[key]

    def space(self, path: Path, shape: tuple[int, ...]) -> Space | None:
        """The env's space at `path`, if it is known and can hold values of that shape."""
        space = self.group.spaces.get(path_name(path))
        if space is None or {space.low.shape, space.high.shape} - {(), shape}:
            return None
        low, high = np.broadcast_to(space.low, shape), np.broadcast_to(space.high, shape)
        return space._replace(low=low, high=high)

    def name(self, path: Path, row: int, index: tuple[int, ...] = ()) -> str:
        """What to call a value of one of the steps."""
        agent = self.steps.snapshot.agents[int(self.keys[row, 1])]
        return indexed(path_name(path), index) + _of_agent(agent)


def _of_agent(agent: Hashable) -> str:
    return "" if agent is None else f" of agent {agent}"


def _kind(column: Column) -> Hashable:
    return (
        (column.shape, column.values.dtype == bool) if isinstance(column, Dense) else column.codec
    )


def _column(rows: Rows, path: Path, kind: Hashable) -> Column:
    return rows.column(path, lambda source: _kind(source) == kind)


def _numeric(columns: list[tuple[Path, Column]]) -> list[tuple[Path, Dense]]:
    return [(path, c) for path, c in columns if isinstance(c, Dense) and c.values.size]
