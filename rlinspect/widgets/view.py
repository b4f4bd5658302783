"""What the dashboard asks of a view."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, ClassVar

if TYPE_CHECKING:
    from ..inspector import Inspector
    from .dashboard import Dashboard


class View:
    """Publishes parts to `static/<name>_view.js`, whose requests arrive as `on_<action>` calls.

    The dashboard's lock is held for each call, and an exception is shown in the dashboard. So a
    view never waits for the gap between train steps: it uses `Dashboard.in_gap`.
    """

    name: ClassVar[str]
    # The text of its tab. A view without one is always shown, above the tabs.
    title: ClassVar[str | None] = None
    parts: ClassVar[tuple[str, ...]]

    def __init__(self, dashboard: Dashboard, inspector: Inspector) -> None:
        self.dashboard, self.inspector, self.store = dashboard, inspector, inspector._store

    def available(self) -> bool:
        """Whether the view has a place in this dashboard now."""
        return True

    def refresh(self) -> None:
        """Publish what has changed, without moving what the user is looking at."""
        raise NotImplementedError

    def trains_offline(self) -> bool:
        return self.inspector._connection is not None and self.inspector._offline._applies

    def how_to_get_episodes(self) -> str:
        """The advice for a view that has none to show."""
        if self.inspector._connection is None:
            return "This recording is not attached, so no more will come."
        if self.trains_offline():
            return (
                "This algorithm trains on files, whose episodes are in the Datasets tab. "
                "Those of algo.evaluate() appear here."
            )
        return "Press Train, or run algo.train() or algo.evaluate()."

    def publish(self, part: str, payload: Any) -> None:
        """Send a part, unless the browser has just that already."""
        setattr(self.dashboard, f"{self.name}_{part}", payload)
