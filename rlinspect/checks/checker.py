"""Decides when the checks run, and gathers what they find."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import islice

import pandas as pd

from ..errors import ArgumentError, suggestion
from ..model.columns import Array
from ..model.recording import SavedFinding
from ..store.store import Store
from ..tables.aggregates import AGGREGATE
from ..tables.summary import require_names
from .actions import ActionSaturation, EntropyCollapse, MaskViolation
from .crashes import EnvCrash
from .differences import RLlibDiffers
from .effects import IneffectiveActions
from .endings import NoEpisodeEnds, TimeoutAsTermination
from .evaluation import EvaluationGap
from .evidence import Check, Verdict
from .feeding import Feeder, Progress
from .finding import Finding, Findings
from .learning import StaleSamples, TargetsMismatch, ValueClipping
from .networks import DeadUnits, PolicyJump, UnusedModule, ValueDivergence
from .non_finite import NonFinite
from .observations import ConstantObservation, ObservationScale, OutsideSpace
from .outcomes import NotLearning, RewardHacking
from .own import OwnCheck
from .resets import SameStarts, ShortEpisodes
from .rewards import ConstantReward, CumulativeReward, NoReward, SparseReward
from .run_settings import Facts
from .saved import to_saved, with_saved
from .weighing import weighed

# Among findings of one severity, likely causes stand before their effects.
_BUILT_IN: tuple[type[Check], ...] = (
    NonFinite,
    EnvCrash,
    MaskViolation,
    TargetsMismatch,
    UnusedModule,
    ShortEpisodes,
    IneffectiveActions,
    CumulativeReward,
    NoEpisodeEnds,
    NoReward,
    ConstantObservation,
    ObservationScale,
    ConstantReward,
    SparseReward,
    TimeoutAsTermination,
    OutsideSpace,
    SameStarts,
    RLlibDiffers,
    StaleSamples,
    PolicyJump,
    ValueDivergence,
    ValueClipping,
    DeadUnits,
    ActionSaturation,
    EntropyCollapse,
    RewardHacking,
    EvaluationGap,
    NotLearning,
)
CODES = tuple(check.code for check in _BUILT_IN)

_MAX_OF_A_CODE = 5
_QUICKLY_READ = 16_000_000
EPISODES_KEPT_FOR_A_FINDING = 20

# Hears how many steps have just been checked, and how many are left.
Advance = Callable[[int, int], None]


def require_code(code: str, codes: Sequence[str], argument: str) -> None:
    if code not in codes:
        raise ArgumentError(
            f"{argument}={code!r} is not the code of a check.{suggestion(code, codes)} The codes are "
            f"{', '.join(codes)}."
        )


def _rank(code: str) -> int:
    """A user's own check knows the env, so it is more likely a cause than the outcomes are."""
    return 2 * CODES.index(code) if code in CODES else 2 * CODES.index(RewardHacking.code) - 1


def _first_verdicts(check: Check) -> list[Verdict]:
    verdicts = list(islice(check.verdicts(), _MAX_OF_A_CODE + 1))
    if len(verdicts) > _MAX_OF_A_CODE:
        more = f" There are more with this code, and only the first {_MAX_OF_A_CODE} are listed."
        verdicts[-2:] = [verdicts[-2]._replace(seen=verdicts[-2].seen + more)]
    return verdicts


class Checker:
    """Checks a whole store as it grows, or with `serials` just those episodes and no batches."""

    def __init__(self, store: Store, serials: Array | None = None) -> None:
        self._store, self._serials = store, serials
        whole = serials is None or len(serials) == len(store.episodes)
        facts = self._facts = Facts(store, whole=whole and "selection" not in store.facts)
        self._feeder = Feeder(store, serials, facts)
        self._lock = threading.Lock()
        self._start = self._progress = Progress([kind(facts) for kind in _BUILT_IN])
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
            own = Progress([check])
            while True:
                self._reach_aim()
                before = self._progress
                own = replace(own, aim=before.packets)
                while own.packets < own.aim:
                    own = self._feeder.with_more_steps(own)
                others = [other for other in before.checks if other.code != check.code]
                if self._commit(before, replace(before, checks=others + own.checks, findings=None)):
                    return

    def set_success(self, name: str | None) -> None:
        """Name the figure of an episode that `reward-hacking` holds against its return."""
        if not isinstance(name, (str, type(None))):
            raise ArgumentError(f"column={name!r} is not a name, such as 'max.state.x'.")
        figure = name if name is None or AGGREGATE.match(name) else f"last.{name}"
        with self._store.lock:
            require_names(self._store, [figure] if figure else [])
            self._store.facts["success"] = figure
        self.add(RewardHacking(self._facts))
        self._store.changed()

    @property
    def muted(self) -> list[str]:
        return list(self._store.facts.get("muted", ()))

    def set_muted(self, code: str, *, muted: bool) -> None:
        store = self._store
        known = [*self.codes, *(finding.code for finding in store.saved_findings), *self.muted]
        require_code(code, list(dict.fromkeys(known)), "code")
        with store.lock:
            store.facts["muted"] = [each for each in self.muted if each != code] + [code] * muted
            self._progress = replace(self._progress, findings=None)
        store.changed()

    def run(self, advance: Advance | None = None) -> Findings:
        return self._unmuted(self.with_muted(advance))

    def with_muted(self, advance: Advance | None = None) -> Findings:
        with self._lock:
            self._see_all(advance)
            return self._findings()

    def at_hand(self) -> Findings:
        """As `run`, but a large folder is read through only once someone has asked for that."""
        store = self._store
        if not store.on_disk or self._has_begun or store.episodes["bytes"].sum() < _QUICKLY_READ:
            return self.run()
        with self._lock:
            return self._unmuted(self._findings())

    def to_save(
        self, max_steps: int | None = None, *, thoroughly: bool = False
    ) -> list[SavedFinding]:
        """Checks that have not begun have seen nothing that a reader could not show them itself."""
        if not (thoroughly or self._has_begun):
            return list(self._store.saved_findings)
        return [to_saved(self._store, finding, max_steps) for finding in self.with_muted()]

    @property
    def _has_begun(self) -> bool:
        return self._progress.checks is not self._start.checks

    def _unmuted(self, findings: Findings) -> Findings:
        muted = self.muted
        return Findings(f for f in findings if f.code not in muted) if muted else findings

    def _look(self, *, conclude: bool) -> None:
        """The store calls this under its lock, which a thread that holds ours may be waiting for."""
        self._see_all(None)
        if conclude:
            self._findings()

    def _commit(self, before: Progress, after: Progress) -> bool:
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
            self._commit(before, self._feeder.with_more_batches(before))

    def _reach_aim(self, advance: Advance | None = None) -> None:
        left = self._feeder.steps_due(self._progress) if advance else 0
        while (before := self._progress).packets < before.aim:
            self._commit(before, after := self._feeder.with_more_steps(before))
            if advance:
                done = min(after.steps - before.steps, left)
                advance(done, left := left - done)

    def _findings(self) -> Findings:
        before, saved = self._progress, self._store.saved_findings
        metrics = self._store.metrics.added
        if before.findings is not None and before.saved is saved and before.metrics == metrics:
            return before.findings
        findings = self._conclude(before.checks, saved if self._serials is None else ())
        self._commit(before, replace(before, findings=findings, saved=saved, metrics=metrics))
        return findings

    def _conclude(self, checks: Sequence[Check], saved: Sequence[SavedFinding]) -> Findings:
        verdicts: list[tuple[str, Verdict]] = []
        self._feeder.show(
            sorted(checks, key=lambda check: _rank(check.code)),
            lambda check: verdicts.extend((check.code, each) for each in _first_verdicts(check)),
        )
        learning = any(isinstance(c, NotLearning) and c.returns_rose for c in checks)
        verdicts = weighed(verdicts, learning=learning, muted=self.muted)
        found = [Finding(self._store, *each) for each in verdicts]
        # A user's function may have changed since, and its code have stayed.
        own = {check.code for check in checks if isinstance(check, OwnCheck)}
        if saved := [each for each in saved if each.code not in own]:
            found = with_saved(self._store, found, saved)
        findings = Findings(sorted(found, key=lambda finding: _rank(finding.code)))
        serials = (pd.unique(f._keys[:, 0])[:EPISODES_KEPT_FOR_A_FINDING] for f in findings)
        self._store.flag(
            [serial for each in serials for serial in each.tolist()], replace=self._serials is None
        )
        return findings
