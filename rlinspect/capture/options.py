"""What the user asked to have recorded."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Options:
    memory: int
    state: Callable[[Any], Any] | None = None
    render: bool | int | str = False
    sample_rate: float = 1.0
    # Set while a batch column or a reward function needs the env's own infos.
    true_infos: bool = False
    # And while a reward function needs its own observations too.
    true_observations: bool = False
    # The reward function, if it is for the runners to apply.
    reward: Callable[..., Any] | None = None

    def renders(self, phase: str) -> bool:
        return phase == "eval" if self.render == "eval" else bool(self.render)
