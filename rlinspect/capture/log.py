"""What a recorder asks of a log of env steps."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

from ..model.packet import Block, Segment


class Cut(NamedTuple):
    """The parts of a `Packet` that come from the log."""

    blocks: Sequence[Block]
    segments: Sequence[Segment]
    running: Sequence[str]


class Log(ABC):
    """The steps since the last cut."""

    def __init__(self) -> None:
        self.steps = 0

    @abstractmethod
    def cut(self, *, last: bool) -> Cut:
        """Take out the steps so far. With `last`, no running episode will go on."""
