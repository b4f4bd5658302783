"""The driver's side of the taps on the learners."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..errors import UnsupportedError
from ..model.events import Sink
from ..model.outbox import Events
from ..model.report import Report
from ..tracebacks import Failure
from .mailbox import LOST, Mailbox
from .new_stack.aggregators import Aggregators
from .remote import learner_calls
from .remote.batch_tap import MARKER
from .remote.internals import actor_manager, local_learner


class Learners:
    def __init__(self, algo: Any, sink: Sink, report: Report) -> None:
        self._sink, self._report = sink, report
        self.mailbox = Mailbox(actor_manager(algo.learner_group))
        self.aggregators = Aggregators(algo, sink, report)
        self._iteration = -1
        # These wait for `collect`, by when the runners' steps that they are traced to have come.
        self._fetched = Events()
        # On the old API stack, the local worker's policies learn.
        self._local = algo.env_runner if algo.learner_group is None else local_learner(algo)

    @property
    def has_news(self) -> bool:
        """Whether a learner may have updated since the last fetch."""
        local = getattr(self._local, MARKER, None)
        return self.mailbox.called or (local is not None and local.has_batches)

    def fetch(self, iteration: int, memory: int) -> None:
        """Ask for the recent batches without waiting, and label later ones with `iteration`."""
        self._iteration = iteration
        self.mailbox.begin_fetch()
        self.aggregators.fetch()
        arguments = iteration, memory // 4 // max(len(self.mailbox.indexes()), 1)
        if self._local is not None:
            self._fetched += learner_calls.exchange(self._local, *arguments)
        for index in self.mailbox.indexes():
            self.mailbox.ask(index, learner_calls.exchange, *arguments)

    def relabel(self, iteration: int) -> None:
        if iteration != self._iteration:
            self._iteration = iteration
            self.mailbox.relabel(MARKER, iteration)
            if local := getattr(self._local, MARKER, None):
                local.relabel(iteration)

    def collect(self, patience: float) -> None:
        self.mailbox.tell_if_ended_early(self._report)
        for _, answer in self.mailbox.answers(patience):
            if isinstance(answer, Failure):
                self._report.error(
                    "learner", "rlinspect could not get a learner's batches.", answer
                )
            elif answer is not LOST:
                self._fetched += answer
        self.aggregators.collect(0)
        self._fetched.move_to(self._sink)

    def close(self, patience: float) -> None:
        if self._local is not None:
            self._fetched += learner_calls.remove_tap(self._local)
        for index in self.mailbox.indexes(healthy=False):
            self.mailbox.ask(index, learner_calls.remove_tap)
        self.aggregators.close(patience)
        self.collect(patience)

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """The result or `Failure` of `function(learner, *arguments)` on one of the learners."""
        return self._call(self.mailbox.indexes()[:1], function, *arguments)[0]

    def call_each(self, function: Callable[[Any], Any]) -> list[Any]:
        return self._call(self.mailbox.indexes(), function)

    def _call(self, indexes: list[int], function: Callable[..., Any], *arguments: Any) -> list[Any]:
        if self._local is not None:
            try:
                return [function(self._local, *arguments)]
            except Exception as error:  # noqa: BLE001 - the user's module
                return [Failure.of(error)]
        if results := self.mailbox.call(indexes, function, *arguments):
            return results
        raise UnsupportedError("No learner is alive. Restore the algorithm from a checkpoint.")
