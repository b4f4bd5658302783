"""Shows the checks what is new in a store, and gathers what they find."""

from __future__ import annotations

import threading
import traceback
from collections.abc import Callable, Iterator, Sequence
from operator import methodcaller

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..store.batches import EPISODE_ID, StoredBatch
from ..store.columns import Array, Blobs
from ..store.index import ENV_CLOCK, Fields
from ..store.packet import TRUNCATED
from ..store.snapshot import Snapshot, Steps
from ..store.store import Store
from .actions import ActionSaturation, EntropyCollapse, MaskViolation
from .differences import RLlibDiffers
from .endings import NoEpisodeEnds, NoReward, TimeoutAsTermination
from .evidence import Check, NewBatch, NewSteps, Recorded
from .finding import Finding, Findings
from .learning import StaleSamples, TargetsMismatch, ValueClipping
from .non_finite import NonFinite
from .observations import ConstantObservation, ObservationScale, OutsideSpace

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

_STEPS_AT_ONCE = 200_000
_EPISODES_KEPT_FOR_A_FINDING = 20


class Checker:
    """Checks a whole store as it grows, or with `serials` just those episodes and no batches."""

    def __init__(self, store: Store, serials: Array | None = None) -> None:
        self.checks = [kind(store.facts) for kind in _BUILT_IN]
        self._store, self._serials = store, serials
        self._lock = threading.Lock()
        self._packets_seen, self._batches_seen = -1, 0
        self._findings = Findings([])
        self._changed = False

    def add(self, check: Check) -> None:
        """Add a check, in place of an earlier one with its code, and show it what is held."""
        with self._lock:
            if self._packets_seen >= 0:
                self._show_steps([check], -1, self._packets_seen)
            self.checks = [other for other in self.checks if other.code != check.code] + [check]
            self._changed = True

    def run(self) -> Findings:
        store = self._store
        with self._lock:
            with store.lock:
                packets = int(store.episodes["last_packet"].max(initial=self._packets_seen))
                log = store.batches
                unseen = 0 if self._serials is not None else log.added - self._batches_seen
                batches, self._batches_seen = list(log.held)[-unseen:] if unseen else [], log.added
            if packets > self._packets_seen or batches or self._changed:
                self._show_steps(self.checks, self._packets_seen, packets)
                self._packets_seen, self._changed = packets, False
                self._show_batches(batches)
                self._conclude()
            return self._findings

    def _show_steps(self, checks: Sequence[Check], after: int, up_to: int) -> None:
        store = self._store
        with store.lock:
            episodes = store.episodes
            grown = episodes["last_packet"] > after
            if self._serials is not None:
                grown &= np.isin(episodes["serial"], self._serials)
            serials, lengths = episodes["serial"][grown], episodes["length"][grown]
        parts = np.flatnonzero(np.diff(np.cumsum(lengths) // _STEPS_AT_ONCE)) + 1
        for part in np.split(serials, parts):
            snapshot = store.snapshot(part)
            segments = snapshot.segments
            new = (segments["packet"] > after) & (segments["packet"] <= up_to)
            for steps in _by_agent(snapshot, new):
                self._show(checks, methodcaller("see_steps", steps))
            if (grown_episodes := _grown(snapshot, new)) is not None:
                self._show(checks, methodcaller("see_episodes", *grown_episodes))

    def _show_batches(self, batches: list[StoredBatch]) -> None:
        if not batches:
            return
        store = self._store
        columns = (
            module.block.columns.get(EPISODE_ID) for batch in batches for module in batch.modules
        )
        named = pa.chunked_array(
            [c.blobs for c in columns if isinstance(c, Blobs)], pa.large_binary()
        )
        with store.lock:
            ids = pa.array(store.episodes["id"], pa.large_binary())
            wanted = pc.is_in(ids, pc.unique(named)).to_numpy(zero_copy_only=False)
            snapshot = store.snapshot(store.episodes["serial"][wanted])
            recorded = Recorded(snapshot.decisions(), list(store.batches.held))
        for batch in batches:
            for module in batch.modules:
                new = NewBatch(batch, module, recorded)
                self._show(self.checks, methodcaller("see_batch", new))

    def _show(self, checks: Sequence[Check], action: Callable[[Check], None]) -> None:
        for check in checks:
            try:
                action(check)
            except Exception as error:  # noqa: BLE001 - one check must not silence the others
                self._store.problems.error(
                    f"check:{check.code}",
                    f"The check {check.code} failed, so it may miss things. "
                    f"{type(error).__name__}: {error}\n\n{traceback.format_exc()}",
                )

    def _conclude(self) -> None:
        found: list[Finding] = []
        self._show(
            self.checks,
            lambda check: found.extend(
                Finding(self._store, check.code, v) for v in check.verdicts()
            ),
        )
        self._findings = Findings(found)
        serials = [
            list(dict.fromkeys(f._keys[:, 0].tolist()))[:_EPISODES_KEPT_FOR_A_FINDING]
            for f in self._findings
        ]
        self._store.flag(
            [serial for each in serials for serial in each], replace=self._serials is None
        )


def _by_agent(snapshot: Snapshot, new: Array) -> Iterator[NewSteps]:
    chosen = new & snapshot.are_decisions() & (snapshot.segments["length"] > 0)
    for code in np.unique(snapshot.segments["agent"][chosen]).tolist():
        yield NewSteps(
            Steps(snapshot, chosen & (snapshot.segments["agent"] == code)), snapshot.agents[code]
        )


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
