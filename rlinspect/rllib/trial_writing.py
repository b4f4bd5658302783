"""Runs inside a Tune trial, and writes each algorithm there to the trial's own folder."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ray.rllib.algorithms.algorithm import Algorithm

from ..capture.options import Options
from ..checks.checker import Checker
from ..disk.folder import Folder
from ..disk.writer import Writer
from ..model.events import Fault, RunSettings
from ..model.outbox import Events, Outbox
from ..store.problems import Problems
from ..store.store import Store
from .algorithm_tap import AlgorithmTap
from .building import on_each_algorithm

_MARKER = "_rlinspect_writing"


@dataclass(frozen=True)
class Orders:
    options: Options
    address: str
    disk: int
    trial: str
    # The trial's `name` and `hyperparameters`.
    labels: Mapping[str, Any]


class _TrialWriting:
    def __init__(self, trainable: Any, orders: Orders) -> None:
        self._orders, self._outbox = orders, Outbox()
        self._recordings: list[tuple[AlgorithmTap, Writer]] = []
        self._problems: list[Problems] = []
        self._unhook = on_each_algorithm(Algorithm, self._record)
        # A Trainable class of the user's has built its algorithm by now.
        for found in [trainable] if isinstance(trainable, Algorithm) else vars(trainable).values():
            if isinstance(found, Algorithm):
                self._record(found)

    def faults(self) -> Events:
        events = self._outbox.drain()
        for problems in list(self._problems):
            events += (Fault("error", text, text) for text in problems.errors)
            events += (Fault("notice", text, text) for text in problems.notices)
        return events

    def close(self, failure: str) -> None:
        self._unhook()
        for tap, writer in list(self._recordings):
            tap.failure = tap.failure or failure
            # A function trainable's thread may be in the middle of a train step.
            if not tap.gap.run_if_free(tap.close):
                writer.close(tap.failure)
        if not self._problems:
            self._outbox.report.notice(
                "no-algorithm", "A trial is not recorded, because it built no RLlib Algorithm."
            )

    def _record(self, algo: Any) -> None:
        orders, store = self._orders, Store(self._orders.options.memory)
        self._problems.append(store.problems)
        with self._outbox.report.guarded("trial", "A trial's algorithm is not recorded."):
            root, trial = Folder.at(orders.address), orders.trial
            if (count := len(self._problems)) > 1:
                trial += f"/{type(algo).__name__}-{count}"
            store.take(RunSettings(orders.labels))
            tap = AlgorithmTap(algo, store, orders.options)
            writer = Writer(
                root,
                store,
                Checker(store),
                disk=orders.disk,
                title=tap.title,
                trial=trial,
                config=tap.config_values(),
                fetch=tap.catch_up_if_behind,
            )
            self._recordings.append(both := (tap, writer))
            tap.on_close += [
                lambda: self._recordings.remove(both),
                lambda: writer.close(tap.failure),
            ]


def exchange(trainable: Any, orders: Orders) -> Events:
    """The trial's errors and notices. The first call begins the writing."""
    if not hasattr(trainable, _MARKER):
        setattr(trainable, _MARKER, _TrialWriting(trainable, orders))
    return getattr(trainable, _MARKER).faults()


def disconnect(trainable: Any, failure: str) -> Events:
    """Its actor may go on to run another trial."""
    if (writing := vars(trainable).pop(_MARKER, None)) is None:
        return Events()
    writing.close(failure)
    return writing.faults()
