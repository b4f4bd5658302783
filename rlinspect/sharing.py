"""Writes the page of `to_html`, and gives episodes the calls that need the layers above them."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from .checks import Checker
from .checks.finding import place_of
from .episodes import Episode, outer
from .tables.episode_set import EpisodeSet
from .whatif import WhatIf
from .workspace import Workspace

_EXTREMES = 3


def write_page_of(workspace: Workspace, path: Any, limit: Any) -> None:
    """With the selected episodes, or else those that are most worth a look."""
    from .widgets.page import write_page

    workspace.checker.run()
    chosen = workspace.selected if len(workspace.selected) else _telling(workspace)
    write_page(chosen, workspace.checker, workspace.title, path, limit)


def _telling(workspace: Workspace) -> EpisodeSet:
    """The best, the worst, those that findings point to, and the latest."""
    places = filter(None, map(place_of, workspace.checker.at_hand()))
    ids = [place.episode_id for place in places]
    with workspace.store.lock:
        everything = EpisodeSet(workspace.store)
        ranked, serials = everything.ranked().serials, everything.serials
        pointed = serials[list(everything.indexes(ids).values())]
    chosen = np.concatenate([ranked[:_EXTREMES], ranked[::-1][:_EXTREMES], pointed, serials[-1:]])
    return EpisodeSet(workspace.store, pd.unique(chosen))


def _write_page(episodes: EpisodeSet, path: Any, limit: Any) -> None:
    from .widgets.page import write_page

    checker = Checker(episodes.store, episodes.serials)
    checker.run()
    write_page(episodes, checker, f"{len(episodes):,} episodes", path, limit)


def _replayed_frames(episode: Episode, env: Any) -> Any:
    return WhatIf.of_episode(episode).render(episode, env=env)


outer.write_page, outer.replayed_frames = _write_page, _replayed_frames
