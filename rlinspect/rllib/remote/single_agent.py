"""Logs whole vector steps, and cuts them into episodes only when they are sent."""

from __future__ import annotations

import copy
import math
import operator
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, compress, repeat
from typing import Any, NamedTuple

import numpy as np

from ...store.columns import Array, Columns, Path, from_array, ranges
from ...store.packet import (
    ACTION,
    INFO,
    MODEL,
    MODEL_ACTION,
    MODEL_OBS,
    OBS,
    REWARD,
    TERMINATED,
    TRUNCATED,
    WEIGHTS_SEQ_NO,
    Block,
    Packet,
    Segment,
)
from ...store.values import Row, leaves, to_columns
from .log import VectorLog, ongoing_episodes
from .sub_envs import has_sub_envs, has_vector_wrappers

# What a logged env step takes beside its observation.
_STEP_OVERHEAD = 400
_ARRAY = np.ndarray
_OUTCOME_TYPES = np.float64, np.bool_, np.bool_


class _Steps(NamedTuple):
    """The vector steps since the last cut, in few objects: each one kept slows the runner down."""

    # These have an entry for each env in each step. An env that was only reset has no `model_obs`.
    ids: Sequence[str]
    model_obs: Sequence[Any]
    extras: Sequence[Row | None]
    # These have an entry for each step.
    actions: Sequence[Any]
    outputs: Sequence[dict[str, Any]]
    weights_seq_no: Sequence[int]
    obs: Sequence[Any]
    # These have a row for each step.
    rewards: Array
    terminated: Array
    truncated: Array


@dataclass
class _Origin:
    """What the envs showed when the log was last cut."""

    obs: Any
    extras: list[Row | None]
    t: Array


def _stack(values: Sequence[Any], path: Path) -> Iterator[tuple[Path, Array]]:
    """Stack values of one structure, leaf by leaf."""
    if not isinstance(values[0], (Mapping, tuple)):
        yield path, np.array(values)
        return
    flat = [dict(leaves(value, path)) for value in values]
    for leaf in flat[0]:
        yield leaf, np.array([row[leaf] for row in flat])


def _given(values: Sequence[Any]) -> Array:
    return np.fromiter(map(operator.is_not, values, repeat(None)), bool, len(values))


def _gather(batches: Sequence[Any], path: Path, rows: Array) -> dict[Path, Array]:
    """Pick rows, counted step by step and env by env, out of one batch for each vector step."""
    stacked = _stack(batches, path)
    return {leaf: array.reshape(-1, *array.shape[2:]).take(rows, axis=0) for leaf, array in stacked}


def _same(model: dict[Path, Array], env: dict[Path, Array], rows: Array) -> bool:
    return model.keys() == {MODEL + path for path in env} and all(
        np.array_equal(model[MODEL + path], values[rows], equal_nan=values.dtype.kind == "f")
        for path, values in env.items()
    )


class SingleAgentLog(VectorLog):
    def begin(self, observations: Any, infos: Sequence[Any]) -> None:
        self._start(observations, list(infos), np.zeros(self._runner.num_envs, np.int64))

    def join(self) -> None:
        env, episodes = self._runner.env, ongoing_episodes(self._runner)
        shown = getattr(
            env.unwrapped, "_observations", getattr(env.unwrapped, "observations", None)
        )
        # After an exception in a sample, RLlib may be left with an episode that is over.
        if shown is None or has_vector_wrappers(env) or any(e.is_done for e in episodes):
            return
        infos = [episode.get_infos(-1) if episode.is_reset else None for episode in episodes]
        extras = [self._copier.copy(info, INFO, {}) if info else None for info in infos]
        self._start(shown, extras, np.array([episode.t for episode in episodes]))

    def _start(self, observations: Any, extras: list[Row | None], t: Array) -> None:
        self._look([True] * len(t), extras)
        self._origin = _Origin(copy.deepcopy(observations), extras, t)
        self._by_env: list[Any] = []
        self._by_step: list[Any] = []
        # The rewards and flags of Gymnasium's own vector envs always have the same types.
        env = self._runner.env
        self._typed_outcomes = has_sub_envs(env.unwrapped) and not has_vector_wrappers(env)
        self._running: list[str] = []
        obs_bytes = sum(np.asarray(leaf).nbytes for _, leaf in leaves(observations, OBS))
        self._step_bytes = 2 * obs_bytes + _STEP_OVERHEAD * len(t)
        self.started = True

    # These two run at every step, where each call that they do not make counts.
    def before_step(self, actions: Any, model_outputs: dict[str, Any] | None) -> None:
        self._actions = actions.copy() if type(actions) is _ARRAY else copy.deepcopy(actions)
        self._outputs = model_outputs

    def after_step(self, result: Sequence[Any], infos: Sequence[Any]) -> int:
        if not self.started:
            return self._start_late(result[0], list(infos))
        # RLlib has not yet added this step to its episodes.
        runner, by_env, stepped = self._runner, self._by_env, 0
        episodes = ongoing_episodes(runner)
        if self._probe.active:
            infos = list(infos)
            self._look([not episode.observations.data for episode in episodes], infos)
        for episode, extras in zip(episodes, infos):
            if seen := episode.observations.data:
                by_env += episode.id_, seen[-1], extras
                stepped += 1
            else:
                by_env += None, None, extras
        obs, rewards, terminated, truncated, _ = result
        if not self._typed_outcomes:
            rewards, terminated, truncated = map(np.asarray, result[1:4], _OUTCOME_TYPES)
        self._by_step += (
            self._actions,
            self._outputs,
            runner._weights_seq_no,
            obs.copy() if type(obs) is _ARRAY else copy.deepcopy(obs),
            rewards.tobytes(),
            terminated.tobytes(),
            truncated.tobytes(),
        )
        self._copier.nbytes += self._step_bytes
        return stepped

    def cut(self, packet: Packet, *, last: bool) -> None:
        if self._by_step:
            self._cut(packet, self._take_steps())
        packet.running = [] if last else self._running

    def _start_late(self, observations: Any, extras: list[Row | None]) -> int:
        """From the first answer after a late attach, of an env that could not be asked."""
        episodes = ongoing_episodes(self._runner)
        t = [episode.t + 1 if episode.is_reset else 0 for episode in episodes]
        self._start(observations, extras, np.array(t))
        self._running = [episode.id_ for episode in episodes if episode.is_reset]
        return len(t) - t.count(0)

    def _take_steps(self) -> _Steps:
        actions, outputs, versions, obs, *outcomes = (self._by_step[i::7] for i in range(7))
        shape = len(obs), len(self._origin.t)
        # An interrupt may have left a step half logged.
        ids, seen, extras = (self._by_env[i : 3 * math.prod(shape) : 3] for i in range(3))
        self._by_env, self._by_step = [], []
        arrays: list[Array] = [
            np.frombuffer(b"".join(parts), dtype).reshape(shape)
            for parts, dtype in zip(outcomes, _OUTCOME_TYPES)
        ]
        return _Steps(
            ids, seen, extras, actions, [o or {} for o in outputs], versions, obs, *arrays
        )

    def _cut(self, packet: Packet, log: _Steps) -> None:
        origin = self._origin
        num_envs, count, acted = len(origin.t), len(log.obs), _given(log.model_obs)
        # Row 0 is the origin, and row r is what step r - 1 led to.
        stepped = np.zeros((num_envs, count + 2), np.int8)
        stepped[:, 1:-1] = acted.reshape(count, num_envs).T
        edges = np.diff(stepped)
        (envs, starts), (_, stops) = np.nonzero(edges == 1), np.nonzero(edges == -1)
        order = np.lexsort((envs, starts))
        envs, starts, stops = envs[order], starts[order], stops[order]
        lengths, t = stops - starts, np.where(starts == 0, origin.t[envs], 0)

        t_now = np.zeros(num_envs, np.int64)
        t_now[envs[stops == count]] = (t + lengths)[stops == count]
        self._running = []
        self._origin = _Origin(log.obs[-1], list(log.extras[-num_envs:]), t_now)
        if not len(envs):
            return

        firsts = np.cumsum(lengths + 1) - (lengths + 1)
        rows = ranges(starts, lengths + 1) * num_envs + np.repeat(envs, lengths + 1)
        columns, rewards = _columns(origin, log, acted, rows, ranges(firsts + 1, lengths))
        packet.blocks.append(Block(columns, len(rows)))
        paid = np.add.reduceat(rewards, firsts)
        endings = log.terminated[stops - 1, envs] * TERMINATED
        endings |= log.truncated[stops - 1, envs] * TRUNCATED
        fields = (envs, starts * num_envs + envs, firsts, lengths, t, paid, endings)
        for env, at, row, length, t0, reward, end in zip(*(field.tolist() for field in fields)):
            episode_id = log.ids[at]
            packet.segments.append(Segment(episode_id, env, 0, row, length, t0, reward, end))
            if not end:
                self._running.append(episode_id)


def _columns(
    origin: _Origin, log: _Steps, acted: Array, rows: Array, led: Array
) -> tuple[Columns, Array]:
    """The block for `rows` of the log, and its rewards. `led` are the block's rows after a step."""
    num_envs = len(origin.t)
    steps = rows[led] - num_envs
    columns: Columns = {}

    def add(arrays: Mapping[Path, Array], places: Array, complete: bool = True) -> None:
        present = np.zeros(len(rows), bool)
        present[places] = True
        for path, values in arrays.items():
            spaced = np.zeros((len(rows), *values.shape[1:]), values.dtype)
            spaced[places] = values
            # Rows that are never read need no mask.
            columns[path] = from_array(spaced, None if complete else present)

    obs = _gather([origin.obs, *log.obs], OBS, rows)
    columns.update({path: from_array(values) for path, values in obs.items()})
    actions = _gather(log.actions, ACTION, steps)
    add(actions, led)
    rewards = np.zeros(len(rows))
    rewards[led] = log.rewards.ravel()[steps]
    columns[REWARD] = from_array(rewards)

    extras = [*origin.extras, *log.extras]
    if any(extras):
        columns.update(to_columns([extras[row] for row in rows.tolist()]))

    seen = _stack(list(compress(log.model_obs, acted.tolist())), MODEL_OBS)
    places = (np.cumsum(acted) - 1)[steps]
    model_obs = {path: values.take(places, axis=0) for path, values in seen}
    if not _same(model_obs, obs, led - 1):
        add(model_obs, led - 1)
    at, env = np.divmod(steps, num_envs)
    for key in dict.fromkeys(chain.from_iterable(log.outputs)):
        if key == "actions_for_env":
            continue
        batches: list[Any] = list(map(dict.get, log.outputs, repeat(key)))
        has = _given(batches)
        given, covered = list(compress(batches, has.tolist())), has[at]
        picks = ((np.cumsum(has) - 1)[at] * num_envs + env)[covered]
        if key == "actions":
            outputs = _gather(given, MODEL_ACTION, picks)
            if _same(outputs, actions, covered):
                continue
        else:
            stacked = _stack(list(chain.from_iterable(given)), (*MODEL, key))
            outputs = {path: values.take(picks, axis=0) for path, values in stacked}
        add(outputs, led[covered], complete=bool(covered.all()))
    add({WEIGHTS_SEQ_NO: np.array(log.weights_seq_no)[at]}, led)
    return columns, rewards
