"""Gathers Tune trials into one sink. Tune calls it while a trial's actor is between two iterations."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import ray
from ray.tune import Callback
from ray.tune.utils import flatten_dict

from ..capture.options import Options
from ..model.batch import module_of_trial
from ..model.events import (
    Abandoned,
    Event,
    IterationEnded,
    Metrics,
    ModuleSettings,
    RunSettings,
    Sink,
    TrainBatches,
)
from ..model.packet import Packet
from ..model.report import Report
from ..tracebacks import Failure
from . import in_trial, shipping, trial_writing
from .remote.wire import Parts
from .run_settings import as_json
from .trial_writing import Orders

_PATIENCE = 60.0
# A trial that is stopped in the middle of an iteration must not hold up the sweep for long.
_PATIENCE_AT_STOP = 10.0


@dataclass
class _Run:
    """A trial on one actor. Pausing, exploiting or recovering a trial starts another run."""

    trial: Any
    actor: Any
    sink: _TrialSink
    # The questions whose answers have not been read, oldest first.
    asked: list[Any] = field(default_factory=list)


class TrialGatherer(Callback):
    def __init__(self, sink: Sink, options: Options, address: str = "", disk: int = 0) -> None:
        """With an `address`, trials write their own folders there, and send only their faults."""
        shipping.require_picklable(options.state, "The state= function")
        self._sink, self._report, self._options = sink, Report(sink), options
        self._address, self._disk = address, disk
        # Tune takes a trial's actor away before it tells callbacks, as when PBT exploits the trial.
        # The actor lives until Tune's next step, so a handle of our own still reaches it.
        self._runs: dict[str, _Run] = {}

    def on_trial_start(self, trial: Any, **_: Any) -> None:
        # A reused actor must be done with its last trial first.
        self._end([r for r in self._runs.values() if r.trial is trial or _has_stopped(r)])
        sink = _TrialSink(self._sink, trial.trial_id)
        run = self._runs[trial.trial_id] = _Run(trial, trial.temporary_state.ray_actor, sink)
        if not self._address:
            self._guarded(run, lambda: sink.take(RunSettings(_labels(trial))))
        # The actor may still be building its algorithm, so this is not waited for.
        self._guarded(run, lambda: self._exchange(run))

    def on_trial_result(self, trial: Any, **_: Any) -> None:
        if run := self._runs.get(trial.trial_id):
            self._guarded(run, lambda: self._exchange(run))
            self._guarded(run, lambda: self._receive(run, _PATIENCE))

    def on_step_end(self, **_: Any) -> None:
        self._end([run for run in self._runs.values() if _has_stopped(run)])

    def on_experiment_end(self, **_: Any) -> None:
        self._end(list(self._runs.values()))

    def _exchange(self, run: _Run) -> None:
        if not self._address:
            self._ask(run, in_trial.exchange, self._options)
            return
        trial = run.trial
        orders = Orders(self._options, self._address, self._disk, trial.trial_id, _labels(trial))
        self._ask(run, trial_writing.exchange, orders)

    def _disconnect(self, run: _Run) -> None:
        if not self._address:
            self._ask(run, in_trial.disconnect)
            return
        failed = run.trial.status == "ERROR"
        self._ask(run, trial_writing.disconnect, "Tune reports that the trial failed." * failed)

    def _end(self, runs: list[_Run]) -> None:
        for run in runs:
            self._guarded(run, partial(self._disconnect, run))
        deadline = time.monotonic() + _PATIENCE_AT_STOP
        for run in runs:
            del self._runs[run.trial.trial_id]
            self._guarded(run, partial(self._receive, run, max(deadline - time.monotonic(), 0.1)))
            run.sink.close()

    def _guarded(self, run: _Run, action: Callable[[], None]) -> None:
        try:
            action()
        except ray.exceptions.RayError:
            if self._address:
                # The trial's folder tells how it ended.
                return
            self._report.notice(
                f"gap:{run.trial.trial_id}",
                f"The recording may have a gap: trial {run.trial.trial_id} died or did not answer "
                "in time. What it sampled after its last result is not recorded.",
            )
        except Exception as error:  # noqa: BLE001 - an exception here would end the whole sweep
            self._report.error("tune", "rlinspect failed to record a trial.", error)

    def _ask(self, run: _Run, function: Callable[..., Any], *arguments: Any) -> None:
        run.asked.append(shipping.submit(run.actor, function, *arguments, to="trial"))

    def _receive(self, run: _Run, patience: float) -> None:
        """An answer that is late stays, and is read with the next one."""
        while run.asked:
            answer = shipping.receive(run.asked[0], patience)
            del run.asked[0]
            if isinstance(answer, Parts):
                run.asked[:0] = answer
            elif isinstance(answer, Failure):
                self._report.error("trial", "A trial is not recorded.", answer)
            else:
                answer.move_to(run.sink)


class _TrialSink:
    """Marks each event as one trial's, on its way to the sink that all trials share."""

    def __init__(self, sink: Sink, trial: str) -> None:
        self._sink, self._trial = sink, trial
        self._sources: set[str] = set()

    def take(self, event: Event) -> None:
        if isinstance(event, Packet):
            self._sources.add(event.source)
        self._sink.take(self._marked(event))

    def close(self) -> None:
        for source in self._sources:
            self.take(Abandoned(source))

    def _marked(self, event: Event) -> Event:
        trial = self._trial
        match event:
            case Packet():
                return replace(event, source=f"{trial} {event.source}", trial=trial)
            case Abandoned(source):
                return Abandoned(f"{trial} {source}")
            case TrainBatches(batches):
                return TrainBatches(tuple(batch.of_trial(trial) for batch in batches), trial)
            case ModuleSettings(by_module):
                return ModuleSettings(
                    {str(module_of_trial(m, trial)): own for m, own in by_module.items()}
                )
            case IterationEnded() | Metrics() | RunSettings():
                return replace(event, trial=trial)
        return event


def _labels(trial: Any) -> dict[str, Any]:
    # PBT changes the config, and leaves `evaluated_params` as they were.
    config = flatten_dict(trial.config)
    values = {name: config.get(name, first) for name, first in trial.evaluated_params.items()}
    return {"name": str(trial), "hyperparameters": as_json(values)}


def _has_stopped(run: _Run) -> bool:
    return run.trial.temporary_state.ray_actor is not run.actor
