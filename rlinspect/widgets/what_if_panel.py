"""What can be asked of the open step: its frames, what its action rests on, and a branch."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal, TypedDict

import numpy as np

from ..checks.words import indexed
from ..episodes import Episode
from ..figures.shares import shares_figure
from ..figures.style import Figure
from ..model.columns import is_image
from ..model.packet import OBS
from ..model.values import leaves, path_name
from ..tables.cells import short_id
from ..workspace import Workspace
from .branch_panel import BranchPanel
from .component import Component, Part
from .payload import figure_payload, shorten
from .pictures import as_url, overlaid
from .view import Host

_MAX_IMAGES = 4


class Offer(TypedDict):
    # The Python of each button that can be pressed, with {t} for the step: render, explain, branch.
    buttons: dict[str, str]
    # The last step that has an action.
    last: int


class Explanation(TypedDict):
    t: int
    target: Literal["action", "value"]
    bars: Figure | None
    # Each image's name and URL.
    images: list[tuple[str, str]]


class WhatIfPanel(Component):
    offer = Part[Offer]()
    # That of the button that was last pressed.
    code = Part[str]()
    explanation = Part[Explanation]()
    branch: BranchPanel

    def __init__(
        self,
        parent: Component,
        dashboard: Host,
        workspace: Workspace,
        show_frames: Callable[[Any, int], None],
    ) -> None:
        super().__init__(parent.widget, f"{parent.path}_what_if")
        self._dashboard, self._what_if, self._show_frames = (
            dashboard,
            workspace.what_if,
            show_frames,
        )
        self.branch = BranchPanel(self, dashboard, workspace)
        self._episode: Episode | None = None
        self._frames: Any = None

    def open(self, episode: Episode | None) -> None:
        self._episode, self._frames = episode, episode and episode.frames
        self.branch.on_close()
        self.code = self.explanation = None
        self._publish_offer()

    def grow(self, episode: Episode) -> None:
        """The open episode has more steps now."""
        self._episode, self._frames = episode, episode.frames
        self._publish_offer()

    def on_render(self, t: int) -> None:
        def render(episode: Episode) -> None:
            self.code = self._lines(episode)["render"]
            self._frames = self._what_if.render(episode)
            self._show_frames(self._frames, t)
            self._publish_offer()

        self._act("render the episode", render)

    def on_explain(self, t: int, target: Literal["action", "value"] = "action") -> None:
        def explain(episode: Episode) -> None:
            self.code = self._lines(episode, target)["explain"].replace("{t}", str(t))
            shares = self._what_if.explain(episode, t, target, None, None)
            steps = episode[t - episode.t_started]
            if not episode.agents:
                shares, steps = {None: shares}, {None: steps}
            self.explanation = _explanation(t, target, shares, steps)

        self._act("explain the step", explain)

    def on_hide(self) -> None:
        self.code = self.explanation = None

    def on_branch(self, t: int) -> None:
        def branch(episode: Episode) -> None:
            self.branch.open(episode, self._episode_code(episode), t, self._frames)
            self.on_hide()

        self._act("branch", branch)

    def _act(self, label: str, action: Callable[[Episode], None]) -> None:
        """By the time a train step has ended, another episode may be open."""
        episode = self._episode

        def act() -> None:
            if episode is not None and self._episode is not None and episode.id == self._episode.id:
                action(self._episode)

        self._dashboard.in_gap(label, act)

    def _episode_code(self, episode: Episode) -> str:
        return f"{self._dashboard.inspector_name()}.episodes[{short_id(episode.id)!r}]"

    def _lines(self, episode: Episode, target: str = "action") -> dict[str, str]:
        name, own = self._dashboard.inspector_name(), self._episode_code(episode)
        more = "" if target == "action" else f", target={target!r}"
        return {
            "render": f"{name}.render({own})",
            "explain": f"{name}.explain({own}, {{t}}{more})",
            "branch": f"{name}.branch({own}, {{t}})",
        }

    def _publish_offer(self) -> None:
        episode = self._episode
        if episode is None or episode.phase == "offline" or not self._what_if.has_env:
            self.offer = None
            return
        replays = not episode.t_started
        can = {
            "render": replays and self._frames is None,
            "explain": self._what_if.has_network,
            "branch": replays,
        }
        lines = {name: line for name, line in self._lines(episode).items() if can[name]}
        self.offer = {"buttons": lines, "last": episode.t_started + len(episode) - 1}


def _explanation(t: int, target: Any, shares: dict[Any, Any], steps: dict[Any, Any]) -> Explanation:
    bars, images = dict[str, float](), []
    for agent, own in shares.items():
        shown = dict(leaves(steps[agent].obs, OBS))
        for path, leaf in leaves(own, OBS):
            name, values = f"{agent}: " * (agent is not None) + path_name(path), np.asarray(leaf)
            image = np.asarray(shown.get(path))
            if is_image(image.shape, image.dtype) and _same_size(image, values):
                images.append(
                    (shorten(name, 60), as_url(overlaid(image, np.nan_to_num(values)))[0])
                )
                continue
            if image.shape != values.shape:
                name = name.replace("obs", "input", 1)
            known = (index for index in np.ndindex(values.shape) if np.isfinite(values[index]))
            bars |= {indexed(name, at): float(values[at]) for at in known}
    figure = figure_payload(shares_figure(bars, target)) if bars else None
    return {"t": t, "target": target, "bars": figure, "images": images[:_MAX_IMAGES]}


def _same_size(image: Any, shares: Any) -> bool:
    """Stacked frames have more channels than the observation."""
    return image.shape == shares.shape or (shares.ndim == 3 and image.shape[:2] == shares.shape[:2])
