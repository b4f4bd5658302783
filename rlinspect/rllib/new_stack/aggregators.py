"""The driver's side of the taps on aggregator actors, which make APPO's and IMPALA's batches."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from ...capture.patches import Patches
from ...errors import UnsupportedError
from ...model.events import Sink
from ...model.report import Report
from ...tracebacks import Failure
from ..mailbox import LOST, Mailbox
from ..remote import aggregating
from ..remote.internals import aggregator_manager
from ..shipping import user_error


class Aggregators:
    def __init__(self, algo: Any, sink: Sink, report: Report) -> None:
        manager = aggregator_manager(algo)
        self._sink, self._report = sink, report
        self._mailbox, self._patches = Mailbox(manager), Patches()
        if manager is not None:
            self._patches.wrap(manager, "foreach_actor_async", _through_taps)

    def fetch(self) -> None:
        for index in self._mailbox.indexes():
            if not self._mailbox.unanswered(index):
                self._mailbox.ask(index, aggregating.exchange)

    def collect(self, patience: float) -> None:
        for _, answer in self._mailbox.answers(patience):
            if isinstance(answer, Failure):
                consequence = "rlinspect could not reach into an aggregator actor."
                self._report.error("aggregator", consequence, answer)
            elif answer is not LOST:
                answer.move_to(self._sink)

    def make_batch(self, episodes: list[Any]) -> Any:
        """Wait for a live actor to pass the episodes through the learner connectors."""
        for index in self._mailbox.indexes():
            for answer in self._mailbox.call([index], aggregating.make_batch, episodes):
                if isinstance(answer, Failure):
                    raise user_error(answer, "A learner connector")
                return answer
        raise UnsupportedError(
            "No aggregator actor is alive. Restore the algorithm from a checkpoint."
        )

    def close(self, patience: float) -> None:
        self._patches.undo()
        for index in self._mailbox.indexes(healthy=False):
            self._mailbox.ask(index, aggregating.remove_tap)
        self.collect(patience)


def _through_taps(send: Callable[..., int], func: Any, *args: Any, **options: Any) -> int:
    if func != "get_batch":
        return send(func, *args, **options)
    marker = aggregating.MARKER

    # A closure, so that it is pickled by value: the actors need not have this package.
    def get_batch(actor: Any, episode_refs: list[Any]) -> Any:
        return getattr(actor, marker, actor).get_batch(episode_refs)

    calls = [partial(get_batch, **own) for own in options["kwargs"]]
    return send(calls, *args, **{**options, "kwargs": [{}] * len(calls)})
