"""Shaping on the new API stack: on the driver, on copies of the episodes that go to the learners.

So the user's functions need not be picklable, and their errors come before any weight changes.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np
import ray
from ray.rllib.core import DEFAULT_MODULE_ID
from ray.rllib.core.learner.training_data import TrainingData
from ray.rllib.env import INPUT_ENV_SINGLE_SPACES
from ray.rllib.env.utils.infinite_lookback_buffer import InfiniteLookbackBuffer

from ...capture.options import Options
from ...capture.patches import Patches
from ...errors import RLInspectError
from ...model.columns import Array
from ...model.report import Report
from ..remote.connector_hooks import COLUMN_DEFAULTS
from ..remote.internals import (
    aggregator_manager,
    editable_copy,
    has_own_env_connector,
    waiting_outputs,
)
from ..remote.numbering import ORIGIN, agent_episodes
from ..remote.rewards import OBSERVATIONS, asked_for, env_action, new_reward
from ..remote.true_infos import ENV_OBS
from ..shaping.base import Shaping, require_reward
from ..shaping.info_column import InfoColumn, name_taken
from .buffer_internals import forget_draws, is_multi_agent, is_prioritized
from .origins import Origins, origins
from .sharding import follow_cuts

# A loop of one's own may draw several times before it updates.
_DRAWS_REMEMBERED = 8


class _Step(NamedTuple):
    reward: float
    # The one that came with the reward.
    info: Any
    # What else the reward function asks for, or None if that is not known.
    more: dict[str, Any] | None


def _fetched(ref: Any) -> list[Any]:
    """A runner's episodes, or none if it has died, as RLlib would have it."""
    data = TrainingData(episodes_refs=[ref])
    data.solve_refs()
    return data.episodes


def _unless_failing(function: Callable[..., Any], unchanged: Any, *arguments: Any) -> Any:
    """For a lookback's step, which may be older than the function and have only RLlib's info."""
    try:
        return function(*arguments)
    except RLInspectError:
        return unchanged


class EpisodeShaping(Shaping):
    """It also tells the learner which stored step each replay sample came from."""

    def __init__(self, algo: Any, patches: Patches, report: Report) -> None:
        super().__init__(algo, report)
        # Of the latest draws from the replay buffer. Holding the samples themselves would make work
        # for the garbage collector.
        self._drawn: deque[Origins] = deque(maxlen=_DRAWS_REMEMBERED)
        self._gamma, self._sequences = 1.0, False
        self._buffer = getattr(algo, "local_replay_buffer", None)
        if (aggregators := aggregator_manager(algo)) is not None:
            patches.wrap(aggregators, "foreach_actor_async", self._around_aggregating)
        elif getattr(algo, "learner_group", None) is not None:
            # This goes first, so that it sees the shaped copies.
            follow_cuts(algo, patches, report)
            patches.wrap(algo.learner_group, "update", self._around_update)
        if hasattr(self._buffer, "episode_id_to_index"):
            patches.wrap(self._buffer, "sample", self._around_draw)

    def for_runners(self, options: Options) -> Options:
        wanted = any(name in OBSERVATIONS for name in asked_for(self.reward))
        noted = wanted and has_own_env_connector(self._algo.config)
        return replace(super().for_runners(options), true_observations=noted)

    def shaped(self, episodes: Sequence[Any]) -> list[Any]:
        """Copies with the batch columns and the new rewards."""
        copies = [editable_copy(episode) for episode in episodes]
        read: list[tuple[Any, InfoColumn, list[Array | None]]] = []
        drawn = {id(step): (own, at) for draw in self._drawn for own, at, step in zip(*draw)}
        asked = asked_for(self.reward)
        for _, episode in agent_episodes(copies):
            if not len(episode):
                continue
            origin = drawn.get(id(episode.custom_data.get(ORIGIN)))
            earlier, steps, summed = self._source_steps(episode, origin, asked)
            for column in self._columns.values():
                if column.name in episode.extra_model_outputs:
                    raise name_taken(column.name)
                values = [column.read(step.info) for step in steps[: len(episode)]]
                before = [_unless_failing(column.read, None, step.info) for step in earlier]
                read.append((episode, column, before + values))
            if self.reward is not None:
                shaped = [self._new_reward(*step) for step in steps]
                if summed:
                    shaped = [sum(self._gamma**k * reward for k, reward in enumerate(shaped))]
                buffer = episode.rewards
                data = [
                    *buffer.data[: buffer.lookback - len(earlier)],
                    *(_unless_failing(self._new_reward, step.reward, *step) for step in earlier),
                    *shaped,
                ]
                buffer.data = np.array(data) if buffer.finalized else data
        # Only now is each column's shape known.
        defaults = {name: column.filled([None])[0] for name, column in self._columns.items()}
        for episode, column, values in read:
            episode.custom_data[COLUMN_DEFAULTS] = defaults
            # RLlib cuts a game between learners only if all its outputs have one lookback, and the
            # same keys as those of a move that awaits its answer. Neither is a row of the batch.
            lookback = episode.actions.lookback
            unknown = [None] * (lookback + len(episode) - len(values))
            episode.extra_model_outputs[column.name] = InfiniteLookbackBuffer(
                column.filled([*unknown, *values]), lookback
            )
        for episode in copies:
            waiting = waiting_outputs(episode)
            waiting.update({agent: {**own, **defaults} for agent, own in waiting.items()})
        return copies

    def _obstacle(self) -> str | None:
        if self._algo.config.is_offline:
            return "it reads ready-made batches. Change the data itself instead"
        if hasattr(self._algo, "replay_buffer"):
            return "it draws ready-made batches. Wrap the env instead"
        return None

    def _around_draw(self, sample: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        samples = sample(*args, **kwargs)
        try:
            if isinstance(samples, list):
                self._gamma = kwargs.get("gamma", 0.99)
                # Only the plain single-agent buffer draws sequences.
                self._sequences = bool(kwargs.get("batch_length_T")) and not (
                    is_multi_agent(self._buffer) or is_prioritized(self._buffer)
                )
                self._drawn.append(origins(self._buffer, samples, sequences=self._sequences))
                for each, step in zip(samples, self._drawn[-1].steps):
                    each.custom_data[ORIGIN] = step
        except Exception as error:  # noqa: BLE001 - this runs inside the user's train step
            consequence = "rlinspect could not trace replay samples to their steps."
            self._report.error("origins", consequence, error)
        return samples

    def _around_update(self, update: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        # A TrainingData has the same fields as the call has keywords.
        given = vars(kwargs["training_data"]) if kwargs.get("training_data") else kwargs
        try:
            for name, shape in (("episodes", self.shaped), ("episodes_refs", self._shaped_refs)):
                if self.active and given.get(name):
                    given[name] = shape(given[name])
        except RLInspectError:
            forget_draws(self._buffer)
            raise
        return update(*args, **kwargs)

    def _around_aggregating(self, send: Callable[..., int], func: Any, **options: Any) -> int:
        if self.active and func == "get_batch":
            packs = (self._shaped_refs(own["episode_refs"]) for own in options["kwargs"])
            options["kwargs"] = [{"episode_refs": refs} for refs in packs]
        return send(func, **options)

    def _shaped_refs(self, refs: list[Any]) -> list[Any]:
        """They stay references: RLlib shares those out whole, but would cut plain episodes."""
        lists = [_fetched(ref) for ref in refs]
        shaped = iter(self.shaped(list(chain.from_iterable(lists))))
        return [ray.put(list(islice(shaped, len(episodes)))) for episodes in lists]

    def _new_reward(self, reward: float, info: Any, more: dict[str, Any] | None) -> float:
        assert self.reward is not None
        if more is None:
            self._report.notice(
                "unnoted-observations",
                "Some steps were sampled before set_reward was called, or were added by hand, so "
                "they keep the env's reward. Your function asks for the env's observation, and "
                "RLlib has only what your connectors made of it.",
            )
            return reward
        return require_reward(new_reward(self.reward, reward, info, more))

    def _source_steps(
        self, episode: Any, origin: tuple[Any, int] | None, asked: Sequence[str]
    ) -> tuple[list[_Step], list[_Step], bool]:
        """The steps behind an episode's lookback and its rows, and if those make one n-step row."""
        stored, start, count, summed = episode, 0, len(episode), False
        if origin is not None:
            stored, start = origin
            if summed := not self._sequences:
                count = min(
                    int(episode.extra_model_outputs["n_step"].data[-1]), len(stored) - start
                )
        back = min(episode.rewards.lookback, start + stored.rewards.lookback)
        first, stop = start - back, start + count
        rewards = stored.get_rewards(slice(first, stop), neg_index_as_lookback=True)
        infos = stored.get_infos(slice(first + 1, stop + 1), neg_index_as_lookback=True)
        steps = [
            _Step(reward, _less_obs(info), self._more(stored, t, asked) if asked else {})
            for t, reward, info in zip(range(first, stop), rewards, infos)
        ]
        return steps[:back], steps[back:], summed

    def _more(self, episode: Any, t: int, asked: Sequence[str]) -> dict[str, Any] | None:
        """What a reward function asks of a step, in the env's units."""
        config = self._algo.config
        agent = episode.agent_id if config.is_multi_agent else None
        found = {"agent_id": agent, "module_id": episode.module_id or DEFAULT_MODULE_ID}
        if "action" in asked:
            space = self._algo.spaces[INPUT_ENV_SINGLE_SPACES][1]
            chosen = episode.get_actions(t, neg_index_as_lookback=True)
            found["action"] = env_action(chosen, space if agent is None else space[agent], config)
        for name, place in zip(OBSERVATIONS, (t, t + 1)):
            if name in asked and not has_own_env_connector(config):
                found[name] = episode.get_observations(place, neg_index_as_lookback=True)
            elif name in asked:
                info = episode.get_infos(place, neg_index_as_lookback=True) or {}
                if ENV_OBS not in info:
                    return None
                found[name] = info[ENV_OBS]
        return {name: found[name] for name in asked}


def _less_obs(info: Any) -> Any:
    info = info or {}
    return (
        {key: value for key, value in info.items() if key != ENV_OBS} if ENV_OBS in info else info
    )
