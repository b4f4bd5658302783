"""Actors that take seeds off a long rollout. The driver plays too, and so never waits for one."""

from __future__ import annotations

import warnings
from collections import deque
from dataclasses import replace
from typing import Any

import ray

from ..errors import RLInspectWarning
from ..model.outbox import Events
from ..play.rollouts import Rollouts
from ..tracebacks import Failure
from . import shipping
from .policies import on_actor

# A call is about this long, and an actor has a second one waiting.
_CALL_SECONDS, _CALLS_EACH = 1.0, 2


class RolloutActors:
    def __init__(self, rollouts: Rollouts, wanted: int, seconds_each: float) -> None:
        self._seeds_a_call = max(int(_CALL_SECONDS / seconds_each), 1)
        self._idle: deque[Any] = deque()
        # By its reference, each call's actor and seeds.
        self._calls: dict[Any, tuple[Any, list[int]]] = {}
        count = min(int(ray.available_resources().get("CPU", 0)), wanted)
        actor_class = ray.remote(num_cpus=1)(type("RolloutActor", (), {}))
        self._actors = [actor_class.remote() for _ in range(count)]
        for actor in self._actors:
            self._submit(actor, [], on_actor.prepare, replace(rollouts))

    @property
    def taken(self) -> list[int]:
        """The seeds that actors are playing."""
        return [seed for _, seeds in self._calls.values() for seed in seeds]

    def exchange(self, waiting: deque[int]) -> dict[int, Events]:
        """Give out seeds from the end of `waiting`, and take the episodes that are ready."""
        played: dict[int, Events] = {}
        calls = list(self._calls)
        for reference in ray.wait(calls, num_returns=len(calls), timeout=0)[0] if calls else ():
            actor, seeds = self._calls.pop(reference)
            try:
                answer = shipping.receive(reference)
            except ray.exceptions.RayError as error:
                answer = Failure.of(error)
            if isinstance(answer, Failure):
                waiting.extend(seeds)
                self._give_up(answer)
            else:
                played.update(zip(seeds, answer))
                self._idle.extend([actor] * (1 if seeds else _CALLS_EACH))
        while self._idle and len(waiting) > 1:
            count = min(self._seeds_a_call, -(-len(waiting) // (len(self._idle) + 1)))
            seeds = [waiting.pop() for _ in range(count)]
            self._submit(self._idle.popleft(), seeds, on_actor.play, seeds)
        return played

    def close(self) -> None:
        for actor in self._actors:
            ray.kill(actor)

    def _submit(self, actor: Any, seeds: list[int], function: Any, argument: Any) -> None:
        try:
            self._calls[shipping.submit(actor, function, argument, to="rollout")] = actor, seeds
        except Exception as error:  # noqa: BLE001 - pickling runs the user's code
            self._give_up(Failure.of(error))

    def _give_up(self, failure: Failure) -> None:
        warnings.warn(
            f"A Ray worker could not play, so this process plays its seeds. {failure.summary}",
            RLInspectWarning,
            stacklevel=1,
        )
