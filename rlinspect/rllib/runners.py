"""The driver's side of the taps on one EnvRunnerGroup."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from typing import Any

from ..errors import UnsupportedError
from ..store.packet import Packet
from ..store.store import Store
from . import shipping
from .mailbox import LOST, Mailbox, tell
from .remote import runner_calls
from .remote.probe import Options, objection
from .remote.tap import MARKER, Delivery, Settings
from .remote.wire import Failure

# Questions to a runner that is stuck would pile up without end.
_MAX_UNANSWERED = 16


class Runners:
    def __init__(self, group: Any, role: str, store: Store) -> None:
        self._group, self._role, self._store = group, role, store
        self._mailbox = Mailbox(getattr(group, "_worker_manager", None))
        self._tapped: set[int] = set()
        self._settings: tuple[Options, str, int]
        # Ctrl-C may end a listener of the store, and what has arrived then waits here.
        self._unstored: deque[Packet] = deque()

    @property
    def _local(self) -> Any:
        return self._group.local_env_runner

    def call(self, function: Callable[..., Any], *arguments: Any) -> list[Any]:
        """Run one of remote/'s functions on each live runner. Remote errors come as `Failure`."""
        local = [] if self._local is None else [function(self._local, *arguments)]
        return local + self._mailbox.call(self._mailbox.indexes(), function, *arguments)

    def obstacle(self) -> str | None:
        """Why these runners cannot be recorded at all, if they cannot."""
        for missing in self.call(runner_calls.missing_attributes):
            if missing:
                return (
                    f"The {self._role} runners are not recorded, because they lack {missing}. "
                    "Recording needs RLlib's own EnvRunners or RolloutWorkers, in a supported "
                    "version of Ray."
                )
        return None

    def check(self, options: Options, phase: str) -> None:
        """Raise if these runners cannot be recorded as asked."""
        if self._mailbox.indexes():
            shipping.require_picklable(options.state, "The state= function")
        for reason in self.call(objection, options, phase):
            if isinstance(reason, Failure):
                raise UnsupportedError(
                    "A runner could not load your function. Define it in the notebook, or in a "
                    f"module that the runners can import. {reason}"
                )
            if reason:
                raise UnsupportedError(reason)

    def configure(self, options: Options, phase: str, iteration: int, *, prompt: bool) -> None:
        """Fetch what has been recorded, and label what is sampled from now on.

        With `prompt`, the local runner delivers at the end of each sample.
        """
        self._settings = options, phase, iteration
        self.fetch()
        if local := self._local and runner_calls.tap_of(self._local):
            local.deliver, local.prompt = self._accept, prompt

    def relabel(self, iteration: int) -> None:
        options, phase, earlier = self._settings
        if iteration != earlier:
            self._settings = options, phase, iteration
            self._mailbox.relabel(MARKER, iteration)
            if local := self._local and runner_calls.tap_of(self._local):
                local.relabel(iteration)

    def fetch(self, *, only_idle: bool = False) -> None:
        """Ask each runner for its steps, without waiting. A restarted runner gets its tap back."""
        if self._local is not None:
            self._accept(runner_calls.exchange(self._local, self._settings_for(0)))
        for index in self._mailbox.indexes():
            if self._mailbox.unanswered(index) < (1 if only_idle else _MAX_UNANSWERED):
                self._mailbox.ask(index, runner_calls.exchange, self._settings_for(index))

    def collect(self, patience: float) -> None:
        self._store_packets()
        for index, answer in self._mailbox.answers(patience):
            self._receive(index, answer)

    def close(self, patience: float) -> None:
        for index in self._mailbox.indexes(healthy=False):
            self._mailbox.ask(index, runner_calls.remove_tap)
        if self._local is not None:
            self._accept(runner_calls.remove_tap(self._local))
        self.collect(patience)

    def _settings_for(self, index: int) -> Settings:
        return Settings(f"{self._role} runner {index}", *self._settings)

    def _receive(self, index: int, answer: Any) -> None:
        if answer is LOST:
            self._lost(index)
            return
        if isinstance(answer, Failure):
            message = f"rlinspect could not reach into a runner, which is not recorded. {answer}"
            self._store.problems.error("exchange", message)
            return
        if answer.new_tap:
            self._lost(index)
            self._tapped.add(index)
        self._accept(answer)

    def _lost(self, index: int) -> None:
        if index in self._tapped:
            self._tapped.remove(index)
            source, iteration = self._settings_for(index).source, self._settings[2]
            self._store.abandon(source)
            self._store.problems.notice(
                f"gap:{source}:{iteration}",
                f"The recording has a gap near iteration {iteration}: {source} died, and the steps "
                "it had not yet sent are lost. Recording resumes when RLlib restarts it.",
            )

    def _accept(self, delivery: Delivery) -> None:
        self._store.count_dropped(delivery.dropped_steps)
        self._unstored.extend(delivery.packets)
        # The store may evict one packet to make room for the next.
        delivery.packets.clear()
        tell(self._store, delivery.messages)
        self._store_packets()
        if delivery.messages:
            self._store.changed()

    def _store_packets(self) -> None:
        store = self._store
        while self._unstored:
            packet, before = self._unstored.popleft(), store.recorded_steps
            try:
                store.add(packet)
            except Exception as error:  # noqa: BLE001 - this runs inside the user's train step
                store.count_dropped(packet.steps - (store.recorded_steps - before))
                message = f"rlinspect failed to store some steps. {Failure.of(error)}"
                store.problems.error("store", message)
