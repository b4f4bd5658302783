"""The driver's side of the taps on one EnvRunnerGroup.

Remote runners are pulled from, by calls that queue behind their samples. That needs no actor or
thread of our own, and a slow driver can never make a runner wait.
"""

from __future__ import annotations

import time
from collections import defaultdict, deque
from collections.abc import Callable
from typing import Any

import ray

from ..errors import UnsupportedError
from ..store.store import Store
from . import shipping
from .remote import tap
from .remote.probe import Options, objection
from .remote.wire import Failure


def tell(store: Store, messages: list[Any]) -> None:
    """Pass a worker's errors and notices on to the user."""
    for kind, key, text in messages:
        (store.problems.error if kind == "error" else store.problems.notice)(key, text)


class Runners:
    def __init__(self, group: Any, role: str, store: Store) -> None:
        self._group, self._role, self._store = group, role, store
        self._pending: dict[int, deque[tuple[Any, float]]] = defaultdict(deque)
        self._tapped: set[int] = set()
        self._settings: tuple[Options, str, int]

    @property
    def _local(self) -> Any:
        return self._group.local_env_runner

    @property
    def _handles(self) -> dict[int, Any]:
        manager = self._group._worker_manager
        return {index: manager.actors()[index] for index in manager.healthy_actor_ids()}

    def call(self, function: Callable[..., Any], *arguments: Any) -> list[Any]:
        """Run one of remote/'s functions on each live runner. Remote errors come as `Failure`."""
        refs = [shipping.submit(handle, function, *arguments) for handle in self._handles.values()]
        results = [] if self._local is None else [function(self._local, *arguments)]
        for ref in refs:
            try:
                results.append(shipping.receive(ref))
            except ray.exceptions.RayActorError:
                continue
        return results

    def check(self, options: Options, phase: str) -> None:
        """Raise if these runners cannot be recorded as asked."""
        if self._handles:
            shipping.require_picklable(options.state, "The state= function")
        for missing in self.call(tap.missing_attributes):
            if missing:
                raise UnsupportedError(
                    f"This algorithm's EnvRunner cannot be recorded: it lacks {missing}. rlinspect "
                    "needs RLlib's SingleAgentEnvRunner or MultiAgentEnvRunner, or a subclass."
                )
        for reason in self.call(objection, options, phase):
            if isinstance(reason, Failure):
                raise UnsupportedError(
                    "A runner could not load the state= function. Define it in the notebook, or in "
                    f"a module that the runners can import. {reason}"
                )
            if reason:
                raise UnsupportedError(reason)

    def configure(self, options: Options, phase: str, iteration: int, *, prompt: bool) -> None:
        """Fetch what has been recorded, and label what is sampled from now on.

        With `prompt`, the local runner delivers at the end of each sample.
        """
        self._settings = options, phase, iteration
        self.fetch()
        if local := self._local and tap.tap_of(self._local):
            local.deliver, local.prompt = self._accept, prompt

    def fetch(self, *, only_idle: bool = False) -> None:
        """Ask each runner for its steps, without waiting. A restarted runner gets its tap back."""
        if self._local is not None:
            self._accept(tap.exchange(self._local, self._settings_for(0)))
        for index, handle in self._handles.items():
            if not (only_idle and self._pending[index]):
                self._ask(index, handle, tap.exchange, self._settings_for(index))

    def collect(self, patience: float) -> None:
        """Store the answers, waiting for a live runner until `patience` seconds after asking it."""
        for index, questions in self._pending.items():
            while questions:
                ref, asked = questions[0]
                left = asked + patience - time.monotonic() if index in self._handles else 0
                if not ray.wait([ref], timeout=max(left, 0))[0]:
                    break
                self._receive(index, questions.popleft()[0])

    def close(self, patience: float) -> None:
        if self._local is not None:
            self._accept(tap.remove_tap(self._local))
        for index, handle in self._group._worker_manager.actors().items():
            self._ask(index, handle, tap.remove_tap)
        self.collect(patience)
        self._pending.clear()

    def _ask(self, index: int, handle: Any, *call: Any) -> None:
        self._pending[index].append((shipping.submit(handle, *call), time.monotonic()))

    def _settings_for(self, index: int) -> tap.Settings:
        return tap.Settings(f"{self._role} runner {index}", *self._settings)

    def _receive(self, index: int, ref: Any) -> None:
        try:
            answer = shipping.receive(ref)
        except ray.exceptions.RayError:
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

    def _accept(self, delivery: tap.Delivery) -> None:
        store = self._store
        store.count_dropped(delivery.dropped_steps)
        for packet in delivery.packets:
            before = store.recorded_steps
            try:
                store.add(packet)
            except Exception as error:  # noqa: BLE001 - this runs inside the user's train step
                store.count_dropped(packet.steps - (store.recorded_steps - before))
                message = f"rlinspect failed to store some steps. {Failure.of(error)}"
                store.problems.error("store", message)
        tell(store, delivery.messages)
        if delivery.messages:
            store.changed()
