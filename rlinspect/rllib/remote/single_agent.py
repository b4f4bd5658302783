"""Logs whole vector steps, and cuts them into episodes only when they are sent."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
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


class _Step(NamedTuple):
    """One vector step. An env that was only reset in it has None in `model_obs`."""

    ids: list[str]
    model_obs: list[Any]
    outputs: dict[str, Any] | None
    weights_seq_no: int
    actions: Any
    obs: Any
    rewards: Array
    terminated: Array
    truncated: Array
    extras: list[Row | None]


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
        # Plain tuples with the fields of _Step, which cost less to make.
        self._log: list[tuple[Any, ...]] = []
        # Gymnasium's own vector envs make new reward and flag arrays at each step.
        self._fresh_outcomes = has_sub_envs(self._runner.env.unwrapped)
        self._running: list[str] = []
        obs_bytes = sum(np.asarray(leaf).nbytes for _, leaf in leaves(observations, OBS))
        self._step_bytes = 2 * obs_bytes + _STEP_OVERHEAD * len(t)
        self.started = True

    def before_step(self, actions: Any, model_outputs: dict[str, Any] | None) -> None:
        runner = self._runner
        episodes = ongoing_episodes(runner)
        self._before = (
            [episode.id_ for episode in episodes],
            [seen[-1] if (seen := episode.observations.data) else None for episode in episodes],
            model_outputs,
            runner._weights_seq_no,
            _copy(actions),
        )

    def after_step(self, result: Sequence[Any], infos: Sequence[Any]) -> int:
        extras, starting = list(infos), [obs is None for obs in self._before[1]]
        if not self.started:
            # The first answer after a late attach, from an env that could not be asked.
            episodes = zip(ongoing_episodes(self._runner), starting)
            self._start(result[0], extras, np.array([0 if s else e.t + 1 for e, s in episodes]))
            return starting.count(False)
        self._look(starting, extras)
        outcome = result[1:4] if self._fresh_outcomes else map(np.array, result[1:4])
        self._log.append((*self._before, _copy(result[0]), *outcome, extras))
        self._copier.nbytes += self._step_bytes
        return starting.count(False)

    def cut(self, packet: Packet, *, last: bool) -> None:
        if self._log:
            self._cut(packet)
        packet.running = [] if last else self._running

    def _cut(self, packet: Packet) -> None:
        log, origin, num_envs = list(map(_Step._make, self._log)), self._origin, len(self._origin.t)
        # Row 0 is the origin, and row r is what log[r - 1] led to.
        stepped = np.zeros((num_envs, len(log) + 2), np.int8)
        stepped[:, 1:-1] = np.array([[o is not None for o in step.model_obs] for step in log]).T
        edges = np.diff(stepped)
        (envs, starts), (_, stops) = np.nonzero(edges == 1), np.nonzero(edges == -1)
        order = np.lexsort((envs, starts))
        envs, starts, stops = envs[order], starts[order], stops[order]
        lengths, t = stops - starts, np.where(starts == 0, origin.t[envs], 0)

        t_now = np.zeros(num_envs, np.int64)
        t_now[envs[stops == len(log)]] = (t + lengths)[stops == len(log)]
        self._log, self._running = [], []
        self._origin = _Origin(log[-1].obs, log[-1].extras, t_now)
        if not len(envs):
            return

        firsts = np.cumsum(lengths + 1) - (lengths + 1)
        rows = ranges(starts, lengths + 1) * num_envs + np.repeat(envs, lengths + 1)
        columns, rewards = _columns(origin, log, rows, ranges(firsts + 1, lengths))
        packet.blocks.append(Block(columns, len(rows)))
        paid = np.add.reduceat(rewards, firsts)
        fields = (envs, stops - 1, firsts, lengths, t, paid)
        for env, at, row, length, t0, reward in zip(*(field.tolist() for field in fields)):
            step = log[at]
            end = ending(step.terminated[env], step.truncated[env])
            packet.segments.append(Segment(step.ids[env], env, 0, row, length, t0, reward, end))
            if not end:
                self._running.append(step.ids[env])


def _columns(origin: _Origin, log: list[_Step], rows: Array, led: Array) -> tuple[Columns, Array]:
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

    obs = _gather([origin.obs, *(step.obs for step in log)], OBS, rows)
    columns.update({path: from_array(values) for path, values in obs.items()})
    actions = _gather([step.actions for step in log], ACTION, steps)
    add(actions, led)
    rewards = np.zeros(len(rows))
    rewards[led] = np.concatenate([step.rewards for step in log])[steps]
    columns[REWARD] = from_array(rewards)

    extras = origin.extras + [row for step in log for row in step.extras]
    if any(extras):
        columns.update(to_columns([extras[row] for row in rows.tolist()]))

    seen = [obs for step in log for obs in step.model_obs]
    model_obs = dict(_stack([seen[step] for step in steps.tolist()], MODEL_OBS))
    if not _same(model_obs, obs, led - 1):
        add(model_obs, led - 1)
    for key in dict.fromkeys(key for step in log for key in step.outputs or ()):
        has = np.array([key in (step.outputs or ()) for step in log])
        given = [step.outputs[key] for step in log if step.outputs and key in step.outputs]
        covered = has[steps // num_envs]
        picks = (np.cumsum(has) - 1)[steps[covered] // num_envs] * num_envs + steps[
            covered
        ] % num_envs
        if key == "actions":
            outputs = _gather(given, MODEL_ACTION, picks)
            if _same(outputs, actions, covered):
                continue
        elif key == "actions_for_env":
            continue
        else:
            stacked = _stack([item for batch in given for item in batch], (*MODEL, key))
            outputs = {path: values.take(picks, axis=0) for path, values in stacked}
        add(outputs, led[covered], complete=bool(covered.all()))
    versions = np.array([step.weights_seq_no for step in log])[steps // num_envs]
    add({WEIGHTS_SEQ_NO: versions}, led)
    return columns, rewards
