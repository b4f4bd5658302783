"""What the checks tell the user."""

from __future__ import annotations

import html
import numbers
from collections.abc import Hashable, Iterable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..errors import NotFoundError
from ..model.batch import StoredBatch
from ..model.columns import Array
from ..model.recording import SEVERITIES
from ..store.snapshot import Steps
from ..store.store import Store
from ..tables.batch_values import StepFinder
from ..tables.steps import frame_of
from .evidence import Verdict
from .pieces import row_pieces


class Place(NamedTuple):
    episode_id: str
    t: int
    agent_id: Hashable

    def __str__(self) -> str:
        whose = "" if self.agent_id is None else f" of agent {self.agent_id}"
        return f"step {self.t}{whose} in episode {self.episode_id}"


def _held(store: Store, keys: Array) -> tuple[Steps, Array, Array]:
    """The decisions of the keys' episodes, the keys that are among them, and their places there."""
    snapshot = store.snapshot_with_gaps(np.unique(keys[:, 0]))
    steps, serials = snapshot.decisions(), snapshot.episodes["serial"]
    asked = np.flatnonzero(np.isin(keys[:, 0], serials))
    owners = np.searchsorted(serials, keys[asked, 0])
    found, places = StepFinder(steps).locate(owners, keys[asked, 1], keys[asked, 2])
    return steps, asked[found], places


def first_held(store: Store, keys: Array) -> Place | None:
    """A step that was never taken, as after a crash, is held if a segment stands at it."""
    for part in row_pieces(len(keys)):
        steps, found, _ = _held(store, keys[part])
        snapshot, earlier = steps.snapshot, keys[part][: found.min(initial=len(keys)) + 1]
        empty = snapshot.segments["length"] == 0
        untaken = set(
            zip(*(snapshot.segments[n][empty].tolist() for n in ("episode", "agent", "t")))
        )
        for index, (serial, agent, t) in enumerate(earlier.tolist()):
            if (serial, agent, t) in untaken or index in found[:1]:
                position = np.searchsorted(snapshot.episodes["serial"], serial)
                return Place(snapshot.episodes["id"][position].decode(), t, snapshot.agents[agent])
    return None


def _of_trial(store: Store, keys: Array) -> str:
    with store.lock:
        trials = store.episodes["trial"][store.positions(keys[:1, 0])].tolist()
    return "".join(f" of trial {trial.decode()}" for trial in trials if trial)


class Finding:
    """One probable bug.

    Attributes:
        code: Which check found it, such as "non-finite".
        severity: "error", "warning" or "note".
        message: What was seen, why it matters, and what to try.
    """

    def __init__(self, store: Store, code: str, verdict: Verdict) -> None:
        self._store, self._keys = store, verdict.marks.keys
        self._count, self._batch_row = verdict.marks.count, verdict.marks.row
        exact = first_held(store, self._keys[:1])
        self._place = exact or first_held(store, self._keys)
        self.code, self.severity = code, verdict.severity
        where = (
            f"{exact}{_of_trial(store, self._keys)}" if exact else "a step that has been evicted"
        )
        self.message = verdict.message.replace("{where}", where)

    @cached_property
    def steps(self) -> pd.DataFrame:
        """The offending rows of the step table, as far as they are held."""
        steps, _, places = _held(self._store, self._keys)
        return frame_of(steps).take(np.sort(places)).reset_index(drop=True)

    def __repr__(self) -> str:
        return f"{self.severity} [{self.code}] {self.message}"


def place_of(finding: Finding) -> Place | None:
    """The first offending step that was held when the finding was made."""
    return finding._place


def batch_row_of(finding: Finding) -> tuple[StoredBatch, Hashable, int] | None:
    """The batch, module and row of the first offence, while that batch is held."""
    if finding._batch_row is None:
        return None
    number, module_id, row = finding._batch_row
    with finding._store.lock:
        log = finding._store.batches
        position = number - (log.added - len(log.held))
        return (log.held[position], module_id, row) if position >= 0 else None


class Findings(Sequence[Finding]):
    """Findings, worst first. It takes an index, or a code for the first finding with it."""

    def __init__(self, findings: Iterable[Finding]) -> None:
        self._findings = sorted(findings, key=lambda finding: SEVERITIES.index(finding.severity))

    def __len__(self) -> int:
        return len(self._findings)

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, slice):
            return Findings(self._findings[key])
        codes = [finding.code for finding in self._findings]
        in_range = isinstance(key, numbers.Integral) and -len(codes) <= int(key) < len(codes)
        if not in_range and key not in codes:
            raise NotFoundError(f"There is no finding {key!r}. The findings are {codes}.")
        return self._findings[codes.index(key) if isinstance(key, str) else key]

    def __contains__(self, item: object) -> bool:
        return any(item is finding or item == finding.code for finding in self._findings)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and list(map(repr, self)) == list(map(repr, other))

    __hash__ = None  # type: ignore[assignment]

    def __repr__(self) -> str:
        return "\n".join(map(repr, self._findings)) or "No findings."

    def _repr_html_(self) -> str:
        items = (
            f"<li><b>{f.severity}</b> <code>{html.escape(f.code)}</code> "
            f"{html.escape(f.message)}</li>"
            for f in self._findings
        )
        return f"<ul>{''.join(items)}</ul>" if self._findings else "<p>No findings.</p>"
