"""Feeds the steps of a SingleAgentEnvRunner to `VectorSteps`, with the module's view of them."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from itertools import chain, compress, repeat
from typing import Any

import numpy as np

from ...capture.log import Cut, Position
from ...capture.probe import Probe
from ...capture.sub_envs import SubEnvs, is_bare
from ...capture.vector_steps import OUTCOME_TYPES, Layout, Leaves, VectorSteps, gather, given, stack
from ...model.columns import Array, Columns
from ...model.packet import INFO, MODEL, MODEL_ACTION, MODEL_OBS, WEIGHTS_SEQ_NO
from ...model.values import Copier, Row
from .internals import ongoing_episodes, weights_seq_no
from .log import RunnerLog
from .runner_envs import users_vector

_ARRAY = np.ndarray


class _ModuleSteps(VectorSteps):
    def _clear(self) -> None:
        super()._clear()
        # By place, what the module saw. By call, what it put out and with which weights.
        self.seen: list[Any] = []
        self.outputs: list[dict[str, Any] | None] = []
        self.weights_seq_no: list[int] = []

    def _more_columns(self, layout: Layout, obs: Leaves, actions: Leaves) -> Columns:
        return _columns(self, layout, obs, actions)


class SingleAgentLog(RunnerLog):
    def __init__(self, runner: Any, copier: Copier, probe: Probe, envs: SubEnvs) -> None:
        super().__init__(runner, copier, probe, envs)
        self._steps = _ModuleSteps(copier, runner.env.num_envs)
        # The rewards and flags of Gymnasium's own vector envs always have the same types.
        self._typed_outcomes = is_bare(users_vector(runner))

    def begin(self, observations: Any, infos: Sequence[Any]) -> None:
        self._start(observations, list(infos))

    def join(self) -> None:
        env, episodes = users_vector(self._runner), ongoing_episodes(self._runner)
        shown = getattr(env, "_observations", getattr(env, "observations", None))
        # After an exception in a sample, RLlib may be left with an episode that is over.
        if shown is None or env is not env.unwrapped or any(e.is_done for e in episodes):
            return
        infos = [episode.get_infos(-1) if episode.is_reset else None for episode in episodes]
        extras = [self._copier.copy(info, INFO, {}) if info else None for info in infos]
        self._start(shown, extras, np.array([episode.t for episode in episodes]))

    # These two run at every step, where each call that they do not make counts.
    def before_step(self, actions: Any, model_outputs: dict[str, Any] | None) -> None:
        self._actions = actions.copy() if type(actions) is _ARRAY else copy.deepcopy(actions)
        self._outputs = model_outputs

    def after_step(self, result: Sequence[Any], infos: Sequence[Any]) -> int:
        if not self.started:
            return self._start_late(result[0], list(infos))
        # RLlib has not yet added this step to its episodes.
        ids: list[str | None] = []
        seen = []
        for episode in ongoing_episodes(self._runner):
            observations = episode.observations.data
            ids.append(episode.id_ if observations else None)
            seen.append(observations[-1] if observations else None)
        if self._probe.active:
            infos = list(infos)
            self._probe.look(self._envs, [episode_id is None for episode_id in ids], infos)
        obs, outcomes, steps = result[0], result[1:4], self._steps
        if not self._typed_outcomes:
            outcomes = list(map(np.asarray, outcomes, OUTCOME_TYPES))
        steps.seen[steps.calls * len(ids) :] = seen
        steps.outputs[steps.calls :] = (self._outputs,)
        steps.weights_seq_no[steps.calls :] = (weights_seq_no(self._runner),)
        obs = obs.copy() if type(obs) is _ARRAY else copy.deepcopy(obs)
        steps.add(ids, self._actions, obs, outcomes, infos)
        return len(ids) - ids.count(None)

    def cut(self, *, last: bool) -> Cut:
        return self._steps.cut(last=last)

    def positions(self) -> dict[int, Position]:
        return self._steps.positions()

    def _start(
        self,
        observations: Any,
        extras: list[Row | None],
        t: Array | None = None,
        running: dict[int, str] | None = None,
    ) -> None:
        self._probe.look(self._envs, [True] * len(extras), extras)
        self._steps.start(copy.deepcopy(observations), extras, t, running)
        self.started = True

    def _start_late(self, observations: Any, extras: list[Row | None]) -> int:
        """From the first answer after a late attach, of an env that could not be asked."""
        episodes = ongoing_episodes(self._runner)
        t = np.array([episode.t + 1 if episode.is_reset else 0 for episode in episodes])
        running = {env: episode.id_ for env, episode in enumerate(episodes) if episode.is_reset}
        self._start(observations, extras, t, running)
        return len(running)


def _same(model: Leaves, env: Leaves, rows: Array) -> bool:
    return model.keys() == {MODEL + path for path in env} and all(
        np.array_equal(model[MODEL + path], values[rows], equal_nan=values.dtype.kind == "f")
        for path, values in env.items()
    )


def _columns(log: _ModuleSteps, layout: Layout, obs: Leaves, actions: Leaves) -> Columns:
    """What the module saw and put out, less what equals the env's `obs` and `actions`."""
    led, num_envs = layout.led, len(layout.stepped) // log.calls
    seen = stack(list(compress(log.seen, layout.stepped.tolist())), MODEL_OBS)
    places = (np.cumsum(layout.stepped) - 1)[layout.steps]
    model_obs = {path: values.take(places, axis=0) for path, values in seen}
    columns = {} if _same(model_obs, obs, led - 1) else layout.spread(model_obs, led - 1)
    calls, envs = np.divmod(layout.steps, num_envs)
    by_call = [outputs or {} for outputs in log.outputs[: log.calls]]
    for key in dict.fromkeys(chain.from_iterable(by_call)):
        if key == "actions_for_env":
            continue
        batches: list[Any] = list(map(dict.get, by_call, repeat(key)))
        has = given(batches)
        batches, covered = list(compress(batches, has.tolist())), has[calls]
        picks = ((np.cumsum(has) - 1)[calls] * num_envs + envs)[covered]
        if key == "actions":
            outputs = gather(batches, MODEL_ACTION, picks)
            if _same(outputs, actions, covered):
                continue
        else:
            stacked = stack(list(chain.from_iterable(batches)), (*MODEL, key))
            outputs = {path: values.take(picks, axis=0) for path, values in stacked}
        columns |= layout.spread(outputs, led[covered], complete=bool(covered.all()))
    return columns | layout.spread({WEIGHTS_SEQ_NO: np.array(log.weights_seq_no)[calls]}, led)
