"""Shows the checks what is new in a store, and gathers what they find."""

from __future__ import annotations

import copy
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from operator import methodcaller

import numpy as np
import pandas as pd

from ..model.batch import StoredBatch
from ..model.columns import Array
from ..model.packet import TRUNCATED
from ..store.index import ENV_CLOCK, Fields
from ..store.snapshot import Snapshot, Steps
from ..store.store import Store
from .actions import ActionSaturation, EntropyCollapse, MaskViolation
from .differences import RLlibDiffers
from .endings import NoEpisodeEnds, NoReward, TimeoutAsTermination
from .evidence import Check
from .finding import Finding, Findings
from .learning import StaleSamples, TargetsMismatch, ValueClipping
from .new_batch import new_batches
from .new_steps import groups
from .non_finite import NonFinite
from .observations import ConstantObservation, ObservationScale, OutsideSpace
from .own import OwnCheck
from .pieces import by_agent
from .run_settings import Facts

# Among findings of one severity, likely causes stand before their effects.
_BUILT_IN: tuple[type[Check], ...] = (
    NonFinite,
    MaskViolation,
    TargetsMismatch,
    TimeoutAsTermination,
    NoEpisodeEnds,
    NoReward,
    OutsideSpace,
    ConstantObservation,
    ObservationScale,
    RLlibDiffers,
    StaleSamples,
    ValueClipping,
    ActionSaturation,
    EntropyCollapse,
)
CODES = tuple(check.code for check in _BUILT_IN)

# A snapshot copies its episodes' index rows, and keeps their blocks alive if they are evicted.
_BYTES_AT_ONCE = 4_000_000
_STEPS_AT_ONCE = 200_000
_BATCH_ROWS_AT_ONCE = 10_000
_EPISODES_KEPT_FOR_A_FINDING = 20


@dataclass(frozen=True)
class _Progress:
    """The checks, and how much they have been shown.

    Copies of the checks are shown more, and then one assignment replaces all of this. So a Ctrl-C
    at any point leaves a state from which the next run neither misses nor repeats a step.
    """

    checks: list[Check]
    # They have seen the packets up to `packets`, and in episodes before `serial` up to `aim`.
    packets: int = -1
    aim: int = -1
    serial: int = 0
    batches: int = 0
    # None until they have been asked about all that they have seen.
    findings: Findings | None = None


class Checker:
    """Checks a whole store as it grows, or with `serials` just those episodes and no batches."""

    def __init__(self, store: Store, serials: Array | None = None) -> None:
        self._store, self._serials = store, serials
        self._facts = Facts(store.facts)
        self._lock = threading.Lock()
        self._progress = _Progress([kind(self._facts) for kind in _BUILT_IN])

    @property
    def codes(self) -> list[str]:
        return [check.code for check in self._progress.checks]

    def add(self, check: Check) -> None:
        """Add a check, in place of an earlier one with its code, and show it what is held."""
        with self._lock:
            self._reach_aim()
            own = _Progress([check], aim=self._progress.packets)
            while own.packets < own.aim:
                own = self._with_more_steps(own)
            others = [other for other in self._progress.checks if other.code != check.code]
            self._progress = replace(self._progress, checks=others + own.checks, findings=None)

    def run(self) -> Findings:
        store = self._store
        with self._lock:
            self._reach_aim()
            with store.lock:
                packets = int(store.episodes["last_packet"].max(initial=self._progress.packets))
                batches = store.batches.added if self._serials is None else 0
            self._progress = replace(self._progress, aim=packets)
            self._reach_aim()
            while self._progress.batches < batches:
                self._progress = self._with_more_batches(self._progress)
            if (findings := self._progress.findings) is None:
                findings = self._conclude()
                self._progress = replace(self._progress, findings=findings)
            return findings

    def _reach_aim(self) -> None:
        while self._progress.packets < self._progress.aim:
            self._progress = self._with_more_steps(self._progress)

    def _with_more_steps(self, progress: _Progress) -> _Progress:
        snapshot = self._next_episodes(progress)
        if not len(snapshot):
            return replace(progress, packets=progress.aim, serial=0)
        checks, packets = copy.deepcopy(progress.checks), snapshot.segments["packet"]
        new = (packets > progress.packets) & (packets <= progress.aim)
        steps = Steps(snapshot, new & snapshot.are_decisions())
        for group in groups(steps, self._facts):
            for piece in group:
                self._show(checks, methodcaller("see_steps", piece))
        if own := [check for check in checks if isinstance(check, OwnCheck)]:
            for of_agent in by_agent(steps):
                self._show(own, methodcaller("see_agent", of_agent))
        if (grown := _grown(snapshot, new)) is not None:
            self._show(checks, methodcaller("see_episodes", *grown))
        serial = int(snapshot.episodes["serial"][-1]) + 1
        return replace(progress, checks=checks, serial=serial, findings=None)

    def _next_episodes(self, progress: _Progress) -> Snapshot:
        store = self._store
        with store.lock:
            episodes = store.episodes
            due = (
                (episodes["serial"] >= progress.serial)
                & (episodes["last_packet"] > progress.packets)
                & (episodes["first_packet"] <= progress.aim)
            )
            if self._serials is not None:
                due &= np.isin(episodes["serial"], self._serials)
            positions = np.flatnonzero(due)[:_STEPS_AT_ONCE]
            count = _count_that_fits(episodes["length"][positions], _STEPS_AT_ONCE - 1)
            # A user's function may compare episodes, so it gets as many as the docs promise.
            if not any(isinstance(check, OwnCheck) for check in progress.checks):
                sizes = episodes["bytes"][positions[:count]] + episodes.row_bytes
                count = _count_that_fits(sizes, _BYTES_AT_ONCE)
            return store.snapshot(episodes["serial"][positions[:count]])

    def _with_more_batches(self, progress: _Progress) -> _Progress:
        with self._store.lock:
            log = self._store.batches
            oldest = log.added - len(log.held)
            first = max(progress.batches, oldest)
            unseen: list[StoredBatch] = list(islice(log.held, first - oldest, None))
        rows = np.array([sum(module.block.rows for module in batch.modules) for batch in unseen])
        batches = unseen[: _count_that_fits(rows, _BATCH_ROWS_AT_ONCE)]
        checks = copy.deepcopy(progress.checks)
        for new in new_batches(self._store, first, batches, self._facts):
            self._show(checks, methodcaller("see_batch", new))
        return replace(progress, checks=checks, batches=first + len(batches), findings=None)

    def _show(self, checks: Sequence[Check], action: Callable[[Check], None]) -> None:
        for check in checks:
            try:
                action(check)
            except Exception as error:  # noqa: BLE001 - one check must not silence the others
                consequence = f"The check {check.code} failed, so it may miss things."
                self._store.report.error(f"check:{check.code}", consequence, error)

    def _conclude(self) -> Findings:
        found: list[Finding] = []
        self._show(
            self._progress.checks,
            lambda check: found.extend(
                Finding(self._store, check.code, v) for v in check.verdicts()
            ),
        )
        findings = Findings(found)
        serials = (pd.unique(f._keys[:, 0])[:_EPISODES_KEPT_FOR_A_FINDING] for f in findings)
        self._store.flag(
            [serial for each in serials for serial in each.tolist()], replace=self._serials is None
        )
        return findings


def _count_that_fits(sizes: Array, room: float) -> int:
    """How many of the first things fit, but at least one."""
    return max(int(np.searchsorted(np.cumsum(sizes), room, "right")), 1)


def _grown(snapshot: Snapshot, new: Array) -> tuple[Fields, Array] | None:
    """The episodes whose newest steps are among `new`, and the key of each one's last decision."""
    segments = snapshot.segments

    def last_of_each(chosen: Array) -> Array:
        rows, last = np.flatnonzero(chosen), np.full(len(snapshot), -1)
        rows = rows[np.argsort(segments["packet"][rows], kind="stable")]
        last[segments["owner"][rows]] = rows
        return last

    clock = last_of_each(segments["agent"] == ENV_CLOCK)
    decision = last_of_each(snapshot.are_decisions() & (segments["length"] > 0))
    grown = (clock >= 0) & (decision >= 0)
    grown[grown] = new[clock[grown]]
    if not grown.any():
        return None
    clock, decision, ends = clock[grown], decision[grown], segments["t"] + segments["length"]
    episodes = {name: field[grown] for name, field in snapshot.episodes.items()}
    episodes.update(reached=ends[clock], truncated=(segments["ending"][clock] & TRUNCATED) != 0)
    return episodes, np.column_stack(
        [episodes["serial"], segments["agent"][decision], ends[decision] - 1]
    )
