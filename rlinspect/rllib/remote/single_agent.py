"""Logs whole vector steps, and cuts them into episodes only when they are sent."""

from __future__ import annotations

import copy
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
    WEIGHTS_SEQ_NO,
    Block,
    Packet,
    Segment,
    ending,
)
from ...store.values import Row, leaves, to_columns
from .log import VectorLog, ongoing_episodes
from .sub_envs import has_sub_envs

# What a logged env step takes beside its observation.
_STEP_OVERHEAD = 400
_ID = operator.attrgetter("id_")


class _Steps(NamedTuple):
    """The vector steps since the last cut. Flat lists spare the garbage collector."""

    # These have an entry for each env in each step. An env that was only reset has no `model_obs`.
    ids: list[str]
    model_obs: list[Any]
    extras: list[Row | None]
    # These have an entry for each step.
    outputs: list[dict[str, Any]]
    weights_seq_no: list[int]
    actions: list[Any]
    obs: list[Any]
    rewards: list[Array]
    terminated: list[Array]
    truncated: list[Array]

    @staticmethod
    def none() -> _Steps:
        return _Steps(*([] for _ in _Steps._fields))

    def whole(self, num_envs: int) -> _Steps:
        """Less a step that an interrupt left half logged."""
        count = len(self.truncated)
        by_env = (part[: count * num_envs] for part in self[:3])
        return _Steps(*by_env, *(part[:count] for part in self[3:]))  # type: ignore[arg-type]


@dataclass
class _Origin:
    """What the envs showed when the log was last cut."""

    obs: Any
    extras: list[Row | None]
    t: Array


def _copy(value: Any) -> Any:
    return value.copy() if type(value) is np.ndarray else copy.deepcopy(value)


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
        vector, episodes = self._runner.env.unwrapped, ongoing_episodes(self._runner)
        shown = getattr(vector, "_observations", getattr(vector, "observations", None))
        if shown is None:
            return
        infos = [episode.get_infos(-1) if episode.is_reset else None for episode in episodes]
        extras = [self._copier.copy(info, INFO, {}) if info else None for info in infos]
        self._start(shown, extras, np.array([episode.t for episode in episodes]))

    def _start(self, observations: Any, extras: list[Row | None], t: Array) -> None:
        self._look([True] * len(t), extras)
        self._origin = _Origin(_copy(observations), extras, t)
        self._log = _Steps.none()
        # Gymnasium's own vector envs make new reward and flag arrays at each step.
        self._fresh_outcomes = has_sub_envs(self._runner.env.unwrapped)
        self._running: list[str] = []
        obs_bytes = sum(np.asarray(leaf).nbytes for _, leaf in leaves(observations, OBS))
        self._step_bytes = 2 * obs_bytes + _STEP_OVERHEAD * len(t)
        self.started = True

    def before_step(self, actions: Any, model_outputs: dict[str, Any] | None) -> None:
        self._before = _copy(actions), model_outputs or {}

    def after_step(self, result: Sequence[Any], infos: Sequence[Any]) -> int:
        # RLlib has not yet added this step to its episodes.
        episodes, extras = ongoing_episodes(self._runner), list(infos)
        seen = [shown[-1] if (shown := e.observations.data) else None for e in episodes]
        starting = [obs is None for obs in seen]
        if not self.started:
            # The first answer after a late attach, from an env that could not be asked.
            t = [0 if new else episode.t + 1 for episode, new in zip(episodes, starting)]
            self._start(result[0], extras, np.array(t))
            return starting.count(False)
        self._look(starting, extras)
        log = self._log
        rewards, terminated, truncated = (
            result[1:4] if self._fresh_outcomes else map(np.array, result[1:4])
        )
        log.ids.extend(map(_ID, episodes))
        log.model_obs.extend(seen)
        log.extras.extend(extras)
        log.actions.append(self._before[0])
        log.outputs.append(self._before[1])
        log.weights_seq_no.append(self._runner._weights_seq_no)
        log.obs.append(_copy(result[0]))
        log.rewards.append(rewards)
        log.terminated.append(terminated)
        log.truncated.append(truncated)
        self._copier.nbytes += self._step_bytes
        return starting.count(False)

    def cut(self, packet: Packet, *, last: bool) -> None:
        if self._log.truncated:
            self._cut(packet)
        packet.running = [] if last else self._running

    def _cut(self, packet: Packet) -> None:
        log, origin = self._log.whole(len(self._origin.t)), self._origin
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
        self._log, self._running = _Steps.none(), []
        self._origin = _Origin(log.obs[-1], log.extras[-num_envs:], t_now)
        if not len(envs):
            return

        firsts = np.cumsum(lengths + 1) - (lengths + 1)
        rows = ranges(starts, lengths + 1) * num_envs + np.repeat(envs, lengths + 1)
        columns, rewards = _columns(origin, log, acted, rows, ranges(firsts + 1, lengths))
        packet.blocks.append(Block(columns, len(rows)))
        paid = np.add.reduceat(rewards, firsts)
        fields = (envs, stops - 1, firsts, lengths, t, paid)
        for env, at, row, length, t0, reward in zip(*(field.tolist() for field in fields)):
            episode_id = log.ids[at * num_envs + env]
            end = ending(log.terminated[at][env], log.truncated[at][env])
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
    rewards[led] = np.concatenate(log.rewards)[steps]
    columns[REWARD] = from_array(rewards)

    extras = origin.extras + log.extras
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
