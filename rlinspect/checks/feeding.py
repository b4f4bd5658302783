"""Shows the checks what is new in a store, a few megabytes at a time."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from operator import methodcaller

import numpy as np

from ..model.batch import StoredBatch
from ..model.columns import Array
from ..model.packet import TRUNCATED
from ..model.recording import SavedFinding
from ..store.index import ENV_CLOCK, Fields, is_ranked
from ..store.snapshot import Snapshot, Steps
from ..store.store import Store
from .evidence import Check
from .finding import Findings
from .finished import Finished
from .new_batch import new_batches
from .new_steps import groups
from .own import OwnCheck
from .pieces import by_agent
from .run_settings import Facts
from .stepless import stepless

# A snapshot copies its episodes' index rows, and keeps their blocks alive if they are evicted.
_BYTES_AT_ONCE = 4_000_000
_STEPS_AT_ONCE = 200_000
_BATCH_ROWS_AT_ONCE = 10_000


@dataclass(frozen=True)
class Progress:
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
    # And how many times it had been given metrics.
    metrics: int = 0


class Feeder:
    def __init__(self, store: Store, serials: Array | None, facts: Facts) -> None:
        self._store, self._serials, self._facts = store, serials, facts

    def steps_due(self, progress: Progress) -> int:
        with self._store.lock:
            return int(self._store.episodes["length"][self._due(progress)].sum())

    def with_more_steps(self, progress: Progress) -> Progress:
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
                self.show(checks, methodcaller("see_steps", piece))
        for segment in stepless(snapshot, new):
            self.show(checks, methodcaller("see_stepless", segment))
        if own := [check for check in checks if isinstance(check, OwnCheck)]:
            for of_agent in by_agent(steps):
                self.show(own, methodcaller("see_agent", of_agent))
        if (grown := _grown(snapshot, new)) is not None:
            positions, episodes, keys = grown
            self.show(checks, methodcaller("see_episodes", episodes, keys))
            if self._facts.whole and (whole := is_ranked(episodes)).any():
                fields = {name: field[whole] for name, field in episodes.items()}
                finished = Finished(snapshot, positions[whole], fields, keys[whole])
                self.show(checks, methodcaller("see_finished", finished))
        return replace(progress, checks=checks, serial=serial, steps=passed, findings=None)

    def _due(self, progress: Progress) -> Array:
        """The positions of the episodes that have something for the checks."""
        episodes = self._store.episodes
        first = int(episodes["serial"].searchsorted(progress.serial))
        due = (episodes["last_packet"][first:] > progress.packets) & (
            episodes["first_packet"][first:] <= progress.aim
        )
        if self._serials is not None:
            due &= np.isin(episodes["serial"][first:], self._serials)
        return first + np.flatnonzero(due)

    def _next_episodes(self, progress: Progress) -> Snapshot:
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

    def with_more_batches(self, progress: Progress) -> Progress:
        with self._store.lock:
            log = self._store.batches
            oldest = log.added - len(log.held)
            first = max(progress.batches, oldest)
            unseen: list[StoredBatch] = list(islice(log.held, first - oldest, None))
        rows = np.array([sum(module.block.rows for module in batch.modules) for batch in unseen])
        batches = unseen[: _count_that_fits(rows, _BATCH_ROWS_AT_ONCE)]
        checks = copy.deepcopy(progress.checks)
        for new in new_batches(self._store, first, batches, self._facts):
            self.show(checks, methodcaller("see_batch", new))
        return replace(progress, checks=checks, batches=first + len(batches), findings=None)

    def show(self, checks: Sequence[Check], action: Callable[[Check], None]) -> None:
        for check in checks:
            try:
                with np.errstate(under="ignore"):
                    action(check)
            except Exception as error:  # noqa: BLE001 - one check must not silence the others
                consequence = f"The check {check.code} failed, so it may miss things."
                self._store.report.error(f"check:{check.code}", consequence, error)


def _count_that_fits(sizes: Array, room: float) -> int:
    """How many of the first things fit, but at least one."""
    return max(int(np.searchsorted(np.cumsum(sizes), room, "right")), 1)


def _grown(snapshot: Snapshot, new: Array) -> tuple[Array, Fields, Array] | None:
    """The episodes whose newest steps are among `new`: positions, fields and last decisions' keys."""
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
    episodes["ended_in"] = segments["iteration"][clock]
    keys = np.column_stack([episodes["serial"], segments["agent"][decision], ends[decision] - 1])
    return np.flatnonzero(grown), episodes, keys
