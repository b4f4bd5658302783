"""NaN and infinity, in env data and in batches."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache

import numpy as np

from ..model.columns import Column
from ..model.non_finite import non_finite_images, non_finite_rows
from ..model.packet import ACTION, INFO, OBS, REWARD, STATE
from ..model.values import path_name
from ..tables.batch_table import value_columns
from .evidence import Check, Marks, Verdict
from .new_batch import NewBatch
from .new_steps import NewSteps
from .run_settings import Facts
from .stepless import Stepless
from .words import indexed, plural


def _first_in_row(column: Column, row: int) -> tuple[tuple[int, ...], float]:
    """The index of the row's first value that is not finite, and that value."""
    value = np.asarray(column.take(np.array([row])).tolist()[0])
    index = tuple(map(int, np.unravel_index(np.argmax(~np.isfinite(value)), value.shape)))
    return index, value[index]


class NonFinite(Check):
    code = "non-finite"

    def __init__(self, facts: Facts) -> None:
        super().__init__(facts)
        self._env, self._side, self._batches = Marks(), Marks(), Marks()

    def see_steps(self, new: NewSteps) -> None:
        before, after = new.steps.before, new.steps.after
        trained_on = [("", before, OBS), ("", after, ACTION), ("", after, REWARD)]
        # A step's observation and its next one are mostly in the same clip.
        of_clip = cache(non_finite_images)
        for marks, sources in (
            (self._env, [*trained_on, ("next_", after, OBS)]),
            (self._side, [("", before, STATE), ("", after, INFO)]),
        ):
            found = [
                (prefix, path, column, bad)
                for prefix, rows, root in sources
                for path, column in new.columns(rows, root)
                if (bad := non_finite_rows(column, of_clip=of_clip)).any()
            ]
            if found:
                prefix, path, column, earliest = min(found, key=lambda entry: entry[3].argmax())
                row = int(earliest.argmax())
                index, value = _first_in_row(column, row)
                every = np.logical_or.reduce([entry[3] for entry in found])
                name = prefix + new.name(path, row, index)
                marks.add(new.keys[every], f"{name} is {value}", column=name)

    def see_stepless(self, new: Stepless) -> None:
        for path, column in new.row.columns(OBS).items():
            if non_finite_rows(column).any():
                index, value = _first_in_row(column, 0)
                name = indexed(path_name(path), index)
                self._env.add(new.key, f"{name} is {value}", column=name)

    def see_batch(self, new: NewBatch) -> None:
        found = []
        for name, column in value_columns(new.module).items():
            # A masked action's logit is minus infinity on purpose.
            bad = non_finite_rows(column, allow_infinity=name == "action_dist_inputs")
            if bad.any() and (bad := bad & new.module.is_step).any():
                found.append((name, column, bad))
        if found:
            # One NaN spreads to every advantage, so the column with the fewest is nearest the cause.
            name, column, bad = min(found, key=lambda entry: entry[2].sum())
            row = int(bad.argmax())
            index, value = _first_in_row(column, row)
            place = f"row {row} of a batch of iteration {new.iteration}"
            first = f"{indexed(name, index)} is {value} in {place}"
            self._batches.add(new.keys(bad), first, int(bad.sum()), new.row(row))

    def verdicts(self) -> Iterator[Verdict]:
        if (marks := self._env).count:
            yield Verdict(
                "error",
                "An observation, action or reward is NaN or infinite",
                f"{marks.first} at {{where}}; {plural(marks.count, 'step')} in all.",
                "Look for a division by zero or an overflow at that step. If a learner trained on it, "
                "check that the losses since are finite.",
                marks,
                marks.column,
            )
        if (marks := self._batches).count:
            own = "the learning rate, grad_clip and your connectors"
            yield Verdict(
                "error",
                "A train batch holds NaN or infinity",
                f"{marks.first}; {plural(marks.count, 'row')} in all.",
                f"Check {'the values of the env' if self._env.count else own}. If the losses since are "
                "not finite, restore a checkpoint from before it.",
                marks,
            )
        if (marks := self._side).count:
            yield Verdict(
                "note",
                "An info or state is NaN or infinite",
                f"{marks.first} at {{where}}; {plural(marks.count, 'step')} in all.",
                "Nothing trains on it, but it may be the first sign of a broken simulation. If it only "
                "stands for no value, leave the key out.",
                marks,
                marks.column,
            )
