"""Whether actions do anything.

A policy draws its actions at random around what the observation calls for. If that randomness is
unrelated to all that follows, also when each is multiplied by an input, the action has no effect.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np

from ..model.columns import Array, Dense, Path
from ..model.packet import ACTION, OBS, REWARD, TERMINATED
from ..model.recording import Line, Plot
from ..model.values import path_name
from .actions import LOGITS
from .evidence import Check, Marks, SharesArrays, Verdict
from .new_steps import NewSteps
from .run_settings import Facts
from .words import indexed, listing

_TEST_STEPS, _SURE_STEPS = 1000, 4000
_INPUTS, _DIMENSIONS, _VALUES, _GROUPS = 16, 32, 4, 8
_MAX_VALUES = 10_000
# An action may show only some steps later, as a force does in a position.
_LAGS = 3
_SIGNIFICANT = 5.0
# Choices are tested in a few groups, and the effects of more than this many cancel out in each.
_MAX_CHOICES = 256


@dataclass
class _Effects(SharesArrays):
    """Of the agents that share their spaces. Its arrays and dicts are replaced, never changed."""

    whose: str
    # Each dimension of the action, and whether it is a choice among values.
    names: list[str]
    discrete: list[bool]
    # Steps that wait for the next test, as `_described` gives them.
    waiting: list[Array] | None = None
    seen: int = 0
    next_test: int = 0
    keys: Array = field(default_factory=lambda: Marks().keys)
    # By dimension: its largest score so far, the steps tested, and the sums behind the score.
    scores: dict[int, float] = field(default_factory=dict)
    tested: dict[int, int] = field(default_factory=dict)
    sums: dict[int, Array] = field(default_factory=dict)

    @property
    def doubtful(self) -> list[int]:
        return [d for d in range(len(self.names)) if self.scores.get(d, 0) < _SIGNIFICANT]


class IneffectiveActions(Check):
    code = "ineffective-actions"

    def __init__(self, facts: Facts) -> None:
        super().__init__(facts)
        self._effects: dict[tuple[int, tuple[str, ...]], _Effects] = {}

    def see_steps(self, new: NewSteps) -> None:
        actions = new.after(ACTION)
        shown = new.columns(new.steps.before, OBS)
        if not (actions and shown and len(new.before(OBS)) == len(shown) == len(new.after(OBS))):
            return
        dimensions = list(_dimensions(actions))[:_DIMENSIONS]
        names = [name for name, _ in dimensions]
        key = new.group.key.spaces, tuple(names)
        if key not in self._effects and len(self._effects) >= _GROUPS:
            return
        discrete = [values.dtype.kind != "f" for _, values in dimensions]
        effects = self._effects.setdefault(key, _Effects(new.group.whose, names, discrete))
        first, effects.seen = effects.seen, effects.seen + len(new)
        while effects.doubtful and (start := max(effects.next_test - first, 0)) < len(new):
            waiting = len(effects.waiting[0]) if effects.waiting else 0
            rows = slice(start, min(start + _TEST_STEPS - waiting, len(new)))
            parts = _described(new, [values for _, values in dimensions], rows)
            if effects.waiting and _widths(parts) == _widths(effects.waiting):
                parts = [np.concatenate(pair) for pair in zip(effects.waiting, parts)]
            effects.waiting, effects.next_test = parts, first + rows.stop
            if len(parts[0]) >= _TEST_STEPS:
                _test(effects, *parts)
                effects.waiting = None
                # An action may come to matter late, but tests grow rare so that they cost little.
                if effects.next_test > 2 * _SURE_STEPS:
                    effects.next_test += effects.next_test // 4

    def verdicts(self) -> Iterator[Verdict]:
        for effects in self._effects.values():
            if not (idle := [d for d in effects.doubtful if d in effects.tested]):
                continue
            steps, every = min(effects.tested[d] for d in idle), len(idle) == len(effects.names)
            named = listing([effects.names[d] for d in idle]) + effects.whose
            subject = f"{named} {'have' if idle[1:] else 'has'}"
            subject = f"Actions{effects.whose} have" if every else subject
            scores = [
                min(effects.scores.get(d, 0), 10 * _SIGNIFICANT) for d in range(len(effects.names))
            ]
            yield Verdict(
                # In a game, an action may change only what the others see.
                "warning" if steps >= _SURE_STEPS and not effects.whose else "note",
                f"{subject} no visible effect",
                f"In {steps:,} steps, the randomness in {named} was unrelated to the next {_LAGS} "
                "observations and rewards, and to whether the episode ended.",
                "Check that the env passes the whole action on, and that scaling, clipping or a cast to "
                "integers does not erase it. If its effect is real but hidden, add that to the "
                "observation.",
                Marks(effects.keys, steps),
                Plot(
                    "action",
                    "effect, in standard errors",
                    [Line("", effects.names, scores)],
                    _SIGNIFICANT,
                ),
                minor_if_learning=every,
            )


def _widths(parts: list[Array]) -> list[int]:
    return [part.shape[1] for part in parts]


def _dimensions(actions: list[tuple[Path, Dense]]) -> Iterator[tuple[str, Array]]:
    for path, column in actions:
        for index in np.ndindex(column.shape):
            yield indexed(path_name(path), index), column.values[(slice(None), *index)]


def _described(new: NewSteps, actions: list[Array], rows: slice) -> list[Array]:
    """Keys, observations, their changes, what else came back, actions and the policy's outputs."""
    before, after = (_features(columns, rows) for columns in (new.before(OBS), new.after(OBS)))
    ended = new.steps.ends_with(TERMINATED)[rows]
    rewards = [column.values[rows] for _, column in new.after(REWARD)]
    outputs = [
        c.values[rows]
        for _, c in new.after(LOGITS)
        if len(c.shape) == 1 and c.shape[0] <= 2 * _DIMENSIONS
    ]
    change = after - before if after.shape == before.shape else 0 * before
    results = np.column_stack([*rewards, ended, np.abs(change).sum(axis=1)])
    taken = np.column_stack([values[rows] for values in actions])
    policy = np.column_stack([np.zeros((len(taken), 0)), *outputs]).clip(-30, 30)
    numbers = (before, change, results, taken, policy)
    return [new.keys[rows].copy(), *(_finite(part) for part in numbers)]


def _finite(values: Array) -> Array:
    return np.nan_to_num(values.astype(float), nan=0, posinf=0, neginf=0).clip(-1e30, 1e30)


def _features(columns: list[tuple[Path, Dense]], rows: slice) -> Array:
    parts = []
    for _, column in columns:
        values = column.values[rows].reshape(-1, column.values[0].size)[:, :_MAX_VALUES]
        parts.append(_finite(values))
        # A few whole numbers are likely to name states, whose order means nothing.
        if values.dtype.kind in "iu" and values.shape[1] <= 4:
            parts += [np.eye(_INPUTS - 1)[own.astype(int) % (_INPUTS - 1)] for own in values.T]
    joined = np.column_stack(parts)
    return (
        joined if joined.shape[1] <= _INPUTS else np.arcsinh(joined) @ _projection(joined.shape[1])
    )


@lru_cache(_GROUPS)
def _projection(inputs: int) -> Array:
    return np.random.default_rng(0).standard_normal((inputs, _INPUTS), np.float32)


def _test(effects: _Effects, keys: Array, *numbers: Array) -> None:
    """Add these steps to the sums of each dimension that has not yet shown an effect."""
    order = np.lexsort(keys.T[::-1])
    keys = keys[order]
    obs, change, results, actions, policy = (part[order] for part in numbers)
    now = _standard(np.column_stack([change, results]))
    later = [_shifted(now, keys, lag) for lag in range(1, _LAGS)]
    outcomes = np.column_stack([now, *later, np.abs(now)])
    past = _standard(np.column_stack([obs, _shifted(obs, keys, -1)]))
    chances = np.exp(policy) / np.exp(policy).sum(axis=1, keepdims=True)
    known = np.column_stack([np.ones(len(keys)), past, _standard(policy), chances])
    contexts = np.column_stack([past, now[:, : change.shape[1]]])
    coded = [_coded(values, discrete=kind) for values, kind in zip(actions.T, effects.discrete)]
    scores, tested, sums = dict(effects.scores), dict(effects.tested), dict(effects.sums)
    for dimension in effects.doubtful:
        # Taking out what the other dimensions do lets a weak one show.
        others = [
            own[:, : 1 + _VALUES * effects.discrete[d]]
            for d, own in enumerate(coded)
            if d != dimension
        ]
        given = np.column_stack([known, *others])
        both = np.column_stack([coded[dimension], outcomes])
        left = both - given @ np.linalg.solve(
            given.T @ given + 1e-6 * np.eye(given.shape[1]), given.T @ both
        )
        noise, rest = np.hsplit(left, [coded[dimension].shape[1]])
        if not _can_tell(actions[:, dimension], noise, discrete=effects.discrete[dimension]):
            continue
        crossed = (noise[:, :, None] * contexts[:, None, :]).reshape(len(keys), -1)
        own = np.hstack([_products(noise, rest), _products(crossed, rest[:, : now.shape[1]])])
        earlier = sums.pop(dimension, own[:0])
        own += earlier if earlier.shape == own.shape else 0
        scores[dimension] = float((np.abs(own[0]) / np.sqrt(own[1] + 1e-6)).max())
        tested[dimension] = tested.get(dimension, 0) + len(keys)
        if scores[dimension] < _SIGNIFICANT:
            sums[dimension] = own
    effects.scores, effects.tested, effects.sums, effects.keys = scores, tested, sums, keys


def _can_tell(values: Array, noise: Array, *, discrete: bool) -> bool:
    """Unless the action is random, its effect cannot be told from the observation's."""
    counts = np.unique(values, return_counts=True)[1]
    if discrete and len(counts) > _MAX_CHOICES:
        return False
    return bool(counts.max() <= 0.9 * len(values) and noise[:, 0].var() >= 0.2)


def _products(one: Array, other: Array) -> Array:
    """For each pair of columns, the sum of their products and of those products' squares.

    The one over the root of the other is a score that outliers cannot inflate.
    """
    return np.array([(one.T @ other).ravel(), (np.square(one).T @ np.square(other)).ravel()])


def _coded(values: Array, *, discrete: bool) -> Array:
    own = _standard(values[:, None])
    more = np.eye(_VALUES)[(values % _VALUES).astype(int)] if discrete else np.abs(own)
    return np.column_stack([own, _standard(more)])


def _standard(columns: Array) -> Array:
    centred = columns - columns.mean(axis=0)
    # What varies by rounding alone is left at nearly 0.
    return centred / np.maximum(
        centred.std(axis=0), 1e-9 * np.abs(columns).max(axis=0, initial=0) + 1e-30
    )


def _shifted(values: Array, keys: Array, lag: int) -> Array:
    """The rows of the same agent that many steps later, or 0 where there is none."""
    found = (np.roll(keys, -lag, axis=0) - keys == (0, 0, lag)).all(axis=1)
    return np.roll(values, -lag, axis=0) * found[:, None]
