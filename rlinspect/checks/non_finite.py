"""NaN and infinity, in env data and in batches."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from ..store.columns import Array, Blobs, Column, Dense, Path, image_dtype
from ..store.packet import ACTION, INFO, OBS, REWARD, STATE, under
from ..store.snapshot import Rows
from ..tables.batches import value_columns
from .evidence import Check, Marks, NewBatch, NewSteps, Verdict, indexed, plural

# For each field: its name, the values, and which of them offend.
_Found = list[tuple[str, Column, Array]]


def _bad_rows(column: Column, *, allow_infinity: bool = False) -> Array:
    if isinstance(column, Dense) and column.values.dtype.kind in "fc":
        bad = np.isnan(column.values) if allow_infinity else ~np.isfinite(column.values)
        return bad.any(axis=tuple(range(1, bad.ndim))) & column.mask()
    bad = np.zeros(len(column), bool)
    if isinstance(column, Blobs) and column.codec == "image":
        for row, blob in enumerate(column.blobs.to_pylist()):
            if blob and image_dtype(blob).kind == "f":
                bad[row] = not np.isfinite(column.take(np.array([row])).tolist()[0]).all()
    return bad


def _first(found: _Found) -> tuple[Array, str]:
    """The offending rows, and which field of the earliest holds what."""
    bad = np.logical_or.reduce([rows for _, _, rows in found])
    row = int(bad.argmax())
    name, column, _ = next(entry for entry in found if entry[2][row])
    value = np.asarray(column.take(np.array([row])).tolist()[0])
    index = np.unravel_index(np.argmax(~np.isfinite(value)), value.shape)
    return bad, f"{indexed(name, index)} is {value[index]}"


class NonFinite(Check):
    code = "non-finite"

    def __init__(self, facts: Mapping[str, Any]) -> None:
        super().__init__(facts)
        self._env, self._side, self._batches = Marks(), Marks(), Marks()

    def see_steps(self, new: NewSteps) -> None:
        def search(rows: Rows, root: Path, prefix: str = "") -> _Found:
            columns = ((p, rows.column(p)) for p in rows.paths if under(p, root))
            found = [
                (prefix + new.name(path), column, _bad_rows(column)) for path, column in columns
            ]
            return [entry for entry in found if entry[2].any()]

        before, after = new.steps.before, new.steps.after
        trained_on = [*search(before, OBS), *search(after, ACTION), *search(after, REWARD)]
        trained_on += search(after, OBS, "next_")
        for marks, found in (
            (self._env, trained_on),
            (self._side, search(before, STATE) + search(after, INFO)),
        ):
            if found:
                bad, first = _first(found)
                marks.add(new.keys[bad], first)

    def see_batch(self, new: NewBatch) -> None:
        found = []
        for name, column in value_columns(new.module).items():
            # A masked action's logit is minus infinity on purpose.
            bad = _bad_rows(column, allow_infinity=name == "action_dist_inputs")
            if (bad := bad & new.module.is_step).any():
                found.append((name, column, bad))
        if found:
            # One NaN spreads to every advantage, so the column with the fewest is nearest the cause.
            bad, first = _first([min(found, key=lambda entry: entry[2].sum())])
            row = new.row(bad)
            first += f" in row {row.row} of a batch of iteration {new.batch.iteration}"
            self._batches.add(new.keys(bad), first, int(bad.sum()), row)

    def verdicts(self) -> Iterator[Verdict]:
        if (marks := self._env).count:
            yield Verdict(
                "error",
                f"{marks.first} at {{where}}; {plural(marks.count, 'step')} in all. One such "
                "value makes the loss NaN and then every weight, often with no error. Look for a "
                "division by zero or an overflow in the env, and restore a checkpoint from "
                "before it.",
                marks,
            )
        if (marks := self._batches).count:
            cause = (
                "the env's values"
                if self._env.count
                else "the learning rate, grad_clip and your connectors"
            )
            yield Verdict(
                "error",
                f"{marks.first}; {plural(marks.count, 'row')} in all. An update on it ruins the "
                f"weights. Check {cause}, and restore a checkpoint from before it.",
                marks,
            )
        if (marks := self._side).count:
            yield Verdict(
                "note",
                f"{marks.first} at {{where}}; {plural(marks.count, 'step')} in all. RLlib does "
                "not train on infos or states, but it may be the first sign of a broken "
                "simulation. If it only stands for 'no value', leave the key out instead.",
                marks,
            )
