"""Gathers Tune trials into one store. Tune calls it while a trial's actor is between two iterations."""

from __future__ import annotations

import dataclasses
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import ray
from ray.tune import Callback

from ..store.batches import StoredBatch
from ..store.packet import Packet
from ..store.store import Store
from . import in_trial, shipping
from .agent_lookup import with_agents
from .facts import note_settings
from .mailbox import tell
from .remote.probe import Options
from .remote.wire import Failure, Parts

__all__ = ["Options", "TrialGatherer"]

_PATIENCE = 60.0
# A trial that is stopped in the middle of an iteration must not hold up the sweep for long.
_PATIENCE_AT_STOP = 10.0


@dataclasses.dataclass
class _Run:
    """A trial on one actor. Pausing, exploiting or recovering a trial starts another run."""

    trial: Any
    actor: Any
    # The questions whose answers have not been read, oldest first.
    asked: list[Any] = dataclasses.field(default_factory=list)
    sources: set[str] = dataclasses.field(default_factory=set)


class TrialGatherer(Callback):
    def __init__(self, store: Store, options: Options) -> None:
        shipping.require_picklable(options.state, "The state= function")
        self._store, self._options = store, options
        # Tune takes a trial's actor away before it tells callbacks, as when PBT exploits the trial.
        # The actor lives until Tune's next step, so a handle of our own still reaches it.
        self._runs: dict[str, _Run] = {}

    def on_iteration(self, iteration: int) -> None:
        """Called when a trial has reported, with its iteration."""

    def on_trial_start(self, trial: Any, **_: Any) -> None:
        # A reused actor must be done with its last trial first.
        self._end([r for r in self._runs.values() if r.trial is trial or _has_stopped(r)])
        run = self._runs[trial.trial_id] = _Run(trial, trial.temporary_state.ray_actor)
        # The actor may still be building its algorithm, so this is not waited for.
        self._guarded(run, lambda: self._ask(run, in_trial.exchange, self._options))

    def on_trial_result(self, trial: Any, **_: Any) -> None:
        if run := self._runs.get(trial.trial_id):
            self._guarded(run, lambda: self._ask(run, in_trial.exchange, self._options))
            self._guarded(run, lambda: self._receive(run, _PATIENCE))

    def on_step_end(self, **_: Any) -> None:
        self._end([run for run in self._runs.values() if _has_stopped(run)])

    def on_experiment_end(self, **_: Any) -> None:
        self._end(list(self._runs.values()))

    def _end(self, runs: list[_Run]) -> None:
        for run in runs:
            self._guarded(run, partial(self._ask, run, in_trial.disconnect))
        deadline = time.monotonic() + _PATIENCE_AT_STOP
        for run in runs:
            del self._runs[run.trial.trial_id]
            self._guarded(run, partial(self._receive, run, max(deadline - time.monotonic(), 0.1)))
            for source in run.sources:
                self._store.abandon(source)
            self._store.changed()

    def _guarded(self, run: _Run, action: Callable[[], None]) -> None:
        try:
            action()
        except ray.exceptions.RayError:
            self._store.problems.notice(
                f"gap:{run.trial.trial_id}",
                f"The recording may have a gap: trial {run.trial.trial_id} died or did not answer "
                "in time. What it sampled after its last result is not recorded.",
            )
        except Exception as error:  # noqa: BLE001 - an exception here would end the whole sweep
            self._store.problems.error(
                "tune", f"rlinspect failed to record a trial. {Failure.of(error)}"
            )

    def _ask(self, run: _Run, function: Callable[..., Any], *arguments: Any) -> None:
        run.asked.append(shipping.submit(run.actor, function, *arguments, with_connection=True))

    def _receive(self, run: _Run, patience: float) -> None:
        """An answer that is late stays, and is read with the next one."""
        while run.asked:
            post = shipping.receive(run.asked[0], patience)
            del run.asked[0]
            if isinstance(post, Parts):
                run.asked[:0] = post
            elif isinstance(post, Failure):
                self._store.problems.error("trial", f"A trial is not recorded. {post}")
            elif post is None:
                text = "A trial is not recorded, because its trainable is no RLlib Algorithm."
                self._store.problems.notice(
                    "trainable", f"{text} Give the Tuner the algorithm's class."
                )
            else:
                self._accept(run, post)

    def _accept(self, run: _Run, post: in_trial.Post) -> None:
        store, trial = self._store, run.trial.trial_id
        store.count_dropped(post.dropped_steps)
        self._note_facts(trial, post.facts)
        for item in post.items:
            if isinstance(item, Packet):
                run.sources.add(source := f"{trial} {item.source}")
                store.add(dataclasses.replace(item, source=source, trial=trial))
            elif isinstance(item, StoredBatch):
                (batch,) = with_agents(store, [item], trial)
                store.add_batch(_named(trial, batch), trial)
            else:
                store.abandon(f"{trial} {item}")
        tell(store, list(post.messages.values()))
        self.on_iteration(post.iteration)
        store.changed()

    def _note_facts(self, trial: str, facts: dict[str, Any]) -> None:
        store, settings = self._store, facts.pop("settings", {})
        note_settings(store, {f"{trial}/{m}": history[-1][1] for m, history in settings.items()})
        with store.lock:
            for name in facts.keys() & {"spaces", "eval_spaces"}:
                own = store.facts.setdefault("trials", {}).setdefault(trial, {})
                own[name] = _unchanged(own.get(name, facts[name]), facts[name])
            for name, fact in facts.items():
                store.facts.setdefault(name, fact)


def _has_stopped(run: _Run) -> bool:
    return run.trial.temporary_state.ray_actor is not run.actor


def _unchanged(earlier: dict[str, Any], now: dict[str, Any]) -> dict[str, Any]:
    """The agents' spaces that have held all along. PBT may change a trial's env_config."""
    return {agent: spaces for agent, spaces in earlier.items() if now.get(agent) == spaces}


def _named(trial: str, batch: StoredBatch) -> StoredBatch:
    """Trials have settings and statistics of their own, so their modules get names of their own."""
    modules = (dataclasses.replace(m, module_id=f"{trial}/{m.module_id}") for m in batch.modules)
    return dataclasses.replace(batch, modules=tuple(modules))
