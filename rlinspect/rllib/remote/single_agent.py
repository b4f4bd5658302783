"""Feeds the steps of a SingleAgentEnvRunner to `ModuleSteps`, with the module's view of them."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from itertools import compress
from typing import Any

import numpy as np

from ...capture.flat_infos import with_flat
from ...capture.log import Cut, Position
from ...capture.probe import Probe
from ...capture.sub_envs import SubEnvs, is_bare
from ...capture.vector_extras import Extras
from ...capture.vector_steps import OUTCOME_TYPES
from ...model.columns import Array
from ...model.copier import Copier
from ...model.packet import INFO
from .internals import ongoing_episodes, weights_seq_no
from .log import RunnerLog
from .module_steps import ModuleSteps
from .pipelines import Shortcuts
from .runner_envs import users_vector

_ARRAY = np.ndarray


class SingleAgentLog(RunnerLog):
    def __init__(self, runner: Any, copier: Copier, probe: Probe, envs: SubEnvs) -> None:
        super().__init__(runner, copier, probe, envs)
        self._steps = ModuleSteps(copier, runner.env.num_envs)
        self.note_wrappers()

    def note_wrappers(self) -> None:
        # The rewards and flags of Gymnasium's own vector envs always have the same types.
        self._typed_outcomes = is_bare(users_vector(self._runner))

    def take_shortcuts(self, shortcuts: Shortcuts) -> None:
        if shortcuts != self._shortcuts:
            self._steps.expect(by_batch=shortcuts.by_batch)
        super().take_shortcuts(shortcuts)

    def begin(self, observations: Any, infos: Extras) -> None:
        self._start(observations, infos)

    def join(self) -> None:
        env, episodes = users_vector(self._runner), ongoing_episodes(self._runner)
        shown = getattr(env, "_observations", getattr(env, "observations", None))
        # After an exception in a sample, RLlib may be left with an episode that is over.
        if shown is None or env is not env.unwrapped or any(e.is_done for e in episodes):
            return
        extras = {
            index: self._copier.copy(info, INFO, {})
            for index, episode in enumerate(episodes)
            if episode.is_reset and (info := episode.get_infos(-1))
        }
        self._start(shown, extras, np.array([episode.t for episode in episodes]))

    # These two run at every step, where each call that they do not make counts.
    def before_step(self, actions: Any, model_outputs: dict[str, Any] | None) -> None:
        self._actions = actions.copy() if type(actions) is _ARRAY else copy.deepcopy(actions)
        self._outputs = model_outputs

    def after_step(self, result: Sequence[Any], infos: Sequence[Any]) -> int:
        """`infos` are from `VectorInfos.take_apart`."""
        extras, flat = infos
        if not self.started:
            return self._start_late(result[0], with_flat(extras, flat))
        # RLlib has not yet added this step to its episodes.
        episodes = ongoing_episodes(self._runner)
        ids = [episode.id_ if episode.observations.data else None for episode in episodes]
        seen: Sequence[Any] = ()
        if not self._shortcuts.sees_as_shown:
            seen = [episode.observations.data[-1] for episode in compress(episodes, ids)]
        if self._probe.active:
            self._probe.look(self._envs, [episode_id is None for episode_id in ids], extras)
        obs, outcomes = result[0], result[1:4]
        if not self._typed_outcomes:
            outcomes = list(map(np.asarray, outcomes, OUTCOME_TYPES))
        obs = obs.copy() if type(obs) is _ARRAY else copy.deepcopy(obs)
        view = seen, self._outputs, weights_seq_no(self._runner)
        self._steps.add(ids, self._actions, obs, outcomes, extras, flat, view)
        return len(ids) - ids.count(None)

    def cut(self, *, last: bool) -> Cut:
        return self._steps.cut(last=last)

    def positions(self) -> dict[int, Position]:
        return self._steps.positions()

    def _start(
        self,
        observations: Any,
        extras: Extras,
        t: Array | None = None,
        running: dict[int, str] | None = None,
    ) -> None:
        self._probe.look(self._envs, [True] * self._runner.env.num_envs, extras)
        self._steps.start(copy.deepcopy(observations), extras, t, running)
        self.started = True

    def _start_late(self, observations: Any, extras: Extras) -> int:
        """From the first answer after a late attach, of an env that could not be asked."""
        episodes = ongoing_episodes(self._runner)
        t = np.array([episode.t + 1 if episode.is_reset else 0 for episode in episodes])
        running = {env: episode.id_ for env, episode in enumerate(episodes) if episode.is_reset}
        self._start(observations, extras, t, running)
        return len(running)
