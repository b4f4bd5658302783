"""The episodes that one call of `branch` made, and how they turned out."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ..episodes import Episode, Episodes
from ..episodes.predicting import prediction_table
from ..figures.outcomes import outcomes_figure
from ..figures.style import Figure, as_plotly
from ..play.policy import Player, Policy
from ..randomness import kept_random_state
from ..store.store import Store
from ..tables.cells import rounded_text

if TYPE_CHECKING:
    import plotly.graph_objects as go

# Past this many different first actions, those of the policy share a row.
_MAX_ACTIONS = 20
_SAMPLED = "sampled"


class Branches(Episodes):
    """`Episodes` from one step of one parent, which can tell how each first action turned out."""

    def __init__(self, store: Store, t: int, player: Player, policy: Policy) -> None:
        super().__init__(store)
        self._t, self._player, self._policy = t, player, policy

    def outcomes(self) -> pd.DataFrame:
        """Tell how each first action turned out, and what the critic expected of it.

        Returns:
            One row for each first `action`, and with several agents for each who took one. It has
            the number of `branches`, and the `mean`, `std`, `min` and `max` of their discounted
            return from that step on. The critic's `estimate` of that is the action's Q-value, or
            its reward and the discounted value of the next step. `value` is the critic's for the
            step itself.

        Examples:
            >>> ins.branch(ins.episodes.worst()[0], 3, n=10, explore=True).outcomes()
        """
        firsts = self._firsts
        grouped = firsts.groupby([n for n in ("agent_id", "action") if n in firsts], sort=False)
        returns = grouped["return"].agg(["size", "mean", "std", "min", "max"])
        table = returns.join(grouped[["estimate", "value"]].mean().dropna(axis=1, how="all"))
        return table.rename(columns={"size": "branches"}).reset_index()

    def plot(self) -> go.Figure:
        """Draw each branch's discounted return by its first action, beside the critic's estimate.

        Returns:
            A plotly figure.

        Examples:
            >>> ins.branch(ins.episodes.worst()[0], 3, n=10, explore=True).plot()
        """
        return as_plotly(figure_of(self))

    def _repr_html_(self) -> str:
        outcomes = self.outcomes().to_html(index=False) if len(self) > 1 else ""
        return outcomes + super()._repr_html_()

    @cached_property
    def _firsts(self) -> pd.DataFrame:
        names = ["agent_id", "action", "return", "estimate", "value"]
        rows = [row for episode in self for row in self._first_decisions(episode)]
        table = pd.DataFrame(rows, columns=names).astype({"action": object})
        for _, own in table.groupby("agent_id", dropna=False, sort=False)["action"]:
            if own.nunique() > _MAX_ACTIONS or (own.nunique() == len(own) > 1 and _is_text(own)):
                table.loc[own.index, "action"] = _SAMPLED
        table = table.sort_values("action", key=lambda own: own.map(_sortable), kind="stable")
        return table.drop(columns="agent_id") if table["agent_id"].isna().all() else table

    def _first_decisions(self, episode: Episode) -> Iterator[tuple[Any, ...]]:
        if self._t >= episode.t_started + len(episode):
            return
        said, gamma = self._predictions(episode), self._policy.gamma
        steps = episode[self._t - episode.t_started]
        for agent, step in (steps if episode.agents else {None: steps}).items():
            record = episode.agents.get(agent, episode)
            rewards = record.rewards[step.t - record[0].t :]
            own = said[said["agent_id"] == agent] if "agent_id" in said else said
            now, then = (own[own["t"] == t].to_dict("records") for t in (step.t, step.t + 1))
            action = _shown(step.action)
            outputs = (now or [{}])[0]
            later = 0 if step.terminated else (then or [{}])[0].get("value", np.nan)
            value = outputs.get("value", np.nan)
            by_value = np.nan if np.isnan(value) else step.reward + gamma * later
            estimate = outputs.get("q", outputs.get(f"q[{action}]", by_value))
            yield agent, action, rewards @ gamma ** np.arange(len(rewards)), estimate, value

    def _predictions(self, episode: Episode) -> pd.DataFrame:
        if not self._policy.has_network:
            return pd.DataFrame(columns=["t"])
        with kept_random_state():
            return prediction_table(episode, lambda data, _: self._player.predict(data))


def figure_of(branches: Branches) -> Figure:
    return outcomes_figure(branches._firsts)


def _shown(action: Any) -> Hashable:
    """A whole number stays one, and any other action becomes text."""
    return int(action) if isinstance(action, (int, np.integer)) else rounded_text(action)


def _is_text(actions: pd.Series) -> bool:
    return isinstance(actions.iloc[0], str)


def _sortable(action: Hashable) -> str:
    return action if isinstance(action, str) else f"{action:020}"
