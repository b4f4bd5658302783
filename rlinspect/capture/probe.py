"""Reads the envs' hidden state and frames after each reset and step."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..interrupts import interruptible
from ..model.columns import Path
from ..model.copier import Copier
from ..model.packet import FRAME, STATE
from ..model.report import Report
from ..model.rows import Row
from ..tracebacks import Failure
from .drawing import draw, why_not_drawable
from .options import Options
from .sub_envs import SubEnvs, has_sub_envs
from .vector_extras import Extras


def probe_obstacle(vector: Any, options: Options, phase: str) -> str | None:
    """Why these envs cannot give what `options` asks for, if they cannot."""
    if not (options.state or options.renders(phase)):
        return None
    if not has_sub_envs(vector):
        return (
            "state= and render= need single envs, and a vector_entry_point env has none. Leave "
            "them out, or vectorize it as 'sync': with vectorization_mode in Gymnasium, or "
            "gym_env_vectorize_mode in RLlib."
        )
    if not options.renders(phase):
        return None
    envs = SubEnvs(vector)
    reason = envs.call(why_not_drawable, [i == 0 for i in range(vector.num_envs)])[0]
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
        rows: Extras,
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
            asked = enumerate(only or [True] * len(starting))
            wanted = [
                on and (self._render_every == 1 or self._filming.get(i, False)) for i, on in asked
            ]
            if any(wanted):
                consequence = "The env's render() failed, so those steps have no frame."
                with interruptible():
                    frames = envs.call(draw, wanted)
                self._keep(frames, FRAME, rows, consequence)

    def rows(
        self, envs: SubEnvs, starting: Sequence[bool], only: Sequence[bool] | None = None
    ) -> list[Row]:
        """A new row for each env, with just its state and frame."""
        rows: Extras = {}
        if self.active:
            self.look(envs, starting, rows, only)
        return [rows.get(index, {}) for index in range(len(starting))]

    def _keep(self, results: list[Any], root: Path, rows: Extras, consequence: str) -> None:
        for index, result in enumerate(results):
            if isinstance(result, Failure):
                self._report.error(str(root[0]), consequence, result)
            elif result is not None:
                self._copier.copy(result, root, rows.setdefault(index, {}))
