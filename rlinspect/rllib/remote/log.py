"""What a tap asks of the log of an EnvRunner's steps."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

from ...capture.log import Log
from ...capture.probe import Probe
from ...capture.sub_envs import SubEnvs
from ...model.copier import Copier
from .pipelines import Shortcuts


class RunnerLog(Log):
    """It adds what only RLlib knows to the env's steps: episode ids and the module's view."""

    def __init__(self, runner: Any, copier: Copier, probe: Probe, envs: SubEnvs) -> None:
        super().__init__()
        self._runner, self._copier, self._probe, self._envs = runner, copier, probe, envs
        # False until the log knows what each env is showing.
        self.started = False
        self._shortcuts = Shortcuts()

    def note_wrappers(self) -> None:
        """The same vector env has other wrappers from now on."""

    def take_shortcuts(self, shortcuts: Shortcuts) -> None:
        """From the next step on."""
        self._shortcuts = shortcuts

    @abstractmethod
    def begin(self, observations: Any, infos: Any) -> None:
        """Start from a reset of all envs."""

    @abstractmethod
    def join(self) -> None:
        """Start in the middle of the runner's episodes, if the envs' last output can be had."""

    @abstractmethod
    def before_step(self, actions: Any, model_outputs: dict[str, Any] | None) -> None: ...

    @abstractmethod
    def after_step(self, result: Sequence[Any], infos: Any) -> int:
        """Log what came back, and return how many envs stepped rather than reset."""
