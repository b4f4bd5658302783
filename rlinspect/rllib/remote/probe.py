"""Reads the envs' hidden state and frames after each reset and step."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...interrupts import interruptible
from ...store.columns import Path
from ...store.packet import FRAME, STATE
from ...store.values import Copier, Row
from .drawing import draw, why_not_drawable
from .report import Report
from .rewards import RewardFunction
from .sub_envs import SubEnvs, has_sub_envs, vector_of
from .wire import Failure


@dataclass(frozen=True)
class Options:
    """What the user gave to `attach`."""

    memory: int
    state: Callable[[Any], Any] | None = None
    render: bool | int | str = False
    sample_rate: float = 1.0
    # Set while a batch column or a reward function needs the env's own infos.
    true_infos: bool = False
    # The reward function, if it is for the runners to apply.
    reward: RewardFunction | None = None

    def renders(self, phase: str) -> bool:
        return phase == "eval" if self.render == "eval" else bool(self.render)


def objection(runner: Any, options: Options, phase: str) -> str | None:
    """Why this runner's envs cannot give what `options` asks for, if they cannot."""
    if runner.env is None or not (options.state or options.renders(phase)):
        return None
    if not has_sub_envs(vector_of(runner)):
        return (
            "state= and render= need single envs, and a vector_entry_point env has none. Leave "
            "them out, or use gym_env_vectorize_mode='sync'."
        )
    if not options.renders(phase):
        return None
    envs = SubEnvs(vector_of(runner))
    reason = envs.call(why_not_drawable, [i == 0 for i in range(vector_of(runner).num_envs)])[0]
    envs.close()
    return reason and (
        f"render={options.render!r} needs frames, but {reason}. Give the env a render() that "
        "returns an RGB array, or leave render out and record what matters with state=."
    )


class Probe:
    def __init__(self, copier: Copier, report: Report) -> None:
        self.active = False
        self._copier, self._report = copier, report
        self._episodes_seen = 0
        self._filming: dict[int, bool] = {}

    def configure(self, options: Options, phase: str) -> None:
        self._state = options.state
        self._render_every = 0
        if options.renders(phase):
            self._render_every = 1 if isinstance(options.render, str) else int(options.render)
        self.active = bool(self._state or self._render_every)

    def look(
        self,
        envs: SubEnvs,
        starting: Sequence[bool],
        rows: list[Row | None],
        only: Sequence[bool] | None = None,
    ) -> None:
        """Add each env's state and frame to its row. `starting` marks envs that were just reset."""
        if self._state:
            consequence = "The state= function failed, so those steps have no state."
            with interruptible():
                states = envs.call(self._state, only)
            self._keep(states, STATE, rows, consequence)
        if self._render_every:
            for index in np.flatnonzero(starting).tolist():
                self._filming[index] = self._episodes_seen % self._render_every == 0
                self._episodes_seen += 1
            asked = enumerate(only or [True] * len(rows))
            wanted = [
                on and (self._render_every == 1 or self._filming.get(i, False)) for i, on in asked
            ]
            if any(wanted):
                consequence = "The env's render() failed, so those steps have no frame."
                with interruptible():
                    frames = envs.call(draw, wanted)
                self._keep(frames, FRAME, rows, consequence)

    def _keep(
        self, results: list[Any], root: Path, rows: list[Row | None], consequence: str
    ) -> None:
        for index, result in enumerate(results):
            if isinstance(result, Failure):
                self._report.error(str(root[0]), consequence, result)
            elif result is not None:
                rows[index] = self._copier.copy(result, root, rows[index] or {})
