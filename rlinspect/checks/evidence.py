"""What a check is shown, and what it answers."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ..store.batches import ModuleBatch, StoredBatch
from ..store.columns import Array, Dense, Path
from ..store.index import PHASES, Fields
from ..store.snapshot import Rows, Steps
from ..store.values import path_name
from ..tables.batch_values import StepFinder

MAX_MARKS = 100_000
_NO_KEYS: Array = np.zeros((0, 3), np.int64)


def step_keys(steps: Steps) -> Array:
    """For each step: its episode's serial, its agent's code, and t."""
    segments = steps.segments
    return np.column_stack(
        [steps.each(segments["episode"]), steps.each(segments["agent"]), steps.t()]
    )


class NewSteps:
    """Steps of one agent, or of single-agent episodes, that the check has not seen."""

    def __init__(self, steps: Steps, agent: Hashable) -> None:
        self.steps, self.agent = steps, agent
        self._read: dict[tuple[bool, Path], dict[Path, Dense]] = {}

    def __len__(self) -> int:
        return len(self.steps)

    @cached_property
    def keys(self) -> Array:
        return step_keys(self.steps)

    @cached_property
    def in_training(self) -> Array:
        return self.steps.each(self.steps.segments["phase"] != PHASES.index("eval"))

    def before(self, root: Path) -> dict[Path, Dense]:
        """The numeric columns under `root`, of what each step started from."""
        return self._numbers(self.steps.before, root)

    def after(self, root: Path) -> dict[Path, Dense]:
        """The same, of each step's action and what came back."""
        return self._numbers(self.steps.after, root)

    def name(self, path: Path, index: tuple[int, ...] = ()) -> str:
        whose = "" if self.agent is None else f" of agent {self.agent}"
        return indexed(path_name(path) + whose, index)

    def _numbers(self, rows: Rows, root: Path) -> dict[Path, Dense]:
        key = rows is self.steps.before, root
        if key not in self._read:
            paths = [p for p in rows.paths if p[: len(root)] == root]
            plain = [p for p in paths if all(isinstance(c, Dense) for c in rows.sources(p))]
            columns = {path: rows.column(path) for path in plain}
            self._read[key] = {
                p: c for p, c in columns.items() if isinstance(c, Dense) and c.values.size
            }
        return self._read[key]


class NewBatch:
    """One module's part of a batch, with the recorded steps that its rows came from."""

    def __init__(self, batch: StoredBatch, module: ModuleBatch, recorded: Recorded) -> None:
        self.batch, self.module, self.recorded = batch, module, recorded

    @cached_property
    def matched(self) -> tuple[Array, Array]:
        """The rows whose steps are held, and those steps' places in `recorded`."""
        return self.recorded.finder.find(self.module)

    def keys(self, flagged: Array) -> Array:
        rows, places = self.matched
        return self.recorded.keys[places[flagged[rows]]]

    def row(self, flagged: Array) -> BatchRow:
        return BatchRow(self.batch, self.module.module_id, int(flagged.argmax()))


class Recorded(NewSteps):
    """All the held steps of the episodes that some batches name."""

    def __init__(self, steps: Steps, batches: list[StoredBatch]) -> None:
        super().__init__(steps, None)
        self._batches = batches

    def modules_of(self, iteration: int) -> list[ModuleBatch]:
        return [m for batch in self._batches if batch.iteration == iteration for m in batch.modules]

    @cached_property
    def finder(self) -> StepFinder:
        return StepFinder(self.steps)


class BatchRow(NamedTuple):
    batch: StoredBatch
    module_id: Hashable
    row: int


@dataclass
class Marks:
    """Offending steps, in the order they were found, with a word on the first."""

    keys: Array = field(default_factory=lambda: _NO_KEYS)
    # Every offence, whether or not its step is among `keys`.
    count: int = 0
    first: str = ""
    row: BatchRow | None = None

    def add(
        self, keys: Array, first: str = "", count: int | None = None, row: BatchRow | None = None
    ) -> None:
        before = len(self.keys)
        if before < MAX_MARKS and len(keys):
            # An open decision comes again once it is settled, and a replay sample many times.
            joined = np.concatenate([self.keys, keys[:MAX_MARKS]])
            self.keys = joined[np.sort(np.unique(joined, axis=0, return_index=True)[1])][:MAX_MARKS]
        repeats = 0 if len(self.keys) >= MAX_MARKS else before + len(keys) - len(self.keys)
        if not self.count:
            self.first, self.row = first, row
        self.count += len(keys) - repeats if count is None else count


class Verdict(NamedTuple):
    severity: str
    # "{where}" in it stands for the first marked step.
    message: str
    marks: Marks


class Check:
    """Is shown each new piece of the record once, and can say at any time what it has found."""

    code: str

    def __init__(self, facts: Mapping[str, Any]) -> None:
        self.facts = facts

    def see_steps(self, new: NewSteps) -> None:
        """Steps that were added since the last call."""

    def see_episodes(self, episodes: Fields, last_steps: Array) -> None:
        """Episodes that have grown, and the key of each one's last step."""

    def see_batch(self, new: NewBatch) -> None:
        """A batch that was added since the last call."""

    def verdicts(self) -> Iterator[Verdict]:
        raise NotImplementedError

    def setting(self, new: NewBatch, name: str) -> Any:
        """A number from the algorithm's config, as it holds for the batch's module."""
        return self.facts.get("by_module", {}).get(str(new.module.module_id), self.facts).get(name)

    def space(self, new: NewSteps, path: Path) -> tuple[Array, Array, bool] | None:
        """The low and high bounds of the env's space at `path`, and whether it is continuous."""
        spaces = self.facts.get("spaces", {}).get("" if new.agent is None else str(new.agent), {})
        space = spaces.get(path_name(path))
        return space and (np.array(space["low"]), np.array(space["high"]), space["continuous"])


class Window:
    """The most recent steps' keys, with a row of numbers for each."""

    def __init__(self, size: int) -> None:
        self.keys, self.seen = _NO_KEYS, 0
        self.values: Array = np.zeros(0)
        self._size = size

    def add(self, keys: Array, values: Array) -> None:
        if self.values.shape[1:] == values.shape[1:] and len(self.keys):
            keys, values = np.concatenate([self.keys, keys]), np.concatenate([self.values, values])
            self.seen -= len(self.keys)
        self.seen += len(keys)
        self.keys, self.values = keys[-self._size :].copy(), values[-self._size :].copy()

    def marks(self, flagged: Array | slice = slice(None)) -> Marks:
        return Marks(self.keys[flagged], self.seen)


def indexed(name: str, index: Iterable[Any]) -> str:
    """Turns `obs of agent a` into `obs[2] of agent a`."""
    column, of, agent = name.partition(" of agent ")
    return column + "".join(f"[{i}]" for i in index) + of + agent


def any_in_row(flags: Array) -> Array:
    return np.asarray(flags.reshape(len(flags), -1).any(axis=1))


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(names: list[str]) -> str:
    return ", ".join(names[:5]) + (f" and {len(names) - 5:,} more" if len(names) > 5 else "")
