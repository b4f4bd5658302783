"""Gathers Tune trials into one store. Tune calls it while a trial's actor is between two iterations."""

from __future__ import annotations

import dataclasses
from typing import Any

import ray
from ray.tune import Callback

from ..store.batches import StoredBatch
from ..store.packet import Packet
from ..store.store import Store
from . import in_trial, shipping
from .agent_lookup import with_agents
from .mailbox import tell
from .remote.probe import Options
from .remote.wire import Failure

__all__ = ["Options", "TrialGatherer"]

_PATIENCE = 60.0


class TrialGatherer(Callback):
    def __init__(self, store: Store, options: Options) -> None:
        shipping.require_picklable(options.state, "The state= function")
        self._store, self._options = store, options
        self._starting: dict[str, Any] = {}
        self._sources: dict[str, set[str]] = {}

    def on_iteration(self, iteration: int) -> None:
        """Called when a trial has reported, with its iteration."""

    def on_trial_start(self, trial: Any, **_: Any) -> None:
        # The actor may still be building its algorithm, so this is not waited for.
        self._guarded(trial, lambda: self._starting.update({trial.trial_id: self._ask(trial)}))

    def on_trial_result(self, trial: Any, **_: Any) -> None:
        self._guarded(trial, lambda: self._fetch(trial))

    def on_trial_error(self, trial: Any, **_: Any) -> None:
        self._guarded(trial, lambda: self._fetch(trial))
        self._abandon(trial)

    on_trial_recover = on_trial_error

    def on_trial_complete(self, trial: Any, **_: Any) -> None:
        self._abandon(trial)

    def _guarded(self, trial: Any, action: Any) -> None:
        try:
            action()
        except ray.exceptions.RayError:
            self._store.problems.notice(
                f"gap:{trial.trial_id}",
                f"The recording has a gap: trial {trial.trial_id} died, and its last steps are "
                "lost.",
            )
        except Exception as error:  # noqa: BLE001 - an exception here would end the whole sweep
            self._store.problems.error(
                "tune", f"rlinspect failed to record a trial. {Failure.of(error)}"
            )

    def _ask(self, trial: Any) -> Any:
        actor = trial.temporary_state.ray_actor
        return actor and shipping.submit(
            actor, in_trial.exchange, self._options, with_connection=True
        )

    def _fetch(self, trial: Any) -> None:
        for ref in (self._starting.pop(trial.trial_id, None), self._ask(trial)):
            post = shipping.receive(ref, _PATIENCE) if ref else in_trial.Post()
            if isinstance(post, Failure):
                self._store.problems.error("trial", f"A trial is not recorded. {post}")
            elif post is None:
                text = "A trial is not recorded, because its trainable is no RLlib Algorithm."
                self._store.problems.notice(
                    "trainable", f"{text} Give the Tuner the algorithm's class."
                )
            else:
                self._accept(trial.trial_id, post)

    def _accept(self, trial: str, post: in_trial.Post) -> None:
        store = self._store
        store.count_dropped(post.dropped_steps)
        for name, fact in post.facts.items():
            store.facts.setdefault(name, fact)
        for item in post.items:
            if isinstance(item, Packet):
                self._sources.setdefault(trial, set()).add(source := f"{trial} {item.source}")
                store.add(dataclasses.replace(item, source=source, trial=trial))
            elif isinstance(item, StoredBatch):
                (batch,) = with_agents(store, [item], trial)
                store.add_batch(self._named(trial, batch, post.facts), trial)
            else:
                store.abandon(f"{trial} {item}")
        tell(store, list(post.messages.values()))
        self.on_iteration(post.iteration)
        store.changed()

    def _named(self, trial: str, batch: StoredBatch, facts: dict[str, Any]) -> StoredBatch:
        """Trials have settings and statistics of their own, so their modules get names of their own."""
        modules = []
        for module in batch.modules:
            name = f"{trial}/{module.module_id}"
            own = {key: value for key, value in facts.items() if isinstance(value, float)}
            by_module = self._store.facts.setdefault("by_module", {})
            by_module[name] = facts.get("by_module", {}).get(str(module.module_id), own)
            modules.append(dataclasses.replace(module, module_id=name))
        return StoredBatch(batch.iteration, tuple(modules))

    def _abandon(self, trial: Any) -> None:
        for source in self._sources.pop(trial.trial_id, ()):
            self._store.abandon(source)
        self._store.changed()
