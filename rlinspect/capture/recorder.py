"""A guarded log of env steps, cut into packets that wait in an outbox."""

from __future__ import annotations

import threading
import uuid
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from ..interrupts import uninterrupted
from ..model.copier import Copier
from ..model.events import Dropped
from ..model.outbox import Events, Outbox
from ..model.packet import Packet
from .crashes import starts_non_finite, with_crash, without_steps
from .log import Log, Position
from .options import Options
from .patches import Patches
from .probe import Probe

_MAX_LOG_BYTES = 8_000_000
_FAILED = "rlinspect failed while recording; the steps it lost count in dropped_steps."

AnyLog = TypeVar("AnyLog", bound=Log)


@dataclass(frozen=True)
class Settings:
    """What to record, and the labels that its packets get."""

    source: str
    options: Options
    phase: str
    iteration: int


class Recorder(ABC, Generic[AnyLog]):
    """It records at the env's boundary, and never raises into the code that steps the env."""

    _ARRAY_LIKES = True

    def __init__(self, settings: Settings, runner_index: int = 0) -> None:
        # Held while the log changes, since the dashboard fetches from a thread of its own.
        self._lock = threading.RLock()
        self._runner_index = runner_index
        self._outbox = Outbox()
        self._report = self._outbox.report
        self._copier = Copier(self._report.notice, array_likes=self._ARRAY_LIKES)
        self._probe = Probe(self._copier, self._report)
        self._env_patches = Patches()
        # The episodes that the last packet left running, and by env those sent with no step yet.
        self._running: Sequence[str] = ()
        self._unstepped: dict[int, str] = {}
        self._adopt(settings)
        self._log = self._new_log()

    def configure(self, settings: Settings) -> None:
        with self._lock:
            self._guard(self._cut)
            self._adopt(settings)

    def drain(self) -> Events:
        """Hand over everything recorded so far."""
        with self._lock:
            self._guard(self._cut)
            return self._outbox.drain()

    def remove(self) -> Events:
        """Take the hooks out, and hand over what is left."""
        events = self.drain()
        self._env_patches.undo()
        return events

    @property
    def is_closed(self) -> bool:
        """Whether its env is."""
        return False

    def twin(self, env_index: int) -> Any:  # noqa: ARG002
        """Another env like the one with this index, or None if it has none or can make none."""
        return None

    @abstractmethod
    def _new_log(self) -> AnyLog: ...

    @abstractmethod
    def _episode_id_of(self, env_index: int) -> str:
        """Of the episode that the env is running."""

    def _adopt(self, settings: Settings) -> None:
        self._settings, self._outbox.memory = settings, settings.options.memory
        self._max_log_bytes = min(_MAX_LOG_BYTES, settings.options.memory // 16)
        self._probe.configure(settings.options, settings.phase)

    def _restart_log(self) -> None:
        self._log, self._copier.nbytes = self._new_log(), 0

    def _end_log(self) -> None:
        self._cut(last=True)
        self._restart_log()

    def _guard(self, action: Callable[..., object], *arguments: Any) -> bool:
        with uninterrupted():
            try:
                action(*arguments)
            except Exception as error:  # noqa: BLE001 - nothing of ours may reach the env's caller
                self._fail(error)
                return False
        return True

    def _fail(self, error: Exception, cause: str | None = None) -> None:
        self._report.error("hook", cause or _FAILED, error)
        self._outbox.take(Dropped(self._log.steps))
        self._restart_log()

    def _note_crash(self, error: Exception, actions: Mapping[int, Any]) -> None:
        """These envs raised, each on its action, or in its reset if that is None."""
        self._cut()
        positions, crashed = self._log.positions(), {}
        for index, action in actions.items():
            if action is None or index not in positions:
                episode_id, position, taken = uuid.uuid4().hex, Position(0, {}), None
            else:
                episode_id, position, taken = self._episode_id_of(index), positions[index], action
                self._running = (*self._running, episode_id)
            crashed[episode_id] = index, with_crash(position, error, taken, self._copier)
        # `sample_rate` does not apply: a crash is always worth knowing of.
        self._outbox.take(
            Packet(*self._labels, *without_steps(crashed, crashed=True), self._running)
        )

    def _note_non_finite_starts(self) -> None:
        """A policy may raise on one, and then no step would ever carry it. Call this after a cut."""
        found = {}
        for index, position in self._log.positions().items():
            if index not in self._unstepped and starts_non_finite(position):
                self._unstepped[index] = self._episode_id_of(index)
                found[self._unstepped[index]] = index, position
        if found:
            self._running = (*self._running, *found)
            self._outbox.take(
                Packet(*self._labels, *without_steps(found, crashed=False), self._running)
            )

    @property
    def _labels(self) -> tuple[str, int, str, int]:
        settings = self._settings
        return settings.source, self._runner_index, settings.phase, settings.iteration

    def _on_cut(self, packet: Packet) -> None:
        """Sees each packet whole, before `sample_rate` thins it."""

    def _has_news(self) -> bool:
        return self._log.steps > 0

    def _cut(self, last: bool = False) -> None:
        if not (last or self._has_news()):
            return
        log, settings = self._log, self._settings
        blocks, segments, running = log.cut(last=last)
        if self._unstepped:
            waiting = {} if last else {i: p for i, p in log.positions().items() if not p.t}
            self._unstepped = {
                i: sent
                for i, sent in self._unstepped.items()
                if i in waiting and sent == self._episode_id_of(i)
            }
        self._running = (*running, *self._unstepped.values())
        packet = Packet(*self._labels, blocks, segments, self._running)
        self._on_cut(packet)
        # Ctrl-C may come between logging a step and counting it.
        self._outbox.take(Dropped(max(log.steps - packet.steps, 0)))
        log.steps = self._copier.nbytes = 0
        if (rate := settings.options.sample_rate) < 1:
            # The id decides, so every chunk of an episode gets the same answer.
            packet = packet.only(lambda episode_id: zlib.crc32(episode_id.encode()) < rate * 2**32)
        self._outbox.take(packet)
