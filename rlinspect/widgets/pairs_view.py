"""The Pairs tab: two policies on the same seeds."""

from __future__ import annotations

from typing import TypedDict

import numpy as np

from ..episodes import Episodes
from ..episodes.pairs import verdict_on
from ..episodes.timelines import has_steps
from ..errors import RLInspectError
from ..store.index import has_trials
from ..tables.cells import short_id
from ..tables.episode_set import EpisodeSet
from ..workspace import Workspace
from .component import Part
from .frame_table import FrameTable
from .pair_panel import PairPanel
from .payload import MAX_CHOICES, shorten
from .view import Host, View


class Sides(TypedDict):
    trials: list[tuple[int, str]]
    chosen: list[int]
    verdict: str
    code: str


class PairsView(View):
    name = "pairs"
    title = "Pairs"
    sides = Part[Sides]()
    seeds: FrameTable
    pair: PairPanel

    def __init__(self, dashboard: Host, workspace: Workspace) -> None:
        super().__init__(dashboard, workspace)
        self.seeds = FrameTable(self, "seeds", self._open)
        self.pair = PairPanel(self, dashboard, workspace)
        self._chosen: list[int] = []

    def available(self) -> bool:
        with self.store.lock:
            return "seed" in self.store.last_infos.names and has_trials(self.store.episodes)

    def refresh(self) -> None:
        if not self._chosen:
            self.on_choose([0, min(1, len(self._trials()) - 1)])

    def on_choose(self, chosen: list[int]) -> None:
        trials, self._chosen = self._trials(), chosen
        names = self._names = trials[chosen[0]], trials[chosen[1]]
        self.seeds.clear()
        self.pair.close()
        try:
            one, other = map(self._episodes, names)
            pairs = one.compare(other, names).pairs
        except RLInspectError:
            verdict = "Choose two different trials that have a seed in common."
        else:
            verdict = verdict_on(pairs, names)
            order = np.argsort(-pairs["difference"].abs().to_numpy(), kind="stable")
            self.seeds.show(pairs.take(order), gaps=["diverges_at"])
            self.seeds.on_pick(0)
        first, second = map(self._code, names)
        self.sides = {
            "trials": [(index, shorten(name, 40)) for index, name in enumerate(trials)],
            "chosen": chosen,
            "verdict": shorten(verdict, 400),
            "code": f"{first}.compare({second}, {names!r}).pairs",
        }

    def _open(self, key: int) -> None:
        seed, sides = int(self.seeds.frame["seed"].iloc[key]), []
        for name in self._names:
            episode = self._episodes(name).filter(f"seed == {seed}")[0]
            code = f"{self.dashboard.inspector_name()}.episodes[{short_id(episode.id)!r}]"
            sides.append((name, code, episode))
        if all(has_steps(episode) for *_, episode in sides):
            self.pair.open(sides)
        else:
            self.pair.close()

    def _trials(self) -> list[str]:
        return list(EpisodeSet(self.store).column("trial").unique())[:MAX_CHOICES]

    def _episodes(self, trial: str) -> Episodes:
        with self.store.lock:
            every = EpisodeSet(self.store)
            return Episodes(every.narrowed(np.asarray(every.column("trial") == trial, bool)))

    def _code(self, trial: str) -> str:
        query = f"trial == {trial!r}"
        return f"{self.dashboard.inspector_name()}.episodes.filter({query!r})"
