"""Questions to a group's remote actors, and their answers as they come.

The calls queue behind the actors' own work. That needs no actor or thread of ours, and a slow
driver can never make an actor wait.
"""

from __future__ import annotations

import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from typing import Any

import ray

from ..capture.patches import Patches
from ..errors import UnsupportedError
from ..interrupts import interruptible
from ..model.report import Report
from . import shipping
from .remote.internals import actor_id
from .remote.wire import Parts

# The answer of an actor that died before it gave one.
LOST = object()


class Mailbox:
    def __init__(self, manager: Any) -> None:
        self._manager = manager
        self._pending: dict[int, deque[tuple[Any, float]]] = defaultdict(deque)
        # Whether RLlib has called the actors since the last fetch.
        self.called = False
        self._ray_job: tuple[str, str] | None = None

    @property
    def has_ended(self) -> bool:
        """Whether the actors went with a `ray.shutdown()`. A call to one would start a new Ray."""
        return self._ray_job is not None and self._ray_job != _ray_job()

    def tell_if_ended_early(self, report: Report) -> None:
        if self.has_ended and (self.called or any(self._pending.values())):
            report.notice(
                "shutdown",
                "Ray was shut down, so any steps and batches that its actors had not yet sent are "
                "lost. To keep them, call ins.detach() before ray.shutdown().",
            )

    def begin_fetch(self) -> None:
        if not self.has_ended:
            self.called = False

    def watch_calls(self, patches: Patches, on_call: Callable[[], None]) -> None:
        def around(call: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
            try:
                return call(*args, **kwargs)
            finally:
                # Only now would a question queue behind the call.
                self.called = True
                on_call()

        if self._manager is not None:
            for name in ("foreach_actor", "foreach_actor_async"):
                patches.wrap(self._manager, name, around)

    def indexes(self, *, healthy: bool = True) -> list[int]:
        if self._manager is None or self.has_ended:
            return []
        return list(self._manager.healthy_actor_ids() if healthy else self._manager.actors())

    def unanswered(self, index: int) -> int:
        return len(self._pending[index])

    def address(self, index: int) -> str:
        """The actor's id, which a restart does not change."""
        return actor_id(self._handle(index))

    def ask(self, index: int, function: Callable[..., Any], *arguments: Any) -> None:
        self._pending[index].append((self._submit(index, function, *arguments), time.monotonic()))

    def relabel(self, marker: str, iteration: int) -> None:
        """Tell each actor's tap the iteration, by a call that carries no code and is not answered."""
        for index in self.indexes():
            shipping.notify(self._handle(index), marker, "relabel", iteration)

    def answers(self, patience: float) -> Iterator[tuple[int, Any]]:
        """Each actor's answers in order. A live one has `patience` seconds from the asking."""
        if self.has_ended:
            return
        for index, questions in list(self._pending.items()):
            while questions:
                ref, asked = questions[0]
                left = asked + patience - time.monotonic() if index in self.indexes() else 0
                with interruptible():
                    if not ray.wait([ref], timeout=max(left, 0))[0]:
                        break
                answer = _receive(questions.popleft()[0])
                if isinstance(answer, Parts):
                    questions.extendleft((part, asked) for part in reversed(answer))
                else:
                    yield index, answer

    def call(self, indexes: list[int], function: Callable[..., Any], *arguments: Any) -> list[Any]:
        """Wait for each actor's result or `Failure`. An actor that has died is left out."""
        if self.has_ended:
            raise UnsupportedError(
                "Ray was shut down, and the algorithm's actors with it. Build the algorithm again."
            )
        refs = [self._submit(index, function, *arguments) for index in indexes]
        with interruptible():
            return [answer for answer in map(_receive, refs) if answer is not LOST]

    def _submit(self, index: int, function: Callable[..., Any], *arguments: Any) -> Any:
        self._ray_job = self._ray_job or _ray_job()
        return shipping.submit(self._handle(index), function, *arguments)

    def _handle(self, index: int) -> Any:
        assert self._manager is not None
        return self._manager.actors()[index]


def _ray_job() -> tuple[str, str] | None:
    """A new cluster has other nodes, and a new connection to the same one is another job."""
    if not ray.is_initialized():
        return None
    context = ray.get_runtime_context()
    return context.get_node_id(), context.get_job_id()


def _receive(ref: Any) -> Any:
    try:
        return shipping.receive(ref)
    except ray.exceptions.RayError:
        return LOST
