"""Writes what a store takes in to a folder, on threads that training never waits for."""

from __future__ import annotations

import atexit
import copy
import multiprocessing
import os
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache
from multiprocessing.util import Finalize
from typing import Any

from ..checks.checker import Checker
from ..formats.arrow_columns import noting_text
from ..formats.json_values import dumps
from ..model.recording import SavedFinding
from ..store.journal import Journal, SettledBatch
from ..store.store import Store
from ..tracebacks import failure_text
from .batch_files import write_batches
from .contents import Contents
from .folder import MARKER, Folder
from .from_news import chunks_of
from .listing import Listing, new_writer_name, state_name
from .parquet import numbers_in, text_in
from .state import State, this_host
from .turns import quick_turns
from .upkeep import BATCHES_SHARE, Upkeep, chunk_bytes

PERIOD_SECONDS = 3.0
# A run of the checks costs almost as much for a few steps as for many.
CHECK_SECONDS = 20.0
# The end of a job waits this long for a write that gets nowhere.
PATIENCE_SECONDS = 10.0
_MAX_STEPS_OF_A_FINDING, _DISK_FOR_A_STEP_OF_A_FINDING = 1000, 5000


class Writer:
    """Has a folder of its own inside `root`, or inside a trial's folder there."""

    def __init__(
        self,
        root: Folder,
        store: Store,
        checker: Checker,
        *,
        disk: int,
        title: str,
        trial: str = "",
        config: Mapping[str, Any] | None = None,
        fetch: Callable[[], None] = lambda: None,
    ) -> None:
        """`fetch` moves steps that wait on their way into the store, without waiting itself."""
        self.root, self.disk = root, disk
        self._store, self._checker, self._fetch, self._report = store, checker, fetch, store.report
        self._marked = dict.fromkeys([root, root / trial])
        own = Listing(root / trial / new_writer_name(), trial)
        self._upkeep = Upkeep(root, own, store.report, self._checked_state)
        self._config, self._state = config, State(title, host=this_host(), pid=os.getpid())
        self._journal = store.journal = Journal(store.report)
        # Taken from the journal and not yet written, with what the state says once they are.
        self._chunks: deque[Contents] = deque()
        self._batches: list[SettledBatch] = []
        self._running, self._episodes = list[int](), 0
        self.rounds = self._starts = self._states = self._batch_count = self._stop = 0
        self._findings: list[SavedFinding] = []
        self._next_check, self._crashes_checked = 0.0, 0
        self._failing, self._progress = False, time.monotonic()
        # None while the job goes on, and then the traceback that ended it, or "".
        self._ending: str | None = None
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None
        self._checking: threading.Thread | None = None
        self.resume()

    def resume(self) -> None:
        with self._lock:
            self._ending, self._starts = None, self._starts + 1
            if self._thread is None:
                self._journal.note_asked()
                self._thread = _started(self._run, "rlinspect-writer")
                _at_work.add(self)
                _end_all_at_exit()

    def rest(self, failure: str = "") -> None:
        """Write all that is left, and say that the job has ended."""
        if os.getpid() != self._state.pid:
            return
        with self._lock:
            thread, self._ending = self._thread, self._ending or failure or _exception_under_way()
        if thread is None:
            return
        self._journal.urgent.set()
        # The garbage collector may close an env on any thread.
        if threading.current_thread() in (thread, self._checking) or self._store.lock._is_owned():  # type: ignore[attr-defined]
            return
        self._progress = time.monotonic()
        while thread.is_alive() and time.monotonic() < self._progress + PATIENCE_SECONDS:
            thread.join(0.1)
        if thread.is_alive():
            self._report.notice(
                "disk-unanswered",
                f"Writing to {self.root} got nowhere for {PATIENCE_SECONDS:g} seconds, so the folder "
                "may lack the last steps. Writing goes on for as long as this process lives.",
            )

    def close(self, failure: str = "") -> None:
        with self._store.lock:
            if self._store.journal is self._journal:
                self._store.journal = None
        self.rest(failure)

    def _run(self) -> None:
        while True:
            started, starts, ending = time.monotonic(), self._starts, self._ending
            self._journal.urgent.clear()
            try:
                with quick_turns():
                    self._write(ending)
            except Exception as error:  # noqa: BLE001 - whatever it was, the next round tries again
                self._failing = True
                self._upkeep.look_again()
                consequence = "Writing is tried again every few seconds, and training goes on."
                if ending is not None:
                    consequence = "The folder lacks the job's last steps."
                self._report.error("disk", f"Cannot write to {self.root}. {consequence}", error)
                if ending is None:
                    # Steps that pile up must not make it try any faster.
                    time.sleep(PERIOD_SECONDS / 4)
            self.rounds += 1
            with self._lock:
                if ending is not None and starts == self._starts:
                    self._thread = None
                    _at_work.discard(self)
                    return
            if self._ending is None:
                self._journal.urgent.wait(started + PERIOD_SECONDS - time.monotonic())

    def _write(self, ending: str | None) -> None:
        self._prepare()
        self._write_taken()
        with self._report.guarded("disk-fetch", "The folder may lack the newest steps."):
            self._fetch()
        self._take()
        self._write_taken()
        if self._failing:
            self._failing = False
            self._report.notice("disk-resumed", f"Writing to {self.root} has resumed.")
        if ending is None:
            self._write_state()
            # Python starts no thread while it exits.
            with suppress(RuntimeError):
                if self._is_time_to_check():
                    self._checking = _started(self._check, "rlinspect-checks")
            self._tidy()
        else:
            self._tidy()
            self._check()
            self._progress = time.monotonic()
            self._write_state(ended=True, failure=ending)

    def _tidy(self) -> None:
        """A failure here must not keep new steps from being written."""
        try:
            self._upkeep.tidy(self.disk)
        except Exception as error:  # noqa: BLE001 - the next round tries again
            self._upkeep.look_again()
            consequence = f"Cannot merge or thin {self.root}, so it may outgrow disk=."
            self._report.error("disk-upkeep", consequence, error)
        self._progress = time.monotonic()

    def _prepare(self) -> None:
        """Also brings back a folder that has vanished."""
        own = self._upkeep.own.folder
        if self._states and own.has(state_name(self._states)):
            return
        if self._states:
            self._upkeep.look_again()
            self._report.notice(
                "disk-vanished",
                f"{own} has vanished, with what was written there. Writing goes on in its place.",
            )
        for folder in self._marked:
            if not folder.has(MARKER):
                folder.mark()
        self._write_state()
        if self._config is not None:
            own.write("config.json", dumps(self._config).encode())

    def _take(self) -> None:
        store = self._store
        with store.lock:
            news = self._journal.take()
            self._running, self._episodes = store.running_numbers(), store.next_serial
        room = self.disk * BATCHES_SHARE
        while news.batches and (room := room - news.batches[-1].batch.nbytes) >= 0:
            self._batches.insert(0, news.batches.pop())
        if news.batches and not self._batches:
            self._report.notice(
                "disk-batches",
                "A train batch does not fit in the tenth of disk= that batches may take, so the "
                "folder has only its statistics. Give more disk.",
            )
        steps = sum(each.packet.steps for each in news.packets)
        try:
            for contents in chunks_of(news, self._stop, chunk_bytes(self.disk)):
                self._chunks.append(contents)
                self._stop, steps = contents.stop, steps - _steps_in(contents)
        finally:
            with store.lock:
                self._journal.dropped_steps += steps

    def _write_taken(self) -> None:
        """After a failure, the same rows get the same numbers, in case the first try did arrive."""
        while self._chunks:
            self._upkeep.add(self._chunks[0])
            contents, self._progress = self._chunks.popleft(), time.monotonic()
            written = self._state.written_steps + _steps_in(contents)
            self._state = replace(self._state, stop=contents.stop, written_steps=written)
            if self._chunks:
                # Working off a backlog must not pass for being dead.
                self._write_state()
                self._tidy()
        self._state = replace(self._state, running=self._running, episodes=self._episodes)
        if self._batches:
            as_text = noting_text(self._report)
            write_batches(self._upkeep.own, self._batch_count, self._batches, as_text)
            self._batch_count, self._batches = self._batch_count + len(self._batches), []

    def _current_state(self) -> State:
        store = self._store
        with store.lock:
            pinned = store.episodes["id"][store.episodes["pinned"]].tolist()
            facts = {name: value for name, value in store.facts.items() if name != "settings"}
            return replace(
                self._state,
                time=time.time(),
                iteration=int(store.segments["iteration"][-1:].max(initial=store.iteration)),
                dropped_steps=store.dropped_steps + self._journal.dropped_steps,
                pinned=[encoded.decode() for encoded in pinned],
                findings=self._findings,
                errors=store.problems.errors,
                notices=store.problems.notices,
                facts=copy.deepcopy(facts),
            )

    def _write_state(self, **changes: Any) -> None:
        """The one before stays, for a reader that has listed it."""
        own = self._upkeep.own.folder
        own.write(state_name(self._states + 1), replace(self._current_state(), **changes).encode())
        self._states += 1
        own.delete(state_name(self._states - 2))

    def _is_time_to_check(self) -> bool:
        """A reader can run the built-in checks again, but not a user's."""
        if self._checking and self._checking.is_alive():
            return False
        pressing = self._checker.has_own or self._journal.crashes > self._crashes_checked
        return pressing or time.monotonic() > self._next_check

    def _check(self) -> None:
        self._next_check = time.monotonic() + CHECK_SECONDS
        self._crashes_checked = self._journal.crashes
        with (
            quick_turns(),
            self._report.guarded("checks", "The checks failed, so they may miss things."),
        ):
            codes = {finding.code for finding in self._findings}
            steps = min(_MAX_STEPS_OF_A_FINDING, self.disk // _DISK_FOR_A_STEP_OF_A_FINDING)
            self._findings = self._checker.to_save(steps, thoroughly=True)
            if not {finding.code for finding in self._findings} <= codes:
                self._journal.urgent.set()

    def _checked_state(self) -> State:
        self._check()
        return self._current_state()


_at_work: set[Writer] = set()


def end_all(failure: str = "") -> None:
    """For when the process is about to end."""
    for writer in list(_at_work):
        writer.rest(failure)


def _end_all_at_exit() -> None:
    # Registered anew, so that it runs before Ray and Arrow shut down.
    atexit.unregister(end_all)
    atexit.register(end_all)
    # A process that `multiprocessing` has forked may end without running those.
    if multiprocessing.parent_process():
        _end_all_with_child(os.getpid())


@cache
def _end_all_with_child(_process_id: int) -> None:
    Finalize(None, end_all, exitpriority=0)


def _exception_under_way() -> str:
    """The traceback of the one that a `finally` block runs for, or that Python exits on."""
    error = sys.exc_info()[1]
    if error is None and not threading.main_thread().is_alive() and not hasattr(sys, "ps1"):
        error = getattr(sys, "last_value", None)
    return failure_text(error)


def _steps_in(contents: Contents) -> int:
    on_env_clock = text_in(contents.segments, "agent_id").is_null().to_numpy(zero_copy_only=False)
    return int(numbers_in(contents.segments, "length")[on_env_clock].sum())


def _started(work: Callable[[], None], name: str) -> threading.Thread:
    thread = threading.Thread(target=work, name=name, daemon=True)
    thread.start()
    return thread
