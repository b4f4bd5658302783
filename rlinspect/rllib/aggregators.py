"""The driver's side of the taps on aggregator actors, which make APPO's and IMPALA's batches."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from ..store.store import Store
from .mailbox import LOST, Mailbox, tell
from .remote import aggregating
from .remote.patches import Patches
from .remote.wire import Failure


class Aggregators:
    def __init__(self, algo: Any, store: Store) -> None:
        manager = getattr(algo, "_aggregator_actor_manager", None)
        self._store, self._mailbox, self._patches = store, Mailbox(manager), Patches()
        if manager is not None:
            self._patches.wrap(manager, "foreach_actor_async", _through_taps)

    def fetch(self) -> None:
        for index in self._mailbox.indexes():
            if not self._mailbox.unanswered(index):
                self._mailbox.ask(index, aggregating.exchange)

    def collect(self, patience: float) -> None:
        for _, answer in self._mailbox.answers(patience):
            if isinstance(answer, Failure):
                message = f"rlinspect could not reach into an aggregator actor. {answer}"
                self._store.problems.error("aggregator", message)
            elif answer is not LOST:
                tell(self._store, answer)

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
