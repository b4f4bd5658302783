"""Runs inside a Tune trial: a tap that records into an outbox, which the driver empties."""

from __future__ import annotations

from typing import Any

from ..capture.options import Options
from ..model.events import Fault
from ..model.outbox import Events, Outbox
from .algorithm_tap import AlgorithmTap
from .recognise import is_algorithm

_MARKER = "_rlinspect_trial"
_NO_ALGORITHM = (
    "A trial is not recorded, because its trainable is no RLlib Algorithm. Give the Tuner the "
    "algorithm's class, or give TuneCallback a path."
)


def exchange(algo: Any, options: Options) -> Events:
    """What the trial has recorded, putting a tap in if need be."""
    if not is_algorithm(algo):
        return Events([Fault("notice", "trainable", _NO_ALGORITHM)])
    if not hasattr(algo, _MARKER):
        outbox = Outbox(options.memory)
        setattr(algo, _MARKER, (AlgorithmTap(algo, outbox, options), outbox))
    tap, outbox = getattr(algo, _MARKER)
    tap.catch_up()
    return outbox.drain()


def disconnect(algo: Any) -> Events:
    """The last that the trial has recorded. Its actor may go on to run another trial."""
    if not hasattr(algo, _MARKER):
        return Events()
    tap, outbox = vars(algo).pop(_MARKER)
    tap.close()
    return outbox.drain()
