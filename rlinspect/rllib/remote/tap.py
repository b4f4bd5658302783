"""What the hooks on runners share: a guarded log, cut into a bounded backlog of packets."""

from __future__ import annotations

import threading
import zlib
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar

from ...interrupts import uninterrupted
from ...store.packet import Packet
from ...store.values import Copier
from .log import Log
from .patches import Patches
from .probe import Options, Probe
from .report import Message, Report

MARKER = "_rlinspect_tap"
_MAX_LOG_BYTES = 8_000_000
# A runner holds this much, or `memory` if that is more, until the driver fetches it.
_MIN_BACKLOG_BYTES = 32_000_000

AnyLog = TypeVar("AnyLog", bound=Log)


@dataclass(frozen=True)
class Settings:
    source: str
    options: Options
    phase: str
    iteration: int


@dataclass
class Delivery:
    packets: list[Packet]
    dropped_steps: int
    messages: list[Message]
    # The tap was put in by this very call.
    new_tap: bool = False

    @property
    def nbytes(self) -> int:
        return sum(packet.nbytes for packet in self.packets)

    def parts(self) -> list[Delivery]:
        return [replace(self, packets=[]), *(Delivery([packet], 0, []) for packet in self.packets)]


class Tap(ABC, Generic[AnyLog]):
    """It records at the env's boundary, and never raises into the runner."""

    def __init__(self, runner: Any, settings: Settings) -> None:
        # Only a runner in the driver's process has these: where to put a delivery at once, and
        # whether the end of a sample is a moment to do so.
        self.deliver: Callable[[Delivery], None] | None = None
        self.prompt = True
        # Held during a sample, since the dashboard fetches from a thread of its own.
        self._lock = threading.RLock()
        self._runner, self._settings = runner, settings
        self._report = Report()
        self._copier = Copier(self._report.notice)
        self._probe = Probe(self._copier, self._report)
        self._backlog: deque[tuple[Packet, int]] = deque()
        self._backlog_bytes = self._dropped_steps = 0
        self._patches, self._env_patches = Patches(), Patches()
        self._log = self._new_log()
        self.configure(settings)
        setattr(runner, MARKER, self)

    def configure(self, settings: Settings) -> None:
        with self._lock:
            self._guard(self._cut)
            self._settings = settings
            self._max_log_bytes = min(_MAX_LOG_BYTES, settings.options.memory // 16)
            self._probe.configure(settings.options, settings.phase)

    def relabel(self, iteration: int) -> None:
        self.configure(replace(self._settings, iteration=iteration))

    def drain(self) -> Delivery:
        """Hand over everything recorded so far."""
        with self._lock:
            self._guard(self._cut)
            return self._take()

    def remove(self) -> Delivery:
        delivery = self.drain()
        self._patches.undo()
        self._env_patches.undo()
        delattr(self._runner, MARKER)
        return delivery

    @abstractmethod
    def _new_log(self) -> AnyLog: ...

    def _restart_log(self) -> None:
        self._log, self._copier.nbytes = self._new_log(), 0

    def _guard(self, action: Callable[..., None], *arguments: Any) -> bool:
        with uninterrupted():
            try:
                action(*arguments)
            except Exception as error:  # noqa: BLE001 - nothing of ours may reach the runner
                self._fail(error)
                return False
        return True

    def _fail(self, error: Exception) -> None:
        self._report.error(
            "hook",
            "rlinspect failed while recording; the steps it lost count in dropped_steps.",
            error,
        )
        self._dropped_steps += self._log.steps
        self._restart_log()

    def _spill(self) -> None:
        """Empty a log that has grown large in the middle of a sample."""
        with uninterrupted():
            self._cut()
            if self.deliver:
                self.deliver(self._take())

    def _end_sample(self) -> None:
        if self.deliver and self.prompt:
            self.deliver(self.drain())

    def _on_cut(self, packet: Packet) -> None:
        """Sees each packet whole, before `sample_rate` thins it."""

    def _cut(self, last: bool = False) -> None:
        log, settings = self._log, self._settings
        if not log.started or not (log.steps or last):
            return
        index = self._runner.worker_index or 0
        packet = Packet(settings.source, index, settings.phase, settings.iteration)
        log.cut(packet, last=last)
        self._on_cut(packet)
        # Ctrl-C may come between logging a step and counting it.
        self._dropped_steps += max(log.steps - packet.steps, 0)
        log.steps = self._copier.nbytes = 0
        if (rate := settings.options.sample_rate) < 1:
            # The id decides, so every chunk of an episode gets the same answer.
            packet = packet.only(lambda episode_id: zlib.crc32(episode_id.encode()) < rate * 2**32)
        self._backlog.append((packet, packet.nbytes))
        self._backlog_bytes += self._backlog[-1][1]
        while self._backlog_bytes > (limit := max(settings.options.memory, _MIN_BACKLOG_BYTES)):
            oldest, size = self._backlog.popleft()
            self._backlog_bytes -= size
            self._dropped_steps += oldest.steps
            self._report.notice(
                "backlog",
                f"A runner recorded more than {limit // 10**6} MB before it could send any, so "
                "its oldest steps count in dropped_steps. Attach with more memory, or sample "
                "less at once.",
            )

    def _take(self) -> Delivery:
        delivery = Delivery([p for p, _ in self._backlog], self._dropped_steps, self._report.take())
        self._backlog.clear()
        self._backlog_bytes = self._dropped_steps = 0
        return delivery
