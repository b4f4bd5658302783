"""The episode of a batch's or a buffer's row, which opens beside the row's table."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Any

import pandas as pd

from ..episodes import Episodes
from ..errors import NotFoundError
from ..workspace import Workspace
from .episode_panel import EpisodePanel
from .view import View


class RowPanel(EpisodePanel):
    def __init__(self, parent: View, workspace: Workspace) -> None:
        super().__init__(parent, workspace)
        self._dashboard = parent.dashboard

    def open_row(self, row: Mapping[str, Any]) -> None:
        episode_id, t, agent_id = step_of(row)
        self._workspace.catch_up()
        with self._workspace.store.lock:
            held = Episodes(self._workspace.store)
            if episode_id not in held:
                raise NotFoundError(
                    f"The recording does not hold the episode {episode_id}: it was added or "
                    "loaded, came before attach, or was evicted to save memory."
                )
            episode = held[episode_id]
        self.open(episode, t, agent_id)
        self._row = row

    def on_close(self) -> None:
        self.close()

    def on_among_episodes(self) -> None:
        self._dashboard.show_row(self._row)


def step_of(row: Mapping[str, Any]) -> tuple[str, int, Hashable]:
    """The episode id, the step and the agent that a row names."""
    if pd.isna(row.get("episode_id")) or pd.isna(row.get("t")):
        raise NotFoundError(
            "This row is padding, or came ready-made, so it names no recorded step."
        )
    return row["episode_id"], int(row["t"]), row.get("agent_id")
