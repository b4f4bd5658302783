"""What each env's resets do, from one of its episodes to the next."""

from __future__ import annotations

import math
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from ..model.columns import Array, Blobs, Column, Dense, each_image, is_image_column
from ..model.packet import OBS
from ..model.recording import Line, Plot
from ..store.index import Fields
from .evidence import Check, Marks, SharesArrays, Verdict
from .finished import TRAIN, Finished
from .new_steps import NewSteps
from .run_settings import Facts
from .words import in_trial, plural

_ENVS_OF_A_RUNNER, _ENVS = 8, 64


class _Env(NamedTuple):
    trial: str
    runner: int
    number: int

    def __str__(self) -> str:
        return f"env {self.number} of runner {self.runner}"


def _by_env(
    episodes: Fields, wanted: Array, known: dict[_Env, Any]
) -> Iterator[tuple[_Env, Array]]:
    """The places of the wanted training episodes, for each env that is followed."""
    wanted = wanted & (episodes["phase"] == TRAIN) & (episodes["env_index"] < _ENVS_OF_A_RUNNER)
    names = zip(*(episodes[name][wanted].tolist() for name in ("trial", "runner", "env_index")))
    places = defaultdict(list)
    for name, place in zip(names, np.flatnonzero(wanted).tolist()):
        places[name].append(place)
    for (trial, runner, number), own in places.items():
        if (env := _Env(trial.decode(), runner, number)) in known or len(known) < _ENVS:
            yield env, np.array(own)


@dataclass
class _Lengths(SharesArrays):
    # Of the episodes up to the last long one, and of the short ones since.
    earlier: int = 0
    earlier_short: int = 0
    earlier_steps: int = 0
    short: int = 0
    short_steps: int = 0
    # The last lengths up to that long one, and the first short episodes after it.
    before: tuple[int, ...] = ()
    after: tuple[int, ...] = ()
    keys: Array = field(default_factory=lambda: Marks().keys)


class ShortEpisodes(Check):
    code = "short-episodes"
    _SHORT, _MIN_LONG, _STREAK, _MAX_SHARE, _ALWAYS = 2, 5, 20, 0.2, 50

    def __init__(self, facts: Facts) -> None:
        super().__init__(facts)
        self._envs: dict[_Env, _Lengths] = {}

    def see_finished(self, new: Finished) -> None:
        for env, places in _by_env(new.fields, np.ones(len(new.keys), bool), self._envs):
            own, lengths = self._envs.setdefault(env, _Lengths()), new["length"][places]
            if stop := int(np.flatnonzero(lengths > self._SHORT).max(initial=-1)) + 1:
                own = self._envs[env] = _Lengths(
                    own.earlier + own.short + stop,
                    own.earlier_short + own.short + int((lengths[:stop] <= self._SHORT).sum()),
                    own.earlier_steps + own.short_steps + int(lengths[:stop].sum()),
                    before=(*own.before, *own.after, *lengths[:stop].tolist())[-self._STREAK :],
                )
            own.short += len(places) - stop
            own.short_steps += int(lengths[stop:].sum())
            own.after = (*own.after, *lengths[stop:].tolist())[: self._STREAK]
            own.keys = np.concatenate([own.keys, new.keys[places[stop:]]])[: self._STREAK]

    def verdicts(self) -> Iterator[Verdict]:
        collapsed = {
            env: own
            for env, own in sorted(self._envs.items())
            if own.short >= self._STREAK and own.earlier_steps >= self._MIN_LONG * own.earlier > 0
        }
        # A policy that learns to end its episodes gets there by degrees.
        sudden = [
            e for e, own in collapsed.items() if own.earlier_short <= self._MAX_SHARE * own.earlier
        ]
        if collapsed:
            own = collapsed[env := (sudden or list(collapsed))[0]]
            lengths = [*own.before, *own.after]
            first = own.earlier - len(own.before)
            yield Verdict(
                "warning" if sudden else "note",
                f"Episodes collapsed to a step or two{in_trial(env.trial)}",
                f"The last {own.short:,} episodes of {env} had at most {self._SHORT} steps, from "
                f"{{where}} on. The {own.earlier:,} before them had "
                f"{own.earlier_steps / own.earlier:.3g} on average.",
                "Check that reset sets back all that can end an episode, such as a step counter "
                "or a flag."
                if sudden
                else "The policy may have learned to end them. Check that ending early is not "
                "what pays best.",
                Marks(own.keys, sum(each.short for each in collapsed.values())),
                Plot(
                    "episode of that env",
                    "length",
                    [Line("", list(range(first, first + len(lengths))), lengths)],
                ),
            )
        elif (count := sum(own.short for own in self._envs.values())) >= self._ALWAYS and all(
            not own.earlier and own.short_steps == own.short for own in self._envs.values()
        ):
            yield Verdict(
                "note",
                "Every episode lasts one step",
                f"{plural(count, 'training episode')} ended with their first action.",
                "That is right for a bandit. Otherwise check when the env says terminated or truncated.",
                Marks(self._envs[min(self._envs)].keys, count),
            )


class SameStarts(Check):
    code = "same-starts"
    _STARTS, _MIN_SHARED, _CHANCE = 32, 3, 1e-4

    def __init__(self, facts: Facts) -> None:
        super().__init__(facts)
        # For each of an env's first episodes: its serial, the agent, and its first observation's hash.
        self._starts: dict[_Env, Array] = {}

    def see_steps(self, new: NewSteps) -> None:
        # In a game, what the first agent is shown stands for the start.
        if new.group.key.agent > 1:
            return
        segments = new.steps.segments
        episodes = {
            n: new.steps.snapshot.episodes[n][segments["owner"]]
            for n in ("trial", "runner", "env_index", "phase")
        }
        rows = np.cumsum(segments["length"]) - segments["length"]
        for env, places in _by_env(episodes, segments["t"] == 0, self._starts):
            known = self._starts.setdefault(env, Marks().keys)
            if len(firsts := rows[places[: self._STARTS - len(known)]]):
                starts = np.column_stack([new.keys[firsts, :2], _hashes(new, firsts)])
                self._starts[env] = np.concatenate([known, starts])

    def verdicts(self) -> Iterator[Verdict]:
        for trial in sorted({env.trial for env in self._starts}):
            starts = {
                e: s[:, 2].tolist() for e, s in sorted(self._starts.items()) if e.trial == trial
            }
            if len(starts) > 1 and (pairs := self._sharing(starts)):
                yield self._verdict(starts, pairs)

    def _sharing(self, starts: dict[_Env, list[int]]) -> list[tuple[_Env, _Env]]:
        """Those that have a run of starts in common, too long for chance. It may be at any place."""
        equal = sum(math.comb(n, 2) for own in starts.values() for n in Counter(own).values())
        compared = sum(math.comb(len(own), 2) for own in starts.values())
        chance, places = (equal + 1) / (compared + 2), sum(map(len, starts.values())) ** 2 / 2
        needed = max(
            math.ceil(math.log(self._CHANCE / places) / math.log(chance)), self._MIN_SHARED
        )
        runs = defaultdict(set)
        for env, own in starts.items():
            for first in range(len(own) - needed + 1):
                # A curriculum may hold all envs to one start for a while.
                if np.count_nonzero(np.diff(run := own[first : first + needed])) >= needed / 4:
                    runs[tuple(run)].add(env)
        groups = {tuple(sorted(envs)) for envs in runs.values()}
        return sorted({pair for envs in groups for pair in combinations(envs, 2)})

    def _verdict(self, starts: dict[_Env, list[int]], pairs: list[tuple[_Env, _Env]]) -> Verdict:
        (one, other), copies = pairs[0], len({second for _, second in pairs})
        by_rllib = self.facts.is_rllib and all(
            a.runner + a.number == b.runner + b.number for a, b in pairs
        )
        numbers = {start: n for n, start in enumerate(dict.fromkeys(starts[one] + starts[other]))}
        lines = [
            Line(str(env), list(range(len(starts[env]))), [numbers[start] for start in starts[env]])
            for env in (one, other)
        ]
        return Verdict(
            "note" if by_rllib else "warning",
            f"Parallel envs play the same starts{in_trial(one.trial)}",
            f"The first observations of {one} and {other} follow the same sequence. Of "
            f"{plural(len(starts), 'env')} compared, {copies:,} only repeat another's starts.",
            "With a seed, RLlib gives each env the sum of it, the runner's number and the env's, "
            "and some sums are equal. Leave the seed out, or mix the runner's number into it in "
            "your env."
            if by_rllib
            else "More envs then bring no more variety. Call super().reset(seed=seed), draw starts from "
            "self.np_random, and set no fixed seed in the env.",
            Marks(self._starts[other] * (1, 1, 0), copies),
            Plot("episode of each env", "which start", lines),
        )


def _hashes(new: NewSteps, rows: Array) -> list[int]:
    hashes = [0] * len(rows)
    for _, column in new.columns(new.steps.before, OBS):
        for row, value in _as_bytes(column.take(rows)):
            hashes[row] = zlib.crc32(value or b"", hashes[row])
    return hashes


def _as_bytes(column: Column) -> Iterator[tuple[int, bytes | None]]:
    if isinstance(column, Dense):
        return enumerate(value.tobytes() for value in column.values)
    if isinstance(column, Blobs) and not is_image_column(column):
        return enumerate(column.blobs.to_pylist())
    return ((row, image.tobytes()) for row, image in each_image(column))
