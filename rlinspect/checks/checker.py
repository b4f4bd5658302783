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
from ..model.recording import SavedFinding
from ..store.index import ENV_CLOCK, Fields
from ..store.snapshot import Snapshot, Steps
from ..store.store import Store
from .actions import ActionSaturation, EntropyCollapse, MaskViolation
from .crashes import EnvCrash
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
from .saved import to_saved, with_saved
from .stepless import stepless

# Among findings of one severity, likely causes stand before their effects.
_BUILT_IN: tuple[type[Check], ...] = (
    NonFinite,
    EnvCrash,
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
_QUICKLY_READ = 16_000_000
_BATCH_ROWS_AT_ONCE = 10_000
_EPISODES_KEPT_FOR_A_FINDING = 20

# Hears how many steps have just been checked, and how many are left.
Advance = Callable[[int, int], None]


@dataclass(frozen=True)
class _Progress:
    """The checks, and how much they have been shown.

    Copies of the checks are shown more, and then one assignment replaces all of this. So a Ctrl-C
    at any point leaves a state from which the next run neither misses nor repeats a step, and of
    two threads that check at once, one's work is thrown away.
    """

    checks: list[Check]
    # They have seen the packets up to `packets`, and in episodes before `serial` up to `aim`.
    packets: int = -1
    aim: int = -1
    serial: int = 0
    batches: int = 0
    # Of the episodes that they have been through.
    steps: int = 0
    # None until they have been asked about all that they have seen.
    findings: Findings | None = None
    # The store's saved findings, as they were then.
    saved: Sequence[SavedFinding] = ()


class Checker:
    """Checks a whole store as it grows, or with `serials` just those episodes and no batches."""

    def __init__(self, store: Store, serials: Array | None = None) -> None:
        self._store, self._serials = store, serials
        self._facts = Facts(store.facts)
        self._lock = threading.Lock()
        self._start = self._progress = _Progress([kind(self._facts) for kind in _BUILT_IN])
        if serials is None:
            store.before_eviction = self._look

    @property
    def codes(self) -> list[str]:
        return [check.code for check in self._progress.checks]

    @property
    def has_own(self) -> bool:
        return any(isinstance(check, OwnCheck) for check in self._progress.checks)

    def add(self, check: Check) -> None:
        """Add a check, in place of an earlier one with its code, and show it what is held."""
        with self._lock:
            own = _Progress([check])
            while True:
                self._reach_aim()
                before = self._progress
                own = replace(own, aim=before.packets)
                while own.packets < own.aim:
                    own = self._with_more_steps(own)
                others = [other for other in before.checks if other.code != check.code]
                if self._commit(before, replace(before, checks=others + own.checks, findings=None)):
                    return

    def run(self, advance: Advance | None = None) -> Findings:
        with self._lock:
            self._see_all(advance)
            return self._findings()

    def at_hand(self) -> Findings:
        """As `run`, but a large folder is read through only once someone has asked for that."""
        store = self._store
        if not store.on_disk or self._has_begun or store.episodes["bytes"].sum() < _QUICKLY_READ:
            return self.run()
        with self._lock:
            return self._findings()

    def to_save(
        self, max_steps: int | None = None, *, thoroughly: bool = False
    ) -> list[SavedFinding]:
        """Checks that have not begun have seen nothing that a reader could not show them itself."""
        if not (thoroughly or self._has_begun):
            return list(self._store.saved_findings)
        return [to_saved(self._store, finding, max_steps) for finding in self.run()]

    @property
    def _has_begun(self) -> bool:
        return self._progress.checks is not self._start.checks

    def _look(self, *, conclude: bool) -> None:
        """The store calls this under its lock, which a thread that holds ours may be waiting for."""
        self._see_all(None)
        if conclude:
            self._findings()

    def _commit(self, before: _Progress, after: _Progress) -> bool:
        with self._store.lock:
            if unchanged := self._progress is before:
                self._progress = after
            return unchanged

    def _see_all(self, advance: Advance | None) -> None:
        store = self._store
        self._reach_aim(advance)
        with store.lock:
            packets = int(store.episodes["last_packet"].max(initial=self._progress.packets))
            batches = store.batches.added if self._serials is None else 0
            self._progress = replace(self._progress, aim=packets)
        self._reach_aim(advance)
        while (before := self._progress).batches < batches:
            self._commit(before, self._with_more_batches(before))

    def _reach_aim(self, advance: Advance | None = None) -> None:
        left = self._steps_due() if advance else 0
        while (before := self._progress).packets < before.aim:
            self._commit(before, after := self._with_more_steps(before))
            if advance:
                done = min(after.steps - before.steps, left)
                advance(done, left := left - done)

    def _steps_due(self) -> int:
        with self._store.lock:
            return int(self._store.episodes["length"][self._due(self._progress)].sum())

    def _findings(self) -> Findings:
        before, saved = self._progress, self._store.saved_findings
        if before.findings is not None and before.saved is saved:
            return before.findings
        findings = self._conclude(before.checks, saved if self._serials is None else ())
        self._commit(before, replace(before, findings=findings, saved=saved))
        return findings

    def _with_more_steps(self, progress: _Progress) -> _Progress:
        snapshot = self._next_episodes(progress)
        if not len(snapshot):
            return replace(progress, packets=progress.aim, serial=0)
        serial = int(snapshot.episodes["serial"][-1]) + 1
        passed = progress.steps + int(snapshot.episodes["length"].sum())
        checks, packets = copy.deepcopy(progress.checks), snapshot.segments["packet"]
        new = (packets > progress.packets) & (packets <= progress.aim)
        steps = Steps(snapshot, new & snapshot.are_decisions())
        for group in groups(steps, self._facts):
            for piece in group:
                self._show(checks, methodcaller("see_steps", piece))
        for segment in stepless(snapshot, new):
            self._show(checks, methodcaller("see_stepless", segment))
        if own := [check for check in checks if isinstance(check, OwnCheck)]:
            for of_agent in by_agent(steps):
                self._show(own, methodcaller("see_agent", of_agent))
        if (grown := _grown(snapshot, new)) is not None:
            self._show(checks, methodcaller("see_episodes", *grown))
        return replace(progress, checks=checks, serial=serial, steps=passed, findings=None)

    def _due(self, progress: _Progress) -> Array:
        """The positions of the episodes that have something for the checks."""
        episodes = self._store.episodes
        first = int(episodes["serial"].searchsorted(progress.serial))
        due = (episodes["last_packet"][first:] > progress.packets) & (
            episodes["first_packet"][first:] <= progress.aim
        )
        if self._serials is not None:
            due &= np.isin(episodes["serial"][first:], self._serials)
        return first + np.flatnonzero(due)

    def _next_episodes(self, progress: _Progress) -> Snapshot:
        store = self._store
        with store.lock:
            episodes, positions = store.episodes, self._due(progress)[:_STEPS_AT_ONCE]
            count = _count_that_fits(episodes["length"][positions], _STEPS_AT_ONCE - 1)
            # A user's function may compare episodes, so it gets as many as the docs promise.
            if not any(isinstance(check, OwnCheck) for check in progress.checks):
                sizes = episodes["bytes"][positions[:count]] + episodes.row_bytes
                count = _count_that_fits(sizes, _BYTES_AT_ONCE)
            return store.snapshot_with_gaps(
                next(store.parts(episodes["serial"][positions[:count]]))
            )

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

    def _conclude(self, checks: Sequence[Check], saved: Sequence[SavedFinding]) -> Findings:
        found: list[Finding] = []
        self._show(
            checks,
            lambda check: found.extend(
                Finding(self._store, check.code, v) for v in check.verdicts()
            ),
        )
        # A user's function may have changed since, and its code have stayed.
        own = {check.code for check in checks if isinstance(check, OwnCheck)}
        if saved := [each for each in saved if each.code not in own]:
            found = with_saved(self._store, found, saved)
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
