"""What a recorder asks of a log of env steps."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

from ..model.packet import Block, Segment
from ..model.rows import Row


class Cut(NamedTuple):
    """The parts of a `Packet` that come from the log."""

    blocks: Sequence[Block]
    segments: Sequence[Segment]
    running: Sequence[str]


class Position(NamedTuple):
    """How far a running episode is."""

    t: int
    # Until its first step, what the reset showed: by agent, and under None for the env.
    start: Mapping[Hashable, Row]


class Log(ABC):
    """The steps since the last cut."""

    def __init__(self) -> None:
        self.steps = 0

    @abstractmethod
    def cut(self, *, last: bool) -> Cut:
        """Take out the steps so far. With `last`, no running episode will go on."""

    @abstractmethod
    def positions(self) -> dict[int, Position]:
        """By `env_index`, the running episodes. Call this right after a cut."""
