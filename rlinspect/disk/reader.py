"""Fills a `DiskStore` from folders and saved files, and keeps it up with the jobs that write them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import accumulate

import numpy as np

from ..formats.errors import DAMAGE
from ..interrupts import uninterrupted
from ..model.batch import module_of_trial
from ..model.packet import Block
from ..model.recording import SavedFinding
from ..sizes import format_bytes
from ..store.batch_log import MAX_BATCHES
from ..store.index import ABANDONED, ENV_CLOCK, RUNNING
from ..store.journal import SettledBatch
from ..store.settings import latest_settings, note_module_settings, note_run_settings
from ..store.store import Store
from ..tables.cells import short_id
from .batch_files import read_batches
from .contents import NO_PART, read_summaries
from .disk_store import DiskStore
from .folder import Folder, reaching
from .history import enter_history
from .listing import SEGMENTS, Chunk, list_writers
from .parquet import numbers_in
from .read_ahead import read_ahead
from .state import State, read_state
from .stream import TRIES, Stream
from .summaries import Summaries
from .thinning import NO_SUMMARIES


def _within(label: str, trial: str) -> str:
    return "/".join(filter(None, [label, trial]))


class Reader:
    def __init__(self, memory: int) -> None:
        self.store = DiskStore(memory)
        self._summaries = Summaries(self.store)
        # Each folder, with the name that its trials go under.
        self._roots: list[tuple[Folder, str]] = []
        self._streams: dict[tuple[str, Folder], Stream] = {}
        # How far all of them had been read when the store's totals were last worked out.
        self._summed: list[object] = []
        self._files: list[tuple[str, State]] = []

    @property
    def title(self) -> str:
        """That of the job's first writer, which for a sweep is the driver's."""
        return next((s.state.title for s in self.store.streams if s.state.title), "")

    def add_folder(self, root: Folder, label: str = "") -> None:
        self._roots.append((root, label))
        self.catch_up()

    def add_file(self, saved: Store, label: str) -> None:
        store = self.store
        self._summaries.add_file(saved, lambda trial: _within(label, trial))
        for (series, _), point in saved.curve.points.items():
            phase, _, trial = series.partition(" ")
            store.curve.add(f"{phase} {_within(label, trial)}", point)
        for series, totals in saved.info_totals.tables().items():
            phase, _, trial = series.partition(" ")
            store.info_totals.add(f"{phase} {_within(label, trial)}", totals)
        for trial, metrics in saved.metrics.tables().items():
            store.add_metrics(_within(label, trial), metrics)
        for (iteration, module, name), figures in saved.batches.statistics.items():
            store.batches.count((iteration, module_of_trial(module, label), name), figures)
        settings = latest_settings(saved.facts)
        self._hold(label, (SettledBatch(batch, settings) for batch in saved.batches.held))
        trials = saved.facts.pop("trials", {})
        for trial in trials or [""]:
            facts = {name: fact for name, fact in saved.facts.items() if name != "settings"}
            note_run_settings(store.facts, facts | trials.get(trial, {}), _within(label, trial))
            store.iterations[_within(label, trial)] = saved.iteration
        store.problems.recall(saved.problems.errors, saved.problems.notices)
        counts = {"written_steps": saved.recorded_steps, "dropped_steps": saved.dropped_steps}
        self._files.append((label, State(findings=list(saved.saved_findings), **counts)))  # type: ignore[arg-type]
        self._sum_up()

    def catch_up(self) -> None:
        """Read what has been written since the last call."""
        store = self.store
        with store.lock:
            for root, label in self._roots:
                with reaching(root):
                    self._list(root, label)
            store.segments.reserve(sum(map(_unread_segments, store.streams)))
            for stream in store.streams:
                with reaching(stream.listing.folder):
                    self._read_chunks(stream)
                    self._read_state(stream)
            self._read_batches()
            if changed := self._summed != self._marks():
                self._sum_up()
                self._summed = self._marks()
        if changed:
            store.changed()

    def _marks(self) -> list[object]:
        marks = [(s.stop, s.state_number, s.job, s.last_batches) for s in self.store.streams]
        return [*marks, self.store.evicted_steps]

    def _list(self, root: Folder, label: str) -> None:
        listings, episodes = list_writers(root), 0
        for listing in listings:
            if stream := self._streams.get((label, listing.folder)):
                stream.adopt(listing)
                continue
            trial, state = listing.trial, read_state(listing) or State()
            if not trial and any(other.trial for other in listings):
                # Beside others, the algorithm that a script built first needs a name too.
                trial = str(state.facts.get("name", ""))
            stream = Stream(listing, _within(label, trial), self.store.cache, self.store.report)
            self._streams[label, listing.folder] = stream
            self.store.streams.append(stream)
            episodes += (expected := max(min(state.episodes, _unread_segments(stream)), 0))
            stream.serials = np.full(expected, -1, np.int32)
        self.store.episodes.reserve(episodes)

    def _read_chunks(self, stream: Stream) -> None:
        for left in reversed(range(TRIES)):
            try:
                self._read_listed(stream, persist=bool(left))
                return
            except FileNotFoundError:
                stream.relist()

    def _read_listed(self, stream: Stream, *, persist: bool) -> None:
        unread = [chunk for chunk in stream.chunks if chunk not in stream.known]
        # Where the stream will stand at each chunk, which is read before its turn.
        stops = accumulate((chunk.stop for chunk in unread), max, initial=stream.stop)
        reads = [partial(read_summaries, stream.listing, *at) for at in zip(unread, stops)]
        with closing(read_ahead(reads)) as summaries:
            for chunk, (tables, failures) in zip(unread, summaries):
                # A listing made during a merge may have neither the old chunks nor the new.
                if chunk.start > stream.stop and persist:
                    raise FileNotFoundError
                for name, error in failures.items():
                    stream.note_failure(chunk.file(name), error, f"its {name}", persist=persist)
                self._enter_chunk(stream, chunk, tables)
        stream.known = set(stream.chunks)

    def _enter_chunk(self, stream: Stream, chunk: Chunk, tables: dict[str, Block]) -> None:
        if chunk.level and chunk.start < stream.stop:
            self._note_thinning(stream, chunk)
        if chunk.start > stream.stop:
            self._tell_of_gap(stream, chunk.start)
        with uninterrupted():
            for name, table in tables.items():
                try:
                    if name == SEGMENTS:
                        self._summaries.add(stream, table)
                    else:
                        enter_history(self.store, stream.trial, name, table)
                except DAMAGE as error:
                    stream.tell_of_damage(chunk.file(name), error, f"its {name}")
            stream.stop = max(stream.stop, chunk.stop)
            stream.known.add(chunk)

    def _tell_of_gap(self, stream: Stream, stop: int) -> None:
        self.store.report.notice(
            f"gap:{stream.listing.folder}",
            f"The chunks with the numbers {stream.stop} to {stop} are gone from "
            f"{stream.listing.folder}, so the recording lacks their steps. The rest is whole.",
        )

    def _note_thinning(self, stream: Stream, chunk: Chunk) -> None:
        try:
            index = stream.where_steps_are(chunk)
            held = numbers_in(index, "number")[numbers_in(index, "part") != NO_PART]
        except DAMAGE:
            # Reading the steps finds out what is left of them.
            return
        rows = self.store.rows_of(stream, chunk.start, chunk.stop)
        self.store.lose(rows[~np.isin(self.store.segments["row"][rows], held)])

    def _read_state(self, stream: Stream) -> None:
        store = self.store
        if state := stream.newer_state():
            if state.pinned != stream.state.pinned or stream.state.stop < state.stop:
                for ids, pinned in (
                    ({*stream.state.pinned} - {*state.pinned}, False),
                    (state.pinned, True),
                ):
                    own = (stream.renamed.get(i, i) for i in ids)
                    store.episodes["pinned"][store.with_ids(own)] = pinned
            stream.state = state
            note_run_settings(store.facts, state.facts, stream.trial)
            store.iterations[stream.trial] = state.iteration
            ending = [f"The job did not finish. {state.failure}"] * bool(state.failure)
            store.problems.recall(state.errors, [*ending, *state.notices])
        state = stream.state
        stream.job, running = state.job(), set(state.running)
        if stream.stop and not stream.state_number:
            store.report.notice(
                f"state:{stream.listing.folder}",
                f"{stream.listing.folder} has no state file that can be read, so the recording lacks "
                "its findings, pins and settings. Its episodes are whole.",
            )
        elif stream.job != "live" and stream.stop < state.stop:
            stream.relist()
            self._read_chunks(stream)
            if stream.stop < state.stop:
                self._tell_of_gap(stream, state.stop)
        for number, serial in stream.unfinished.items():
            goes_on = stream.job == "live" and (number in running or number >= state.episodes)
            store.episodes["status"][serial] = RUNNING if goes_on else ABANDONED

    def _read_batches(self) -> None:
        """Each writer's newest, in turns, for as long as they fit."""
        store, found = self.store, list[tuple[Stream, list[SettledBatch]]]()
        unread = [
            (turn, stream, first, names)
            for stream in reversed(store.streams)
            for turn, (first, names) in enumerate(stream.listing.whole_batches())
            if first > stream.last_batches
        ]
        room, count = store.budget / 4, 0
        for _, stream, first, names in sorted(unread, key=lambda each: each[0]):
            stream.last_batches = max(stream.last_batches, first)
            try:
                if room > 0 and count < MAX_BATCHES:
                    found.append((stream, batches := read_batches(stream.listing.folder, names)))
                    room, count = room - sum(b.batch.nbytes for b in batches), count + len(batches)
            except FileNotFoundError:
                continue
            except DAMAGE as error:
                stream.tell_of_damage(names[0], error, "those batches")
        for stream, batches in reversed(found):
            self._hold(stream.trial, map(stream.with_distinct_ids, batches))

    def _hold(self, trial: str, batches: Iterable[SettledBatch]) -> None:
        store = self.store
        for batch, settings in batches:
            own = {str(module_of_trial(module, trial)): each for module, each in settings.items()}
            note_module_settings(store.facts, own, store.batches)
            store.batches.hold(batch.of_trial(trial))
            store.batches.fit(store.budget)

    def _written_steps(self, stream: Stream) -> int:
        """With those whose summaries are gone, which only the writer's state has counted."""
        state, segments = stream.state, self.store.segments
        if stream.job == "live" and stream.stop < state.stop:
            # The state is ahead of the listing of the chunks.
            return max(stream.steps, stream.counted)
        later = 0
        if stream.stop > state.stop:
            rows = self.store.rows_of(stream, state.stop, stream.stop)
            later = int(segments["length"][rows[segments["agent"][rows] == ENV_CLOCK]].sum())
        stream.counted = max(stream.steps, state.written_steps + later)
        return stream.counted

    def _sum_up(self) -> None:
        store, streams = self.store, self.store.streams
        saved = sum(state.written_steps for _, state in self._files)
        store.recorded_steps = saved + sum(map(self._written_steps, streams))
        store.evicted_steps = store.recorded_steps - store.held_steps
        states = [*(s.state for s in streams), *(state for _, state in self._files)]
        store.dropped_steps = sum(state.dropped_steps for state in states)
        live = {stream.trial: stream.job for stream in streams if stream.job == "live"}
        store.jobs = {stream.trial: stream.job for stream in streams} | live
        findings = [_labelled(f, trial, {}) for trial, state in self._files for f in state.findings]
        starts, so_far = Counter(stream.trial for stream in streams), Counter[str]()
        for stream in streams:
            so_far[stream.trial] += 1
            start = f"start {so_far[stream.trial]}" * (starts[stream.trial] > 1)
            whose = ", ".join(filter(None, [stream.trial, start]))
            findings += [_labelled(f, whose, stream.renamed) for f in stream.state.findings]
        if findings != store.saved_findings:
            store.saved_findings = findings
        if store.nbytes - store.cache.nbytes > store.budget:
            store.report.notice(
                "summaries",
                f"This recording takes more than memory={format_bytes(store.budget)}, because every "
                "episode's summary is held, and all of a saved file. A folder's steps stay on disk.",
            )


def _unread_segments(stream: Stream) -> int:
    """About how many there are."""
    unread = [c for c in stream.chunks if c.stop > stream.stop and c.level < NO_SUMMARIES]
    sizes = stream.listing.tables
    return sum(min(c.stop - max(c.start, stream.stop), sizes[c][SEGMENTS]) for c in unread)


def _labelled(finding: SavedFinding, whose: str, names: dict[str, str]) -> SavedFinding:
    """`names` has the ids that were changed."""
    message, steps = f"In {whose}: " * bool(whose) + finding.message, finding.steps
    if names and steps:
        first, steps = steps[0][0], [(names.get(i, i), agent, t) for i, agent, t in steps]
        message = message.replace(f"episode {short_id(first)}", f"episode {short_id(steps[0][0])}")
    title = finding.title + f" ({whose})" * bool(whose and finding.title)
    return replace(finding, message=message, steps=steps, title=title)
