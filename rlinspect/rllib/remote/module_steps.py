"""A vector env's steps, with what the module saw and put out where that is not the env's own."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from itertools import chain, compress, repeat
from typing import Any

import numpy as np

from ...capture.vector_steps import Calls, Leaves, VectorSteps, by_place, given, stack
from ...model.columns import Array, Columns, Dense, from_array, same_values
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


class ModuleSteps(VectorSteps):
    """A call's `more` is what the module saw in the envs that stepped, its outputs or None, and the
    number of its weights.
    """

    def _gather_more(self, more: Sequence[Any], calls: Calls) -> None:
        seen, outputs, weights = zip(*more)
        calls.more.setdefault(MODEL_OBS, []).extend(chain.from_iterable(seen))
        calls.more.setdefault(WEIGHTS_SEQ_NO, []).extend(weights)
        by_call, earlier = [own or {} for own in outputs], len(calls.obs) - len(more)
        for key in dict.fromkeys(chain.from_iterable(by_call)):
            if key == "actions_for_env":
                continue
            values, width = calls.more.setdefault(key, []), self._width(key)
            values.extend(repeat(None, earlier * width - len(values)))
            for own in map(dict.get, by_call, repeat(key)):
                values.extend([own] * width if own is None or key == "actions" else own)

    def _width(self, key: Hashable) -> int:
        """How many entries a call has: the actions come as one batch, and other outputs by env."""
        return 1 if key == "actions" else self._num_envs

    def _more_columns(self, calls: Calls, before: Sequence[Any]) -> Columns:
        stepped, outputs = given(calls.ids), dict(calls.more)
        if not stepped.any():
            return {}
        seen, weights = outputs.pop(MODEL_OBS), outputs.pop(WEIGHTS_SEQ_NO)
        model_obs = dict(stack(seen, MODEL_OBS))
        same = _same(model_obs, by_place(before, OBS), stepped)
        columns = {} if same else _with_gaps(model_obs, stepped)
        for key, entries in outputs.items():
            has, width = np.zeros(len(before), bool), self._width(key)
            has[: len(entries) // width] = given(entries[::width])
            if not has.any():
                continue
            values = entries if has.all() else list(compress(entries, has.repeat(width).tolist()))
            if key == "actions":
                found = by_place(values, MODEL_ACTION)
            else:
                found = dict(stack(values, (*MODEL, key)))
            columns |= _with_gaps(found, has.repeat(self._num_envs))
        return columns | {WEIGHTS_SEQ_NO: Dense(np.repeat(weights, self._num_envs))}

    def _joined(self, blocks: list[Block]) -> Block:
        whole = Block.join(blocks)
        if any(under(path, MODEL_OBS) for path in whole.columns):
            whole = Block.join(list(self._each_with_model_obs(blocks, whole)))
        return Block(without_repeat(whole.columns, MODEL_ACTION), whole.rows)

    def _each_with_model_obs(self, blocks: list[Block], whole: Block) -> Iterator[Block]:
        """In a part with steps that lacks them, the module saw just what the env showed."""
        shown = {MODEL + path: column for path, column in whole.columns.items() if under(path, OBS)}
        start = -self._num_envs
        for block in blocks:
            columns, rows = block.columns, np.arange(start, start + block.rows)
            if WEIGHTS_SEQ_NO in columns and not any(under(path, MODEL_OBS) for path in columns):
                columns = columns | {path: column.take(rows) for path, column in shown.items()}
            yield Block(columns, block.rows)
            start += block.rows


def _same(model: Leaves, env: Leaves, places: Array) -> bool:
    """`model` has a row for each of the marked places."""
    everywhere = places.all()
    return model.keys() == {MODEL + path for path in env} and all(
        same_values(model[MODEL + path], values if everywhere else values[places])
        for path, values in env.items()
    )


def _with_gaps(arrays: Leaves, present: Array) -> Columns:
    if present.all():
        return {path: from_array(values) for path, values in arrays.items()}
    columns = {}
    for path, values in arrays.items():
        spaced = np.zeros((len(present), *values.shape[1:]), values.dtype)
        spaced[present] = values
        columns[path] = from_array(spaced, present)
    return columns
