"""Two sets of episodes side by side."""

from __future__ import annotations

import html
from collections.abc import Hashable, Iterable
from functools import cached_property
from typing import TYPE_CHECKING

import pandas as pd

from ..figures.style import as_plotly
from ..store.store import Store
from ..tables.differences import Pair
from .pairs import mean_interval, pair_table, shared_seeds, verdict_on
from .sides import DEFAULT_LINES, Sides

if TYPE_CHECKING:
    import plotly.graph_objects as go


class Comparison:
    """What `episodes.compare(other)` returns. It keeps both sides as they were at that moment."""

    def __init__(self, sides: Sides, episodes: Pair, stores: tuple[Store, Store]) -> None:
        self._sides, self.names = sides, sides.names
        self._episodes, self._stores = episodes, stores

    @cached_property
    def pairs(self) -> pd.DataFrame:
        """One row for each `seed` that both sides have, as two calls of `rollout` give them.

        It has each side's return, their `difference` (the first less the second), and `diverges_at`,
        the first step at which their actions differ.
        """
        return pair_table(self._episodes, self._sides.steps, self.names)

    def interval(self, confidence: float = 0.95) -> tuple[float, float]:
        """Tell how sure the difference between two rollouts is, by Student's t.

        Args:
            confidence: The interval's level, between 0 and 1.

        Returns:
            The lowest and the highest likely mean of `pairs["difference"]`.

        Examples:
            >>> greedy, exploring = rlinspect.rollout(algo), rlinspect.rollout(algo, explore=True)
            >>> low, high = greedy.compare(exploring).interval(0.9)
        """
        return mean_interval(self.pairs["difference"].to_numpy(), confidence)

    @property
    def differences(self) -> pd.DataFrame:
        """One row for each observation, action, reward, info and state column, the most unlike first.

        `difference` runs from 0, for the same distribution over steps, to 1, for no overlap. A row
        such as "last info.success" compares the episodes' last steps only.
        """
        return self._sides.differences

    def summary(self) -> pd.DataFrame:
        """Sum up both sides.

        Returns:
            One row for each side: its size, its mean return and length, and the share that
            terminated. The last three cover only whole, finished episodes, and are NaN for a side
            that has none.

        Examples:
            >>> ins.episodes.best(5).compare(ins.episodes.worst(5)).summary()
        """
        return self._sides.summary()

    def for_agent(self, agent_id: Hashable) -> Comparison:
        """Compare just one agent's steps. Without this, agents are pooled.

        Args:
            agent_id: The env's name for the agent.

        Returns:
            The same comparison for that agent.

        Examples:
            >>> ins.episodes.best(5).compare(ins.episodes.worst(5)).for_agent("a").differences
        """
        return Comparison(
            Sides(*self._sides.steps, self.names, agent=agent_id), self._episodes, self._stores
        )

    def plot_trajectories(
        self, y: str | None = None, x: str = "t", *, lines: int = DEFAULT_LINES
    ) -> go.Figure:
        """Draw some episodes of each side as lines.

        Args:
            y: A numeric column of the step table. By default, the one that differs most.
            x: The column to draw it over. With another than "t", the lines are paths.
            lines: The most episodes to draw of each side.

        Returns:
            A plotly figure.

        Examples:
            >>> ins.episodes.best(5).compare(ins.episodes.worst(5)).plot_trajectories("obs[2]")
        """
        return as_plotly(self._sides.trajectories(y, x, lines))

    def plot_distributions(self, columns: str | Iterable[str] | None = None) -> go.Figure:
        """Draw both sides' histograms.

        Args:
            columns: Columns of the step table. By default, the actions and infos that differ most.

        Returns:
            A plotly figure.

        Examples:
            >>> ins.episodes.best(5).compare(ins.episodes.worst(5)).plot_distributions(["action"])
        """
        return as_plotly(self._sides.distributions(columns))

    def __repr__(self) -> str:
        ranking = self.differences.head(10).to_string(index=False, float_format="{:.6g}".format)
        summary = self.summary().to_string(float_format="{:.6g}".format)
        return "\n\n".join(filter(None, [summary, self._verdict(), ranking]))

    def _repr_html_(self) -> str:
        verdict = f"<p>{html.escape(text)}</p>" if (text := self._verdict()) else ""
        return self.summary().to_html() + verdict + self.differences.head(10).to_html(index=False)

    def _verdict(self) -> str:
        if not shared_seeds(self._episodes):
            return ""
        return (
            f"{verdict_on(self.pairs, self.names)} rlinspect.browse plays each pair side by side."
        )
