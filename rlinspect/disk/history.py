"""Enters a chunk's tables that go by iteration: the curve, the statistics and the metrics."""

from __future__ import annotations

import json

import numpy as np
import pyarrow.compute as pc

from ..formats.json_values import as_label
from ..model.batch import MOMENTS, module_of_trial
from ..model.packet import Block
from ..model.recording import ByIteration, Point
from ..store.store import Store
from .contents import CURVE, RESULTS, TOTALS
from .parquet import numbers_in, text_in


def enter_history(store: Store, trial: str, name: str, table: Block) -> None:
    if name == CURVE:
        points = map(Point, *(numbers_in(table, field).tolist() for field in Point._fields))
        for series, point in zip(text_in(table, "series").to_pylist(), points):
            store.curve.add(f"{series} {trial}".strip(), point)
    elif name == RESULTS:
        store.add_metrics(trial, _by_iteration(table, summed=False))
    elif name == TOTALS:
        phases = text_in(table, "phase")
        for phase in pc.unique(phases).to_pylist():
            own = table.take(np.flatnonzero(pc.equal(phases, phase)))
            store.info_totals.add(f"{phase} {trial}".strip(), _by_iteration(own, summed=True))
    else:
        _enter_statistics(store, trial, table)


def _enter_statistics(store: Store, trial: str, table: Block) -> None:
    texts = (text_in(table, name).to_pylist() for name in ("module_id", "column"))
    figures = np.column_stack([numbers_in(table, name) for name in MOMENTS])
    iterations = numbers_in(table, "iteration").tolist()
    for iteration, module, column, own in zip(iterations, *texts, figures):
        module_id = module_of_trial(as_label(json.loads(module)), trial)
        store.batches.count((iteration, module_id, column), own)
    store.batches.fit(store.budget)


def _by_iteration(table: Block, *, summed: bool) -> ByIteration:
    names = pc.dictionary_encode(text_in(table, "name").fill_null(""))
    iterations, rows = np.unique(numbers_in(table, "iteration"), return_inverse=True)
    cells, given = (rows, names.indices.to_numpy()), numbers_in(table, "value")
    values = np.full((len(iterations), len(names.dictionary)), np.nan)
    values[cells] = 0 if summed else given
    if summed:
        np.add.at(values, cells, given)
    return ByIteration(iterations, names.dictionary.to_pylist(), values)
