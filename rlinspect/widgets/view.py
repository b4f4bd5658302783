"""What the dashboard asks of a view."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager
from typing import Any, ClassVar, Protocol

import pandas as pd

from ..model.batch import StoredBatch
from ..workspace import Workspace
from .component import Component


class Host(Protocol):
    """What a view may ask of the `Dashboard`, which describes each call."""

    def show(self, view: str) -> None: ...
    def show_step(self, episode_id: str, t: int = 0, agent_id: Hashable = None) -> None: ...
    def show_row(self, row: pd.Series) -> None: ...
    def show_batch_row(self, batch: StoredBatch, module_id: Hashable, row: int) -> None: ...
    def show_iteration(self, iteration: int) -> None: ...
    def compare_selection(self) -> None: ...
    def inspector_name(self) -> str: ...
    def in_gap(self, label: str, action: Callable[[], Any]) -> None: ...
    def acting(self) -> AbstractContextManager[None]: ...


class View(Component):
    """The Python side of `static/<name>_view.js`.

    The dashboard's lock is held for each call, and an exception is shown in the dashboard. So a
    view never waits for the gap between train steps: it uses `Dashboard.in_gap`.
    """

    name: ClassVar[str]
    # The text of its tab. A view without one is always shown, above the tabs.
    title: ClassVar[str | None] = None

    def __init__(self, dashboard: Host, workspace: Workspace) -> None:
        super().__init__(dashboard, self.name)
        self.dashboard, self.workspace, self.store = dashboard, workspace, workspace.store

    def available(self) -> bool:
        """Whether the view has a place in this dashboard now."""
        return True

    def refresh(self) -> None:
        """Publish what has changed, without moving what the user is looking at."""
        raise NotImplementedError

    def trains_offline(self) -> bool:
        attachment = self.workspace.attachment
        return attachment is not None and attachment.connection.trains_offline

    def how_to_get_episodes(self) -> str:
        """The advice for a view that has none to show."""
        if self.workspace.envs is not None:
            return "Reset and step the env that rlinspect.record returned."
        if self.workspace.sweep:
            return "Waiting for the trials of tuner.fit()."
        if self.workspace.reader is not None:
            return "They appear here once the job has written some."
        if self.workspace.attachment is None:
            return "This recording is not attached, so no more will come."
        if self.trains_offline():
            return (
                "This algorithm trains on files, whose episodes are in the Datasets tab. "
                "Those of algo.evaluate() appear here."
            )
        return "Press Train, or run algo.train() or algo.evaluate()."
