"""What the checks tell the user."""

from __future__ import annotations

import html
import numbers
from collections.abc import Hashable, Iterable, Sequence
from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from ..errors import ArgumentError, NotFoundError
from ..figures.evidence import evidence_figure, steps_figure
from ..figures.style import Figure, as_plotly, label
from ..model.batch import StoredBatch
from ..model.columns import Array, Dense
from ..model.recording import SEVERITIES, Line, Plot
from ..store.index import SEGMENT_FIELDS
from ..store.snapshot import Steps
from ..store.store import Store
from ..tables.batch_values import StepFinder
from ..tables.cells import short_id
from ..tables.step_columns import as_floats
from ..tables.steps import frame_of, named_columns
from .evidence import Marks, Verdict
from .pieces import row_pieces
from .words import thinned

if TYPE_CHECKING:
    import plotly.graph_objects as go

_MAX_DRAWN = 4


class Place(NamedTuple):
    episode_id: str
    t: int
    agent_id: Hashable

    def __str__(self) -> str:
        whose = "" if self.agent_id is None else f" of agent {self.agent_id}"
        return f"step {self.t}{whose} in episode {short_id(self.episode_id)}"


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


def _iteration_of(store: Store, marks: Marks) -> int | None:
    if marks.iteration is not None:
        return marks.iteration
    with store.lock:
        rows = store.segments_of(store.positions(marks.keys[:1, 0]))[0]
        segments = store.segments.take(rows, SEGMENT_FIELDS)
    reached = (segments["agent"] == marks.keys[:1, 1]) & (segments["t"] <= marks.keys[:1, 2])
    return int(segments["iteration"][reached].max()) if reached.any() else None


class Finding:
    """One probable bug.

    Attributes:
        code: Which check found it, such as "non-finite".
        severity: "error", "warning" or "note".
        title: One line that says what is wrong.
        seen: What the data shows.
        advice: What to try. A quiet note has none.
        message: `seen` and `advice` together.
        iteration: Where its evidence starts, or None if that is not known.
    """

    def __init__(self, store: Store, code: str, verdict: Verdict) -> None:
        self._store, self._keys = store, verdict.marks.keys
        self._count, self._batch_row = verdict.marks.count, verdict.marks.row
        self._evidence = verdict.evidence
        exact = first_held(store, self._keys[:1])
        self._place = exact or first_held(store, self._keys)
        self.code, self.severity = code, verdict.severity
        where = (
            f"{exact}{_of_trial(store, self._keys)}" if exact else "a step that has been evicted"
        )
        self.title, self.advice = verdict.title, verdict.advice
        self.seen = verdict.seen.replace("{where}", where)
        self.message = f"{self.seen} {self.advice}".strip()
        self.iteration = _iteration_of(store, verdict.marks)

    @cached_property
    def steps(self) -> pd.DataFrame:
        """The offending rows of the step table, as far as they are held."""
        steps, _, places = _held(self._store, self._keys)
        return frame_of(steps).take(np.sort(places)).reset_index(drop=True)

    def plot(self) -> go.Figure:
        """Draw the evidence: the numbers that the rule went by, or the first offending episode.

        Returns:
            A plotly figure.

        Examples:
            >>> for finding in ins.check():
            ...     figure = finding.plot()
        """
        figure = figure_of(self)
        figure["layout"] |= {"title": {"text": label(self.title, 90)}, "height": 360}
        figure["layout"]["margin"] |= {"t": 80}
        return as_plotly(figure)

    def __repr__(self) -> str:
        details = (f"\n  {name}: {text}" for name, text in details_of(self))
        return f"{self.severity} [{self.code}] {self.title}{''.join(details)}"

    def _repr_html_(self) -> str:
        details = (f"<br><i>{name}:</i> {html.escape(text)}" for name, text in details_of(self))
        return (
            f"{self.severity} <code>{html.escape(self.code)}</code> "
            f"<b>{html.escape(self.title)}</b>{''.join(details)}"
        )


def details_of(finding: Finding) -> list[tuple[str, str]]:
    """The labelled lines under a finding's title."""
    seen = "" if finding.seen == f"{finding.title}." else finding.seen
    return [(name, text) for name, text in (("Seen", seen), ("Try", finding.advice)) if text]


def figure_of(finding: Finding) -> Figure:
    evidence, keys, place = finding._evidence, finding._keys, finding._place
    if isinstance(evidence, Plot):
        return evidence_figure(evidence)
    if place is not None:
        snapshot = finding._store.snapshot_by_id([place.episode_id])
        agent = next((c for c, name in dict(snapshot.agents).items() if name == place.agent_id), -1)
        if len(steps := snapshot.on_clock(agent)):
            mine = (keys[:, 0] == snapshot.episodes["serial"][0]) & (keys[:, 1] == agent)
            columns = _drawn_columns(steps, evidence) or _drawn_columns(steps, "reward")
            return steps_figure(short_id(place.episode_id), steps.t(), columns, keys[mine, 2])
    if not len(keys):
        return evidence_figure(Plot("", "offences", [Line("", [finding.code], [finding._count])]))
    line = thinned(Line("", *np.unique(keys[:, 2], return_counts=True)))
    return evidence_figure(Plot("step of the episode", "offences", [line]))


def _drawn_columns(steps: Steps, name: str) -> dict[str, Array]:
    try:
        named = named_columns(steps, [name])
    except ArgumentError:
        return {}
    numeric = (item for item in named.items() if isinstance(item[1], Dense) and not item[1].shape)
    return {name: as_floats(column) for name, column in islice(numeric, _MAX_DRAWN)}  # type: ignore[arg-type]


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
        items = (f"<li>{finding._repr_html_()}</li>" for finding in self._findings)
        return f"<ul>{''.join(items)}</ul>" if self._findings else "<p>No findings.</p>"
