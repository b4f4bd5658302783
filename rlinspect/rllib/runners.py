"""The driver's side of the taps on one EnvRunnerGroup."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..capture.options import Options
from ..capture.recorder import Settings
from ..errors import UnsupportedError
from ..model.events import Abandoned, Sink
from ..model.report import Report
from ..tracebacks import Failure
from . import shipping
from .mailbox import LOST, Mailbox
from .remote import left_behind, runner_calls
from .remote.internals import actor_manager
from .remote.runner_envs import objection
from .remote.tap import MARKER

# Questions to a runner that is stuck would pile up without end.
_MAX_UNANSWERED = 16


class Runners:
    def __init__(self, group: Any, role: str, sink: Sink, report: Report) -> None:
        self._group, self._role, self._sink, self._report = group, role, sink, report
        self.mailbox = Mailbox(actor_manager(group))
        self._tapped: set[int] = set()
        self._settings: tuple[Options, str, int]

    @property
    def _local(self) -> Any:
        return self._group.local_env_runner

    def call(self, function: Callable[..., Any], *arguments: Any) -> list[Any]:
        """Run one of remote/'s functions on each live runner. Remote errors come as `Failure`."""
        local = [] if self._local is None else [function(self._local, *arguments)]
        return local + self.mailbox.call(self.mailbox.indexes(), function, *arguments)

    def obstacle(self) -> str | None:
        """Why these runners cannot be recorded at all, if they cannot."""
        for missing in self.call(runner_calls.missing_attributes):
            if missing:
                return (
                    f"The {self._role} runners are not recorded, because they lack {missing}. "
                    "Recording needs RLlib's own EnvRunners or RolloutWorkers, in a supported "
                    "version of Ray."
                )
        return None

    def check(self, options: Options, phase: str) -> None:
        """Raise if these runners cannot be recorded as asked."""
        if self.mailbox.indexes():
            shipping.require_picklable(options.state, "The state= function")
        for reason in self.call(objection, options, phase):
            if isinstance(reason, Failure):
                raise UnsupportedError(
                    "A runner could not load your function. Define it in the notebook, or in a "
                    f"module that the runners can import. {reason}"
                )
            if reason:
                raise UnsupportedError(reason)

    def configure(self, options: Options, phase: str, iteration: int, *, prompt: bool) -> None:
        """Fetch what has been recorded, and label what is sampled from now on.

        With `prompt`, the local runner sends its steps at the end of each sample.
        """
        self._settings = options, phase, iteration
        self.fetch()
        if local := self._local and runner_calls.tap_of(self._local):
            local.sink, local.prompt = self._sink, prompt

    def relabel(self, iteration: int) -> None:
        """Label what is sampled from now on, and leave it with the runners until a fetch."""
        options, phase, earlier = self._settings
        if local := self._local and runner_calls.tap_of(self._local):
            local.prompt = False
        if iteration != earlier:
            self._settings = options, phase, iteration
            self.mailbox.relabel(MARKER, iteration)
            if local:
                local.relabel(iteration)

    def fetch(self, *, only_idle: bool = False) -> None:
        """Ask each runner for its steps, without waiting. A restarted runner gets its tap back."""
        self.mailbox.begin_fetch()
        if events := self._local and runner_calls.exchange(self._local, self._settings_for(0)):
            events.move_to(self._sink)
        for index in self.mailbox.indexes():
            if self.mailbox.unanswered(index) < (1 if only_idle else _MAX_UNANSWERED):
                self.mailbox.ask(index, runner_calls.exchange, self._settings_for(index))

    @property
    def has_news(self) -> bool:
        """Whether a remote runner may have sampled since the last fetch."""
        return self.mailbox.called

    @property
    def is_awaited(self) -> bool:
        """Whether a runner has yet to answer."""
        return any(map(self.mailbox.unanswered, list(self._tapped)))

    def collect(self, patience: float) -> None:
        if self.mailbox.has_ended:
            self.mailbox.tell_if_ended_early(self._report)
            return
        for index, answer in self.mailbox.answers(patience):
            self._receive(index, answer)
        for index in self._tapped.difference(self.mailbox.indexes(healthy=False)):
            self._lost(index)
        # RLlib waits a minute before it restarts a runner that raised, and the job may not last.
        healthy = self.mailbox.indexes()
        self._claim([i for i in self._tapped if i not in healthy or self.mailbox.unanswered(i)])

    def close(self, patience: float) -> None:
        for index in self.mailbox.indexes(healthy=False):
            self.mailbox.ask(index, runner_calls.remove_tap)
        if self._local is not None:
            runner_calls.remove_tap(self._local).move_to(self._sink)
        self.collect(patience)

    def _settings_for(self, index: int) -> Settings:
        return Settings(f"{self._role} runner {index}", *self._settings)

    def _receive(self, index: int, answer: Any) -> None:
        if isinstance(answer, Failure):
            consequence = "rlinspect could not reach into a runner, which is not recorded."
            self._report.error("exchange", consequence, answer)
        elif answer is LOST:
            self._lost(index)
        elif answer is None:
            # If it had a tap before, it has been restarted.
            self._lost(index)
            self._tapped.add(index)
        else:
            answer.move_to(self._sink)

    def _claim(self, indexes: list[int]) -> None:
        """Take in what these runners left behind when they raised."""
        keys = left_behind.keys_by_address() if indexes else {}
        for index in indexes:
            if key := keys.get(self.mailbox.address(index)):
                left_behind.claim(key).move_to(self._sink)

    def _lost(self, index: int) -> None:
        if index not in self._tapped:
            return
        self._tapped.remove(index)
        source, iteration = self._settings_for(index).source, self._settings[2]
        if index in self.mailbox.indexes(healthy=False):
            self._claim([index])
            text = (
                f"The recording has a gap near iteration {iteration}: {source} died, and the steps "
                "it had not yet sent are lost. Recording resumes when RLlib restarts it."
            )
        else:
            text = (
                f"Near iteration {iteration}, {source} was taken out of its group. Any steps that "
                "it had not yet sent are lost."
            )
        self._sink.take(Abandoned(source))
        self._report.notice(f"gap:{source}:{iteration}", text)
