"""Reads what is known of the algorithm and its envs beside their steps and batches."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from ..model.columns import Array
from ..model.measurements import LEARNER_METRIC, MEASURED
from ..model.recording import Line
from ..store.store import Store
from .words import thinned

# By the step table's names: `low`, `high`, `continuous` and `box`.
Spaces = Mapping[str, Mapping[str, Any]]


class Series(NamedTuple):
    """One of a module's numbers, for the iterations that have it."""

    trial: str
    module: str
    layer: str
    iterations: Array
    values: Array

    def line(self) -> Line:
        return thinned(Line(self.layer or self.module, self.iterations, self.values))


class Facts:
    """Unless the `whole` run is checked, nothing can be said of how it goes."""

    def __init__(self, store: Store | None = None, *, whole: bool = True) -> None:
        self._store, self.whole = store, whole
        self.noted: Mapping[str, Any] = {} if store is None else store.facts
        # Each set of spaces that has been asked for, once.
        self.spaces: list[Spaces] = []

    def __deepcopy__(self, _: Any) -> Facts:
        return self

    @property
    def is_rllib(self) -> bool:
        return "own_connectors" in self.noted

    @property
    def rewrites_rewards(self) -> bool:
        return "rewards_rewritten_from" in self.noted

    def evaluates_greedily(self, trial: str) -> bool:
        """Whether training explores and evaluation does not."""
        return bool(self._of_trial(trial).get("greedy_evaluation"))

    def spaces_of(self, agent: Hashable, trial: str, *, evaluating: bool) -> int:
        """The place in `spaces` of an agent's spaces, which is the same for all who share them."""
        envs = self._of_trial(trial)
        by_agent = envs.get("eval_spaces" if evaluating else "spaces", envs.get("spaces", {}))
        spaces = by_agent.get("" if agent is None else str(agent), {})
        if spaces not in self.spaces:
            self.spaces.append(spaces)
        return self.spaces.index(spaces)

    def settings_of(self, module_id: Hashable, batch_number: int) -> Mapping[str, Any] | None:
        """The numbers that a module's part of a batch was made with, if they are known."""
        if "settings" not in self.noted:
            # An older recording has one set for the whole run.
            return self.noted.get("by_module", {}).get(str(module_id), self.noted)
        history = self.noted["settings"].get(str(module_id), [])
        return next((each for first, each in reversed(history) if first <= batch_number), None)

    def gamma_of(self, trial: str) -> float | None:
        for name, history in dict(self.noted.get("settings", {})).items():
            if not trial or name.startswith(f"{trial}/"):
                return history[-1][1].get("gamma")
        return None

    def metrics(self, *names: str) -> Iterator[Series]:
        """Those of RLlib's learner metrics with one of these names, on either API stack."""
        return self._series(f"{LEARNER_METRIC}(?:{'|'.join(names)})()")

    def measurements(self, kind: str) -> Iterator[Series]:
        return self._series(f"{MEASURED}(.+)/{kind}/?(.*)")

    def _of_trial(self, trial: str) -> Mapping[str, Any]:
        return self.noted.get("trials", {}).get(trial, self.noted)

    def _series(self, pattern: str) -> Iterator[Series]:
        if (store := self._store) is None or not self.whole:
            return
        matches = re.compile(pattern).fullmatch
        with store.lock:
            log = store.metrics
            tables = {t: log.get(t, list(filter(matches, log.names(t)))) for t in sorted(log)}
        for trial, (iterations, names, columns) in tables.items():
            for match, values in zip(filter(None, map(matches, names)), columns.T):
                if (known := ~np.isnan(values)).any():
                    yield Series(trial, match[1], match[2], iterations[known], values[known])
