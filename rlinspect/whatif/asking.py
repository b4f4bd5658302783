"""What a policy says of steps: its outputs, and the inputs that they rest on."""

from __future__ import annotations

from collections.abc import Hashable
from functools import cached_property
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
import pandas as pd

from ..episodes import AgentEpisode, Episode, Episodes
from ..episodes.from_table import observed_episodes
from ..episodes.predicting import output_columns, prediction_table
from ..episodes.scripts import script_of
from ..errors import ArgumentError, UnsupportedError
from ..model.columns import Array
from ..model.trajectory import EpisodeData
from ..play.envs import is_multi_agent, spaces_of
from ..play.policy import Policy
from ..play.script import Script
from ..progress import progress_bar
from ..tables.cells import to_pandas
from ..tables.steps import KEYS
from .explaining import in_shape_of

if TYPE_CHECKING:
    from ..rllib.connection import Connection
    from ..rllib.units import Units

Outputs = list[dict[str, Array]]


class Predictor(Protocol):
    def spaces(self, agent: Hashable) -> Any: ...
    def of_episode(self, episode: Episode) -> pd.DataFrame: ...
    def of_rows(self, episode: EpisodeData) -> Outputs:
        """For values in the env's units."""


class LiveAlgorithm:
    """The learner answers, so no env is made."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def spaces(self, agent: Hashable) -> Any:
        return self._units.env_spaces(agent)

    def of_episode(self, episode: Episode) -> pd.DataFrame:
        return prediction_table(episode, self._connection.predict)

    def of_rows(self, episode: EpisodeData) -> Outputs:
        return self._connection.predict(self._units.convert([episode])[0], "train")

    @cached_property
    def _units(self) -> Units:
        from ..rllib.new_stack.units import ConnectorUnits
        from ..rllib.old_stack.units import PolicyUnits

        connection = self._connection
        if connection.new_stack:
            return ConnectorUnits(connection)
        return PolicyUnits(connection, {}, multi_agent=connection.algo.config.is_multi_agent)


class OwnPlayer:
    """Any policy. It is shown the env's own observations, through its own connectors."""

    def __init__(self, policy: Policy, env: Any) -> None:
        if not policy.has_network:
            raise UnsupportedError(
                "A function only gives actions, so there is no more to ask it. Give a checkpoint, "
                "an Algorithm or an RLModule as policy=."
            )
        self._env, self._player = env, policy.player(env)

    def spaces(self, agent: Hashable) -> Any:
        self._require_kind(several=agent is not None)
        return spaces_of(self._env, agent)

    def of_episode(self, episode: Episode) -> pd.DataFrame:
        self._require_kind(several=bool(episode.agents))
        return prediction_table(episode, lambda *_: self._of(script_of(episode), episode.id))

    def of_rows(self, episode: EpisodeData) -> Outputs:
        return self._of(Script.of(episode), episode.id)

    def explain(self, episode: Episode, t: int, target: str) -> dict[Hashable, Any]:
        """For each agent that decides at env step `t`."""
        self._require_kind(several=bool(episode.agents))
        decisions = script_of(episode).told_to(self._player, t)[-1]
        return {
            agent: in_shape_of(self.spaces(agent)[0], self._player.explain(agent, decision, target))
            for agent, decision in decisions.items()
        }

    def _of(self, script: Script, episode_id: str) -> Outputs:
        return self._player.predict(script.as_seen_by(self._player, episode_id))

    def _require_kind(self, *, several: bool) -> None:
        if several != is_multi_agent(self._env):
            raise ArgumentError(
                f"These steps are of {'several agents' if several else 'one agent'}, and the policy's "
                "env is not. Give steps that were recorded from its kind of env."
            )


def first_episode(data: Any) -> Episode | None:
    if isinstance(data, Episodes):
        return next(iter(data), None)
    return Episode(data._snapshot) if isinstance(data, (Episode, AgentEpisode)) else None


def predict(data: Any, predictor: Predictor) -> pd.DataFrame:
    if isinstance(data, Episode):
        return predictor.of_episode(data)
    if isinstance(data, AgentEpisode):
        table = predictor.of_episode(Episode(data._snapshot))
        own = table[table["agent_id"] == data.agent_id]
        return own.dropna(axis=1, how="all").reset_index(drop=True)
    if isinstance(data, Episodes):
        tables = []
        with progress_bar("Predicting", "episodes") as advance:
            for episode in data:
                tables.append(predictor.of_episode(episode))
                advance(1, len(data) - len(tables))
        return pd.concat(tables or [pd.DataFrame(columns=["episode_id", "t"])], ignore_index=True)
    if isinstance(data, (pd.DataFrame, pd.Series)):
        return _of_table(data if data.ndim == 2 else data.to_frame().T.infer_objects(), predictor)
    raise ArgumentError(
        "predict takes an Episode such as ins.episodes[0], Episodes, one agent's record or a step "
        f"table, not a {type(data).__name__}."
    )


def _of_table(table: pd.DataFrame, predictor: Predictor) -> pd.DataFrame:
    parts = []
    for episode, places in observed_episodes(table, predictor.spaces):
        columns = output_columns(episode.trajectories, predictor.of_rows(episode))
        named = {name: to_pandas(column) for name, column in columns.items()}
        parts.append(pd.DataFrame(named, np.concatenate(places)))
    outputs = pd.concat(parts or [pd.DataFrame()]).sort_index()
    keys = table[[key for key in KEYS if key in table and key not in ("iteration", "phase")]]
    return pd.concat([keys.reset_index(drop=True), outputs], axis=1).set_axis(table.index)
