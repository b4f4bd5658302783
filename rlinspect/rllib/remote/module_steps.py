"""A vector env's steps, with what the module saw and put out where that is not the env's own."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from itertools import chain, compress
from typing import Any

import numpy as np
from ray.rllib.utils.spaces.space_utils import unbatch

from ...capture.episode_rows import output_path
from ...capture.vector_batches import by_leaf, end_to_end, given, stack
from ...capture.vector_steps import Calls, VectorSteps
from ...model.columns import Array, Column, Columns, Dense, Path, from_array, same_values
from ...model.packet import (
    MODEL,
    MODEL_ACTION,
    MODEL_OBS,
    OBS,
    WEIGHTS_SEQ_NO,
    Block,
    under,
    without_repeat,
)

Leaves = dict[Path, Sequence[Any]]

# Comparing such rows one by one costs less than copying them together first.
_LARGE_ROW_BYTES = 16_000


class ModuleSteps(VectorSteps):
    """A call's `more` is what the module saw in the envs that stepped, its outputs or None, and the
    number of its weights. The first is empty if the module is known to see what the envs show.
    """

    _by_batch = False

    def expect(self, *, by_batch: bool) -> None:
        """Call this before `more` changes its form. `by_batch` outputs are no lists by env."""
        self._end_part()
        self._by_batch = by_batch

    def _gather_more(self, more: Sequence[Any], calls: Calls) -> None:
        seen, outputs, weights = zip(*more)
        fields, by_call = calls.more, [own or {} for own in outputs]
        fields.setdefault(MODEL_OBS, []).extend(chain.from_iterable(seen))
        fields.setdefault(WEIGHTS_SEQ_NO, []).extend(weights)
        earlier, absent = len(calls.obs) - len(more), [None] * self._num_envs
        for key in dict.fromkeys(chain(fields, *by_call)):
            if key in (MODEL_OBS, WEIGHTS_SEQ_NO, "actions_for_env"):
                continue
            values, width = [own.get(key) for own in by_call], 1
            if not self._is_batch(key):
                values = list(chain.from_iterable(absent if v is None else v for v in values))
                width = self._num_envs
            if key not in fields:
                fields[key] = [None] * (earlier * width)
            fields[key] += values

    def _more_columns(self, calls: Calls, stepped: Array, before: Sequence[Any]) -> Columns:
        if not stepped.any():
            return {}
        outputs = dict(calls.more)
        seen, weights = outputs.pop(MODEL_OBS), outputs.pop(WEIGHTS_SEQ_NO)
        columns: Columns = {}
        if seen and not _same(model_obs := by_leaf(seen, MODEL_OBS), by_leaf(before, OBS), stepped):
            columns = {path: _with_gaps(stack(rows), stepped) for path, rows in model_obs.items()}
        for key, entries in outputs.items():
            width = len(entries) // len(before)
            if not (has := given(entries[::width])).any():
                continue
            values = entries if has.all() else list(compress(entries, has.repeat(width).tolist()))
            join = self._end_to_end if self._is_batch(key) else stack
            for path, own in by_leaf(values, output_path(key)).items():
                columns[path] = _with_gaps(join(own), has.repeat(self._num_envs))
        return columns | {WEIGHTS_SEQ_NO: Dense(np.repeat(weights, self._num_envs))}

    def _is_batch(self, key: Hashable) -> bool:
        # RLlib puts the actions together again, for the vector env.
        return self._by_batch or key == "actions"

    def _end_to_end(self, batches: Sequence[Any]) -> Array:
        if type(batches[0]) is np.ndarray and set(map(len, batches)) == {self._num_envs}:
            return end_to_end(batches)
        # To RLlib a list is nested, and rows beyond the envs' do not count.
        return stack([row for batch in batches for row in unbatch(batch)[: self._num_envs]])

    def _completed(self, columns: Columns, blocks: list[Block]) -> Columns:
        if any(under(path, MODEL_OBS) for path in columns):
            columns = columns | Block.join(list(self._each_with_model_obs(blocks, columns))).columns
        return without_repeat(columns, MODEL_ACTION)

    def _each_with_model_obs(self, blocks: list[Block], whole: Columns) -> Iterator[Block]:
        """In a part with steps that lacks them, the module saw just what the env showed."""
        shown = {MODEL + path: column for path, column in whole.items() if under(path, OBS)}
        start = -self._num_envs
        for block in blocks:
            columns, rows = block.columns, np.arange(start, start + block.rows)
            if WEIGHTS_SEQ_NO in columns and not any(under(path, MODEL_OBS) for path in columns):
                columns = columns | {path: column.take(rows) for path, column in shown.items()}
            yield Block(columns, block.rows)
            start += block.rows


def _same(seen: Leaves, shown: Leaves, places: Array) -> bool:
    """`shown` has a batch for each call, and `seen` a row for each of the marked places."""
    return seen.keys() == {MODEL + path for path in shown} and all(
        _same_rows(seen[MODEL + path], batches, places) for path, batches in shown.items()
    )


def _same_rows(rows: Sequence[Any], batches: Sequence[Any], places: Array) -> bool:
    if getattr(rows[0], "nbytes", 0) >= _LARGE_ROW_BYTES:
        marked = compress(chain.from_iterable(batches), places.tolist())
        return all(map(same_values, map(np.asarray, rows), map(np.asarray, marked)))
    shown = end_to_end(batches)
    shown = shown if places.all() else shown[places]
    # Under a filter the first row settles it, and then the rows are stacked only to be kept.
    return same_values(stack(rows[:1]), shown[:1]) and same_values(stack(rows), shown)


def _with_gaps(values: Array, present: Array) -> Column:
    if present.all():
        return from_array(values)
    spaced = np.zeros((len(present), *values.shape[1:]), values.dtype)
    spaced[present] = values
    return from_array(spaced, present)
