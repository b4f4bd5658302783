"""The sink that holds a recording in memory, within a budget."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from ..errors import ArgumentError
from ..interrupts import uninterrupted
from ..model.batch import StoredBatch
from ..model.columns import Array
from ..model.events import (
    Abandoned,
    Dropped,
    Event,
    Fault,
    IterationEnded,
    Metrics,
    ModuleSettings,
    RunSettings,
    TrainBatches,
)
from ..model.packet import Packet
from ..model.recording import ByIteration, Recording, SavedFinding
from ..model.report import Report
from ..sizes import format_bytes
from . import retention
from .agent_lookup import with_agents
from .batch_log import BatchLog
from .by_iteration import MAX_NAMES
from .episode_store import MAX_PINNED_SHARE, EpisodeStore
from .intake import Intake
from .journal import SettledBatch
from .problems import Problems
from .restoring import restore_episodes
from .settings import latest_settings, note_module_settings, note_run_settings

# Eviction frees more than it must, so that it runs rarely.
_FILL_AFTER_EVICTION = 0.85
_MIN_BUDGET = 10**9
# Left to the first eviction, the checks would hold training up for all that memory holds.
_MAX_UNCHECKED_BYTES = 32_000_000


class Store(EpisodeStore):
    """`take` is the only way in. Hold `lock` while reading `batches` directly."""

    def __init__(self, budget: int = 2**62) -> None:
        """A store that is to take a `Recording` needs no budget: it gets one that fits."""
        super().__init__(budget)
        self.problems, self.report = Problems(), Report(self)
        self._guard = self.report.guarded("store", "rlinspect failed to store what it was sent.")
        self.batches = BatchLog()
        # What the checks need to know of the algorithm and its envs, as plain JSON values.
        self.facts: dict[str, Any] = {}
        # Positions in `episodes` hold until this changes.
        self.evictions = 0
        # Called on the thread that made the change, which may hold any lock. They must not wait.
        self.listeners: list[Callable[[], None]] = []
        # By trial, whether the job that writes the folder is `live`, `finished` or `dead`.
        self.jobs: dict[str, str] = {}
        # Those that came with a recording. A change replaces the sequence.
        self.saved_findings: Sequence[SavedFinding] = ()
        # The checks' last chance to see something. With `conclude`, they flag their evidence too.
        self.before_eviction: Callable[..., None] | None = None
        self._unchecked_bytes = self._checked_batches = 0
        self._intake = Intake(self, self.report)
        self.iterations: dict[str, int] = {}
        self._flagged: Array = np.zeros(0, np.int64)

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "Episodes cannot be copied or sent to another process, since they are a view of a "
            "recording. Use episodes.save(path) and rlinspect.load(path), or to_dataframe()."
        )

    @staticmethod
    def of(*events: Event) -> Store:
        """A new store that has taken these events. Raises ValueError for a broken recording."""
        store = Store()
        for event in events:
            store.take(event)
        return store

    @property
    def iteration(self) -> int:
        """The last one that ended, in the trial that is furthest."""
        with self.lock:
            return max(self.iterations.values(), default=0)

    @property
    def nbytes(self) -> int:
        return self._episode_bytes + self._other_bytes

    @property
    def _episode_bytes(self) -> int:
        indexes = self.episodes.nbytes + self.segments.nbytes + self.last_infos.text_bytes
        return self.heap.nbytes + indexes + self.agents.nbytes + self.modules.nbytes

    @property
    def _other_bytes(self) -> int:
        logs = self.metrics.nbytes + self.info_totals.nbytes
        return self.curve.nbytes + self.batches.nbytes + logs

    def running_numbers(self) -> list[int]:
        """As the journal numbers the episodes."""
        return self._intake.running_numbers()

    def take(self, event: Event) -> None:
        """Only a `Recording` can raise. All else may come from inside the user's training."""
        with uninterrupted():
            if isinstance(event, Fault):
                self.problems.add(event)
            elif isinstance(event, Recording):
                with self.lock:
                    self._restore(event)
            else:
                with self._guard, self.lock:
                    self._enter(event)
            # Settings are noted at each read, and a listener that reads would never rest.
            if not isinstance(event, ModuleSettings):
                self.changed()

    def changed(self) -> None:
        for listener in list(self.listeners):
            try:
                listener()
            except Exception as error:  # noqa: BLE001 - a recorded env calls this at every step
                self.report.error("listener", "The dashboard may not show the newest data.", error)

    def add_metrics(self, trial: str, metrics: ByIteration) -> None:
        if metrics.names and not self.metrics.add(trial, metrics):
            self.report.notice(
                "metrics",
                f"RLlib's results have had more than {MAX_NAMES:,} different numbers, so ins.metrics "
                "lacks the later ones.",
            )

    def set_pinned(self, serials: Array, pinned: bool) -> None:
        with self.lock:
            positions = self.positions(serials)
            wanted = self.episodes["pinned"].copy()
            wanted[positions] = pinned
            needed = self.costs()[wanted].sum()
            if pinned and needed > self.budget * MAX_PINNED_SHARE:
                raise ArgumentError(
                    f"Pinned episodes would take {format_bytes(needed)}, but may take only "
                    f"{MAX_PINNED_SHARE:.0%} of memory={format_bytes(self.budget)}. Nothing was "
                    "pinned. Pin fewer, unpin others, or attach with more memory."
                )
            self.episodes["pinned"][:] = wanted
        self.changed()

    def flag(self, serials: list[int], *, replace: bool) -> None:
        """Prefer to keep these episodes, the first ones most."""
        with self.lock:
            earlier = [] if replace else self._flagged.tolist()
            self._flagged = np.array(list(dict.fromkeys([*earlier, *serials])), np.int64)

    def resize(self, budget: int) -> None:
        with uninterrupted(), self.lock:
            pinned = self.costs()[self.episodes["pinned"]].sum()
            if pinned > budget * MAX_PINNED_SHARE and budget < self.budget:
                raise ArgumentError(
                    f"memory={format_bytes(budget)} is too little for the pinned episodes, which "
                    f"take {format_bytes(pinned)}. Unpin some, or give more memory."
                )
            self.budget = budget
            self._evict()

    def fit_budget(self) -> None:
        """For a store that takes no more. There is room to pin all that it has."""
        self.budget = max(_MIN_BUDGET, 2 * self.nbytes)

    def _enter(self, event: Event) -> None:
        match event:
            case Packet():
                self._add_packet(event)
            case Abandoned(source):
                self._intake.abandon(source)
            case Dropped(steps):
                self.dropped_steps += steps
            case TrainBatches(batches, trial):
                renamed = [self._intake.renamer.batch(batch, trial) for batch in batches]
                self._add_batches(renamed)
            case IterationEnded(iteration, trial):
                self.iterations[trial] = iteration
            case Metrics(iteration, values, trial):
                self.add_metrics(trial, ByIteration.of(iteration, values))
                if self.journal is not None:
                    self.journal.news.results.extend((iteration, *each) for each in values.items())
            case RunSettings(values, trial):
                note_run_settings(self.facts, values, trial)
            case ModuleSettings(by_module):
                note_module_settings(self.facts, by_module, self.batches)

    def _add_packet(self, packet: Packet) -> None:
        before = self.recorded_steps
        try:
            self._intake.add(packet)
            self.heap.tidy()
            self._unchecked_bytes += packet.nbytes
            self._evict()
        except Exception as error:  # noqa: BLE001 - this runs inside the user's train step
            self.dropped_steps += packet.steps - (self.recorded_steps - before)
            self.report.error("store", "rlinspect failed to store some steps.", error)

    def _add_batches(self, batches: list[StoredBatch]) -> None:
        # A multi-agent env may run with a single-agent config.
        if self.facts.get("multi_agent") or len(self.agents.values) > 1:
            batches = with_agents(self, batches)
        statistics = self.batches.count_in(batches)
        if self.journal is not None:
            self.journal.news.statistics.extend(statistics)
        for batch in batches:
            self.batches.hold(batch)
            if self.journal is not None:
                self.journal.add_batch(
                    SettledBatch(batch, latest_settings(self.facts)), self.budget
                )
            self._evict()
            if not self.batches.held:
                self.report.notice(
                    "large-batch",
                    f"A train batch of {format_bytes(batch.nbytes)} does not fit in the quarter of "
                    "memory that batches may take, so only its statistics are kept. Attach with "
                    "more memory.",
                )
            elif names := [name for module in batch.modules for name in module.left_out]:
                self.report.notice(
                    "large-columns",
                    "A train batch does not fit in the quarter of memory that batches may take, so "
                    f"only the statistics of its columns {names} are kept. Attach with more memory.",
                )

    def _restore(self, recording: Recording) -> None:
        restore_episodes(self, recording)
        if (history := recording.history) is None:
            self.fit_budget()
            return
        for batch in history.batches:
            self.batches.hold(batch)
        self.batches.added = history.batches_added
        for key, figures in history.statistics.items():
            self.batches.count(key, figures)
        self.facts.update(history.facts)
        for trial, metrics in history.metrics.items():
            self.add_metrics(trial, metrics)
        self.problems.recall(history.errors, history.notices)
        self.saved_findings = history.findings
        self.budget = max(history.counts["budget"], self.nbytes)

    def _check(self, *, conclude: bool) -> None:
        # A user's check may read the inspector, and so bring more steps in.
        if (look := self.before_eviction) is not None:
            self.before_eviction = None
            self._unchecked_bytes, self._checked_batches = 0, self.batches.added
            try:
                with self.report.guarded("checks", "The checks failed, so they may miss things."):
                    look(conclude=conclude)
            finally:
                self.before_eviction = look

    def _evict(self) -> None:
        log = self.batches
        while log.is_over(self.budget):
            if self._checked_batches <= log.added - len(log.held):
                self._check(conclude=False)
            log.forget_oldest()
        log.fit(self.budget)
        if self.nbytes > self.budget or self._unchecked_bytes > _MAX_UNCHECKED_BYTES:
            self._check(conclude=self.nbytes > self.budget)
        fill = _FILL_AFTER_EVICTION
        if self.nbytes > self.budget and self._other_bytes > self.budget * fill:
            self.report.notice(
                "no-room",
                f"The metrics, curves and batches take {format_bytes(self._other_bytes)} of memory="
                f"{format_bytes(self.budget)}, which leaves no room for episodes. Give more memory.",
            )
        while self.nbytes > self.budget and fill > 0.01:
            costs = self.costs()
            # What belongs to no episode, such as each block's overhead, is shared out by size.
            scale = min(costs.sum() / max(self._episode_bytes, 1), 1.0)
            self._shrink_to(costs, (self.budget * fill - self._other_bytes) * max(scale, 0.8))
            fill *= 0.75

    def _shrink_to(self, costs: Array, room: float) -> None:
        episodes, segments = self.episodes, self.segments
        keep, growing, for_growing = retention.choose(
            episodes, costs, room, self.positions(self._flagged)
        )
        rows = self.segments_of(np.flatnonzero(growing))[0]
        too_old = rows[np.cumsum(segments["bytes"][rows][::-1])[::-1] > for_growing]
        if len(too_old):
            # Whole packets go, so that all of an episode's clocks lose the same stretch.
            self.discard(rows[segments["packet"][rows] <= segments["packet"][too_old[-1]]])
        keep |= growing & (episodes["length"] > 0)
        self.evicted_steps += int(episodes["length"][~keep].sum())
        episodes.keep(keep)
        segments.keep(np.isin(segments["episode"], episodes["serial"]))
        self.agents.keep(segments["agent"])
        self.modules.keep(segments["module"])
        self.heap.free_unused_rows()
        self.last_infos.recount_text()
        self.evictions += 1
