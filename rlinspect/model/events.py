"""All that a source can tell, and the one way to tell it.

An event is plain data and never changes, so it can be held, sent to another process or written
down. A source sends its events in the order in which they happened.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, Protocol

from .batch import StoredBatch
from .packet import Packet
from .recording import Recording


@dataclass(frozen=True)
class Abandoned:
    """The source's running episodes have ended with no last step, as when a runner dies."""

    source: str


@dataclass(frozen=True)
class Dropped:
    """Env steps that were sampled, and that no packet will carry."""

    steps: int


@dataclass(frozen=True)
class TrainBatches:
    """They follow the packets with their steps."""

    batches: tuple[StoredBatch, ...]
    trial: str = ""

    @property
    def nbytes(self) -> int:
        return sum(batch.nbytes for batch in self.batches)


@dataclass(frozen=True)
class IterationEnded:
    iteration: int
    trial: str = ""


@dataclass(frozen=True)
class Metrics:
    """Some of an iteration's numbers: those in RLlib's result by their paths, or measurements."""

    iteration: int
    values: Mapping[str, float]
    trial: str = ""


@dataclass(frozen=True)
class RunSettings:
    """What the checks need to know of the run, as JSON values. The first value of each stands."""

    values: Mapping[str, Any]
    trial: str = ""


@dataclass(frozen=True)
class ModuleSettings:
    """By module, the numbers that the batches from here on are made with, such as gamma."""

    by_module: Mapping[str, Mapping[str, float]]


@dataclass(frozen=True)
class Fault:
    """An error says that something failed, and a notice that a limit changed what is kept."""

    kind: Literal["error", "notice"]
    # Where it arose. One key has one notice, and one error for each different cause.
    key: str
    text: str


Event = (
    Packet
    | Abandoned
    | Dropped
    | TrainBatches
    | IterationEnded
    | Metrics
    | RunSettings
    | ModuleSettings
    | Fault
    | Recording
)


class Sink(Protocol):
    def take(self, event: Event) -> None:
        """Take in one event. Neither Ctrl-C nor another thread sees it half taken."""
