"""The columns and the reward function that the user has set."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from ray.rllib.core.columns import Columns

from ...capture.arguments import takes
from ...capture.options import Options
from ...errors import ArgumentError, NotFoundError, UnsupportedError, suggestion
from ...model.report import Report
from ...tracebacks import Failure
from ..remote.rewards import (
    KEYWORDS,
    NotANumber,
    RewardFunction,
    as_numbers,
    asked_for,
    keyword_parameters,
)
from ..shipping import user_error
from .info_column import InfoColumn, name_taken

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
        "env_t",
    }
)


class Shaping(ABC):
    def __init__(self, algo: Any, report: Report) -> None:
        self.reward: RewardFunction | None = None
        self._algo, self._report = algo, report
        self._columns: dict[str, InfoColumn] = {}

    @property
    def active(self) -> bool:
        return bool(self._columns or self.reward)

    def for_runners(self, options: Options) -> Options:
        return replace(options, true_infos=self.active)

    def add_column(self, name: str, function: Callable[[Any], Any] | None, default: Any) -> None:
        self._require_reach("add_batch_column")
        if not isinstance(name, str) or not name:
            raise ArgumentError(f"A batch column's name is a string such as 'cost', not {name!r}.")
        if name in _RESERVED:
            raise name_taken(name)
        if function is not None and not takes(function, 1):
            raise ArgumentError(
                f"fn={function!r} is not a function of an info. For example: lambda info: "
                "info['cost']."
            )
        if (numeric := as_numbers(default)) is None:
            raise ArgumentError(f"default={default!r} is not numeric. Give a number, such as 0.0.")
        self._columns[name] = InfoColumn(name, function, numeric)

    def remove_column(self, name: str) -> None:
        if self._columns.pop(name, None) is None:
            raise NotFoundError(
                f"No batch column {name!r} was added.{suggestion(name, self._columns)} "
                f"The added ones are {list(self._columns)}."
            )

    def set_reward(self, function: RewardFunction | None) -> None:
        if function is not None:
            self._require_reach("set_reward")
            if not callable(function):
                raise ArgumentError(
                    "set_reward takes a function of a reward and an info, or None, not "
                    f"{function!r}. For example: lambda reward, info: reward - info['cost']."
                )
            for each in keyword_parameters(function):
                if each.name not in KEYWORDS and each.default is each.empty:
                    raise ArgumentError(
                        f"The function given to set_reward asks for {each.name!r}."
                        f"{suggestion(each.name, KEYWORDS)} It can have {', '.join(KEYWORDS)}."
                    )
            if not takes(function, 2, *asked_for(function)):
                raise ArgumentError(
                    "The function given to set_reward must take a reward and an info, and anything "
                    "else after a *. For example: lambda reward, info, *, obs: reward - abs(obs[0])."
                )
        self.reward = function

    def warn_of_unseen_keys(self) -> None:
        for column in self._columns.values():
            if column.missed and column.shape is None:
                self._report.notice(
                    f"unseen:{column.name}",
                    f"No info has had a value for the batch column {column.name!r}, so every row "
                    f"holds the default.{suggestion(column.name, column.keys_seen)} The infos had "
                    f"the keys {list(column.keys_seen)}.",
                )

    @abstractmethod
    def _obstacle(self) -> str | None:
        """Why this algorithm's steps cannot be shaped, and what to do instead."""

    def _require_reach(self, call: str) -> None:
        if reason := self._obstacle():
            raise UnsupportedError(
                f"{call} cannot reach this algorithm's episodes, because {reason}."
            )


def require_reward(result: float | Failure | NotANumber) -> float:
    if isinstance(result, Failure):
        raise user_error(result, "The function given to set_reward")
    if isinstance(result, NotANumber):
        raise ArgumentError(
            f"The function given to set_reward must return one number, and returned {result.shown}. "
            "The update was not made. Fix it, or call set_reward(None)."
        )
    return result
