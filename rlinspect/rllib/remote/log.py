"""What a tap asks of a log of env steps."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from ...store.packet import Packet
from ...store.values import Copier, Row
from .episode_rows import EpisodeRows
from .probe import Probe
from .sub_envs import SubEnvs


class Log(ABC):
    """The steps since the last cut."""

    def __init__(self) -> None:
        self.steps = 0
        # False until the log knows what each env is showing.
        self.started = False

    @abstractmethod
    def cut(self, packet: Packet, *, last: bool) -> None:
        """Move the steps so far into `packet`. With `last`, no running episode will go on."""


class VectorLog(Log):
    """A log of a vector env, whose envs all step together."""

    def __init__(self, runner: Any, copier: Copier, probe: Probe, envs: SubEnvs) -> None:
        super().__init__()
        self._runner, self._copier, self._probe, self._envs = runner, copier, probe, envs

    @abstractmethod
    def begin(self, observations: Any, infos: Sequence[Any]) -> None:
        """Start from a reset of all envs."""

    @abstractmethod
    def join(self) -> None:
        """Start in the middle of the runner's episodes, if the envs' last output can be had."""

    @abstractmethod
    def before_step(self, actions: Any, model_outputs: dict[str, Any] | None) -> None: ...

    @abstractmethod
    def after_step(self, result: Sequence[Any], infos: Sequence[Any]) -> int:
        """Log what came back, and return how many envs stepped rather than reset."""

    def _look(self, starting: Sequence[bool], rows: list[Row | None]) -> None:
        if self._probe.active:
            self._probe.look(self._envs, starting, rows)


class RowLog(VectorLog):
    """One that logs each env by itself, row by row."""

    def __init__(self, runner: Any, copier: Copier, probe: Probe, envs: SubEnvs) -> None:
        super().__init__(runner, copier, probe, envs)
        self._rows = EpisodeRows(copier, multi_agent=runner.config.is_multi_agent)

    def cut(self, packet: Packet, *, last: bool) -> None:
        self._rows.cut(packet, last=last)

    def _probed(self, starting: Sequence[bool]) -> list[Row]:
        rows: list[Row | None] = [None] * len(starting)
        self._look(starting, rows)
        return [row or {} for row in rows]


def ongoing_episodes(runner: Any) -> list[Any]:
    """RLlib's episode for each env. Older versions of Ray call the list `_episodes`."""
    return getattr(runner, "_ongoing_episodes", None) or runner._episodes
