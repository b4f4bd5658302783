"""Info columns and reward functions, applied on the driver to copies of what goes to the learners.

So the user's functions need not be picklable, and their errors come before any weight changes.
"""

from __future__ import annotations

import copy
from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from ray.rllib.core.columns import Columns
from ray.rllib.env.utils.infinite_lookback_buffer import InfiniteLookbackBuffer

from ..errors import ArgumentError, NotFoundError, RLInspectError, UnsupportedError, suggestion
from ..store.columns import Array
from ..store.problems import Problems
from .origins import Origin, origins
from .remote.learner_tap import ORIGIN, agent_episodes
from .remote.patches import Patches
from .remote.wire import Failure
from .shipping import user_error

_RESERVED = frozenset(
    {value for name, value in vars(Columns).items() if name.isupper()}
    | {"n_step", "weights", "weights_seq_no", "td_error", "batch_indexes"}
    # Columns that a captured batch adds.
    | {
        "episode_id",
        "kind",
        "iteration",
        "value",
        "raw_advantages",
        "importance_weights",
        "weights_lag",
    }
)
_MAX_KEYS_LISTED = 30
# A loop of one's own may draw several times before it updates.
_DRAWS_REMEMBERED = 8


@dataclass
class _InfoColumn:
    name: str
    function: Callable[[Any], Any] | None
    default: Array
    # Known once an info has had a value.
    shape: tuple[int, ...] | None = None
    keys_seen: dict[str, None] = field(default_factory=dict)
    missed: bool = False

    def read(self, info: Any) -> Array | None:
        try:
            value = _look_up(info, self.name) if self.function is None else self.function(info)
        except KeyError:
            value = None
        except Exception as error:
            raise user_error(
                Failure.of(error), f"The function of the batch column {self.name!r}"
            ) from error
        if value is None:
            self.missed = True
            if self.shape is None and len(self.keys_seen) < _MAX_KEYS_LISTED:
                self.keys_seen.update(dict.fromkeys(map(str, info)))
            return None
        numeric = _as_numbers(value)
        if numeric is None or numeric.shape != (
            numeric.shape if self.shape is None else self.shape
        ):
            wanted = "numbers" if numeric is None else f"the shape {self.shape} at every step"
            raise ArgumentError(
                f"The batch column {self.name!r} needs {wanted}, but an info gave {value!r:.80}. "
                "No weight has changed. Convert it with add_batch_column(name, fn), or remove "
                "the column."
            )
        self.shape = numeric.shape
        return numeric

    def filled(self, values: list[Array | None]) -> Array:
        shape = self.default.shape if self.shape is None else self.shape
        default = np.broadcast_to(self.default, shape)
        return np.array([default if value is None else value for value in values], np.float32)


def _look_up(info: Any, name: str) -> Any:
    if name in info:
        return info[name]
    for key in name.split("."):
        info = info.get(key) if isinstance(info, Mapping) else None
    return info


def _as_numbers(value: Any) -> Array | None:
    try:
        array = np.asarray(value)
    except ValueError:
        return None
    return array if array.dtype.kind in "biuf" else None


def _copied(episode: Any) -> Any:
    """A copy that the learner connectors can edit, sharing only what they replace rather than change."""
    clone = copy.copy(episode)
    if hasattr(episode, "agent_episodes"):
        clone.agent_episodes = {
            agent: _copied(own) for agent, own in episode.agent_episodes.items()
        }
        return clone

    def own(buffer: Any) -> Any:
        buffer = copy.copy(buffer)
        buffer.data = list(buffer.data) if isinstance(buffer.data, list) else buffer.data
        return buffer

    for name in ("observations", "actions", "rewards", "infos"):
        setattr(clone, name, own(getattr(episode, name)))
    clone.extra_model_outputs = {key: own(b) for key, b in episode.extra_model_outputs.items()}
    return clone


class Shaping:
    """It also tells the learner which stored step each replay sample came from."""

    def __init__(self, algo: Any, patches: Patches, problems: Problems) -> None:
        self.reward: Callable[[float, Any], Any] | None = None
        self._algo, self._problems = algo, problems
        self._columns: dict[str, _InfoColumn] = {}
        # Of the latest draws from the replay buffer, by each sample's id(): the sample, its origin.
        self._drawn: ChainMap[int, tuple[Any, Origin]] = ChainMap()
        self._gamma, self._sequences = 1.0, False
        self._buffer = getattr(algo, "local_replay_buffer", None)
        if getattr(algo, "learner_group", None) is not None:
            patches.wrap(algo.learner_group, "update", self._around_update)
        if hasattr(self._buffer, "episode_id_to_index"):
            patches.wrap(self._buffer, "sample", self._around_draw)

    @property
    def active(self) -> bool:
        return bool(self._columns or self.reward)

    def add_column(self, name: str, function: Callable[[Any], Any] | None, default: Any) -> None:
        self._require_episodes("add_batch_column")
        if not isinstance(name, str) or not name:
            raise ArgumentError(f"A batch column's name is a string such as 'cost', not {name!r}.")
        if name in _RESERVED:
            raise _name_taken(name)
        if function is not None and not callable(function):
            raise ArgumentError(
                f"fn={function!r} is not a function of an info. For example: lambda info: "
                "info['cost']."
            )
        if (numeric := _as_numbers(default)) is None:
            raise ArgumentError(f"default={default!r} is not numeric. Give a number, such as 0.0.")
        self._columns[name] = _InfoColumn(name, function, numeric)

    def remove_column(self, name: str) -> None:
        if self._columns.pop(name, None) is None:
            raise NotFoundError(
                f"No batch column {name!r} was added.{suggestion(name, self._columns)} "
                f"The added ones are {list(self._columns)}."
            )

    def set_reward(self, function: Callable[[float, Any], Any] | None) -> None:
        if function is not None:
            self._require_episodes("set_reward")
            if not callable(function):
                raise ArgumentError(
                    "set_reward takes a function of a reward and an info, or None, not "
                    f"{function!r}. For example: lambda reward, info: reward - info['cost']."
                )
        self.reward = function

    def warn_of_unseen_keys(self) -> None:
        for column in self._columns.values():
            if column.missed and column.shape is None:
                self._problems.notice(
                    f"unseen:{column.name}",
                    f"No info has had a value for the batch column {column.name!r}, so every row "
                    f"holds the default.{suggestion(column.name, column.keys_seen)} The infos had "
                    f"the keys {list(column.keys_seen)}.",
                )

    def _require_episodes(self, call: str) -> None:
        config = self._algo.config
        if config.num_aggregator_actors_per_learner:
            reason = "aggregator actors make the batches. Set num_aggregator_actors_per_learner=0"
        elif config.is_offline or not config.enable_env_runner_and_connector_v2:
            reason = "it reads ready-made batches. Change the data itself instead"
        elif hasattr(self._algo, "replay_buffer"):
            reason = "it draws ready-made batches. Wrap the env instead"
        else:
            return
        raise UnsupportedError(f"{call} cannot reach this algorithm's episodes, because {reason}.")

    def _around_draw(self, sample: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        samples = sample(*args, **kwargs)
        self._drawn = ChainMap({}, *self._drawn.maps[: _DRAWS_REMEMBERED - 1])
        try:
            if isinstance(samples, list):
                self._gamma = kwargs.get("gamma", 0.99)
                # Only the plain single-agent buffer draws sequences.
                self._sequences = bool(kwargs.get("batch_length_T")) and not (
                    hasattr(self._buffer, "_module_to_indices")
                    or hasattr(self._buffer, "_sum_segment")
                )
                for each, origin in zip(
                    samples, origins(self._buffer, samples, sequences=self._sequences)
                ):
                    each.custom_data[ORIGIN] = origin.episode_id, origin.t
                    self._drawn[id(each)] = each, origin
        except Exception as error:  # noqa: BLE001 - this runs inside the user's train step
            message = (
                f"rlinspect could not trace replay samples to their steps. {Failure.of(error)}"
            )
            self._problems.error("origins", message)
        return samples

    def _around_update(self, update: Callable[..., Any], **kwargs: Any) -> Any:
        data = kwargs.get("training_data")
        try:
            if self.active and data is not None:
                data.solve_refs()
                data.episodes = data.episodes and self._shaped(data.episodes)
            elif self.active and kwargs.get("episodes"):
                kwargs["episodes"] = self._shaped(kwargs["episodes"])
        except RLInspectError:
            # This draw gets no priorities, and a multi-agent buffer would expect them with the next.
            for drawn in getattr(self._buffer, "_module_to_last_sampled_indices", {}).values():
                drawn.clear()
            raise
        return update(**kwargs)

    def _shaped(self, episodes: Sequence[Any]) -> list[Any]:
        copies = [_copied(episode) for episode in episodes]
        read: list[tuple[Any, _InfoColumn, list[Array | None]]] = []
        for (_, original), (_, episode) in zip(agent_episodes(episodes), agent_episodes(copies)):
            if not len(episode):
                continue
            rewards, infos, summed = self._source_steps(original)
            for column in self._columns.values():
                if column.name in episode.extra_model_outputs:
                    raise _name_taken(column.name)
                read.append(
                    (episode, column, [column.read(info) for info in infos[: len(episode)]])
                )
            if self.reward is not None:
                shaped = [
                    self._new_reward(float(reward), info) for reward, info in zip(rewards, infos)
                ]
                if summed:
                    shaped = [sum(self._gamma**k * reward for k, reward in enumerate(shaped))]
                buffer = episode.rewards
                data = [*buffer.data[: buffer.lookback], *shaped]
                buffer.data = np.array(data) if buffer.finalized else data
        # Only now is each column's shape known.
        for episode, column, values in read:
            episode.extra_model_outputs[column.name] = InfiniteLookbackBuffer(column.filled(values))
        return copies

    def _source_steps(self, episode: Any) -> tuple[Sequence[float], list[Any], bool]:
        """The rewards and infos behind an episode's rows, and whether they make one n-step row."""
        stored, start, count, summed = episode, 0, len(episode), False
        if id(episode) in self._drawn:
            stored, start, *_ = self._drawn[id(episode)][1]
            if summed := not self._sequences:
                count = min(
                    int(episode.extra_model_outputs["n_step"].data[-1]), len(stored) - start
                )
        infos = stored.get_infos(slice(start + 1, start + count + 1))
        return (
            stored.get_rewards(slice(start, start + count)),
            [info or {} for info in infos],
            summed,
        )

    def _new_reward(self, reward: float, info: Any) -> float:
        assert self.reward is not None
        try:
            shaped = self.reward(reward, info)
        except Exception as error:
            raise user_error(Failure.of(error), "The function given to set_reward") from error
        number = _as_numbers(shaped)
        if number is None or number.size != 1:
            raise ArgumentError(
                "The function given to set_reward must return one number, and returned "
                f"{shaped!r:.80}. No weight has changed. Fix it, or call set_reward(None)."
            )
        return float(number.item())


def _name_taken(name: str) -> ArgumentError:
    return ArgumentError(
        f"Train batches already have a column {name!r}. Choose another name, and read the info "
        f"with a function: add_batch_column('my_{name}', lambda info: info[{name!r}])."
    )
