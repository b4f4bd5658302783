"""The Matchups tab: how each module did against each other one."""

from __future__ import annotations

from collections.abc import Hashable
from typing import TypedDict

from ..tables.episode_set import EpisodeSet
from ..tables.matchups import module_codes
from .component import Part
from .payload import shorten
from .view import View

_MAX_MODULES = 24


class Matrix(TypedDict):
    modules: list[str]
    # For each module and opponent: wins, draws and losses, or None if they never met.
    cells: list[list[tuple[int, int, int] | None]]
    # How many modules are left out, having played the fewest games.
    hidden: int
    query: str


class MatchupsView(View):
    name = "matchups"
    title = "Matchups"
    matrix = Part[Matrix]()
    _query = ""
    _modules: tuple[Hashable, ...] = ()

    def available(self) -> bool:
        with self.store.lock:
            return len(module_codes(self.store)) > 1

    def refresh(self) -> None:
        table = self._episodes(self._query).matchups()
        games = table.groupby("module", sort=False)["episodes"].sum()
        most = set(games.nlargest(_MAX_MODULES).index)
        self._modules = modules = tuple(module for module in games.index if module in most)
        results = {(row[0], row[1]): row[3:] for row in table.itertuples(index=False, name=None)}
        self.matrix = {
            "modules": [shorten(str(module), 40) for module in modules],
            "cells": [[results.get((one, other)) for other in modules] for one in modules],
            "hidden": len(games) - len(modules),
            "query": self._query,
        }

    def on_filter(self, query: str) -> None:
        # One with a mistake raises here, and the last good one stays.
        self._episodes(query.strip())
        self._query = query.strip()
        self.refresh()

    def on_games(self, row: int, column: int) -> None:
        games = self._episodes(self._query).between(self._modules[row], self._modules[column])
        self.workspace.select(games)
        self.dashboard.show("episodes")

    def _episodes(self, query: str) -> EpisodeSet:
        episodes = EpisodeSet(self.store)
        return episodes.matching(query) if query else episodes
