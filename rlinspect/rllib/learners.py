"""The driver's side of the taps on the learners."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..errors import UnsupportedError
from ..store.batches import StoredBatch
from ..store.store import Store
from .agent_lookup import with_agents
from .aggregators import Aggregators
from .mailbox import LOST, Mailbox, tell
from .remote import learner_calls
from .remote.batch_tap import MARKER, Batches
from .remote.wire import Failure


class Learners:
    def __init__(self, algo: Any, store: Store) -> None:
        self._store = store
        self._group = getattr(algo, "learner_group", None)
        self._mailbox = Mailbox(getattr(self._group, "_worker_manager", None))
        self._aggregators = Aggregators(algo, store)
        self._iteration = -1
        # These wait for `collect`, by when the runners' steps that they are traced to have come.
        self._fetched: list[StoredBatch] = []
        # On the old API stack, the local worker's policies learn.
        self._local = algo.env_runner if self._group is None else self._group._learner

    def fetch(self, iteration: int) -> None:
        """Ask for the recent batches without waiting, and label later ones with `iteration`."""
        self._iteration = iteration
        self._aggregators.fetch()
        arguments = iteration, self._store.budget // 4 // max(len(self._mailbox.indexes()), 1)
        if self._local is not None:
            self._accept(learner_calls.exchange(self._local, *arguments))
        for index in self._mailbox.indexes():
            self._mailbox.ask(index, learner_calls.exchange, *arguments)

    def relabel(self, iteration: int) -> None:
        if iteration != self._iteration:
            self._iteration = iteration
            self._mailbox.relabel(MARKER, iteration)
            if local := getattr(self._local, MARKER, None):
                local.relabel(iteration)

    def collect(self, patience: float) -> None:
        for _, answer in self._mailbox.answers(patience):
            if isinstance(answer, Failure):
                message = f"rlinspect could not get a learner's batches. {answer}"
                self._store.problems.error("learner", message)
            elif answer is not LOST:
                self._accept(answer)
        self._aggregators.collect(0)
        batches, self._fetched = self._fetched, []
        # Inside a Tune trial there is no store to look in, and the driver does it.
        for batch in (
            with_agents(self._store, batches) if isinstance(self._store, Store) else batches
        ):
            self._store.add_batch(batch)

    def close(self, patience: float) -> None:
        if self._local is not None:
            self._accept(learner_calls.remove_tap(self._local))
        for index in self._mailbox.indexes(healthy=False):
            self._mailbox.ask(index, learner_calls.remove_tap)
        self._aggregators.close(patience)
        self.collect(patience)

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """The result or `Failure` of `function(learner, *arguments)` on one of the learners."""
        return self._call(self._mailbox.indexes()[:1], function, *arguments)[0]

    def call_each(self, function: Callable[[Any], Any]) -> list[Any]:
        return self._call(self._mailbox.indexes(), function)

    def _call(self, indexes: list[int], function: Callable[..., Any], *arguments: Any) -> list[Any]:
        if self._local is not None:
            try:
                return [function(self._local, *arguments)]
            except Exception as error:  # noqa: BLE001 - the user's module
                return [Failure.of(error)]
        if results := self._mailbox.call(indexes, function, *arguments):
            return results
        raise UnsupportedError("No learner is alive. Restore the algorithm from a checkpoint.")

    def _accept(self, delivery: Batches) -> None:
        self._fetched += delivery.batches
        tell(self._store, delivery.messages)
