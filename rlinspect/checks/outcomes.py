"""Whether training gets anywhere."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator

import numpy as np

from ..model.columns import Array, Dense, Path
from ..model.measurements import WEIGHT_CHANGE
from ..model.packet import INFO, OBS, under
from ..model.recording import Plot
from ..model.values import path_name
from .actions import LOGITS
from .evidence import Check, Marks, Verdict
from .finished import Finished
from .new_steps import NewSteps
from .run_settings import Facts, Series
from .trends import CLEARLY, MIN_STEPS, ByTrial, Returns, Trend, standard_errors
from .words import in_trial, plural

_IMAGE_INPUTS = 10_000


class NotLearning(Check):
    code = "not-learning"
    _STILL, _STILL_ITERATIONS = 1e-4, 5
    _MIN_EPISODES, _MIN_ITERATIONS = 100, 10
    _UNTRAINED_SPREAD = 0.5
    _STEPS_FOR_AN_INPUT, _MAX_STEPS = 5000, 1_000_000

    def __init__(self, facts: Facts) -> None:
        super().__init__(facts)
        self._returns, self._inputs = ByTrial(Returns), 0
        # Whether the policy's outputs followed the observation in the first iteration already.
        self._came_trained = False

    @property
    def returns_rose(self) -> bool:
        trials = [returns.rose for _, returns in self._returns]
        return bool(trials) and all(trials)

    def see_steps(self, new: NewSteps) -> None:
        shown = new.columns(new.steps.before, OBS)
        sizes = (_inputs(new, p, c) if isinstance(c, Dense) else _IMAGE_INPUTS for p, c in shown)
        self._inputs = max(self._inputs, sum(sizes))
        if (first := new.steps.segments["iteration"] <= 1).any():
            rows = new.steps.each(first) & new.in_training
            for _, outputs in new.after(LOGITS):
                if len(own := outputs.values[rows & outputs.mask()]) > 1:
                    spread = np.nan_to_num(own.astype(float)).clip(-30, 30).std(axis=0)
                    self._came_trained |= bool(spread.max() > self._UNTRAINED_SPREAD)

    def see_finished(self, new: Finished) -> None:
        for returns, places in self._returns.of(new):
            returns.trend.add(new, places)
            returns.agents.add(new, places)

    def verdicts(self) -> Iterator[Verdict]:
        still = set()
        for changes in self.facts.measurements(WEIGHT_CHANGE):
            returns = self._returns.get(changes.trial)
            if self._is_still(changes.values) and not (returns.rose or returns.at_their_best):
                still.add(changes.trial)
                yield self._still_policy(changes)
        for trial, returns in self._returns:
            if trial not in still and self._should_have_risen(returns):
                yield from self._flat_returns(trial, returns.trend)

    def _is_still(self, changes: Array) -> bool:
        last = changes[-self._STILL_ITERATIONS :]
        # A learning rate may still be warming up.
        grows = len(last) > 1 and (np.diff(last) > 0).all() and last[-1] > 2 * last[0]
        return len(last) == self._STILL_ITERATIONS and last.max() < self._STILL and not grows

    def _still_policy(self, changes: Series) -> Verdict:
        most = changes.values[-self._STILL_ITERATIONS :].max()
        return Verdict(
            "warning",
            f"The policy of {changes.module} does not move{in_trial(changes.trial)}",
            f"From iteration {changes.iterations[-self._STILL_ITERATIONS]} to "
            f"{changes.iterations[-1]}, its "
            + (
                f"weights changed by at most {most:.1g} of their size at a time."
                if most
                else "weights did not change."
            ),
            "The likely cause is a learning rate that is 0 or far too small, also through a schedule. "
            "Otherwise check that the policy's loss has a gradient, and that grad_clip is not tiny.",
            Marks(count=len(changes.values), iteration=int(changes.iterations[-1])),
            Plot("iteration", "change in the weights", [changes.line()], self._STILL),
        )

    def _should_have_risen(self, returns: Returns) -> bool:
        trend = returns.trend
        # More inputs take longer to make sense of.
        steps = np.clip(self._inputs * self._STEPS_FOR_AN_INPUT, MIN_STEPS, self._MAX_STEPS)
        if trend.episodes < self._MIN_EPISODES or trend.steps < steps:
            return False
        first, last = trend.first["iteration"][0], trend.last["iteration"].max()
        # A policy that was trained before the recording began may be as good as it can be.
        return (
            trend.began_in <= 1
            and not self._came_trained
            and last - first + 1 >= self._MIN_ITERATIONS
            and not returns.at_their_best
            and not returns.agents.are_opposed(trend.even["return"])
        )

    def _flat_returns(self, trial: str, trend: Trend) -> Iterator[Verdict]:
        if trend.rise() >= CLEARLY - 1:
            return
        early, late = trend.part(0, 4)["return"], trend.part(-1, 4)["return"]
        best = max((trend.part(number, 8)["return"] for number in range(8)), key=np.mean)
        peaked = standard_errors(best, trend.first["return"]) >= 2 * CLEARLY
        fell = standard_errors(late, early) <= -CLEARLY
        how = "rose and fell back" if peaked else "falls" if fell else "does not move"
        yield Verdict(
            # Without RLlib, nothing says that anything trains on the env.
            "warning" if self.facts.is_rllib and not peaked else "note",
            f"The return {how}{in_trial(trial)}",
            f"After {trend.steps:,} steps in {plural(trend.episodes, 'episode')}, the mean return is "
            f"{late.mean():.4g} in the last quarter of the run, against {early.mean():.4g} in the first."
            + f" At its best it was {best.mean():.4g}."
            * peaked,
            self._advice(trial, unstable=peaked or fell),
            trend.marks(),
            Plot("iteration", "return", [trend.line("train")]),
            asks_for_cause=True,
        )

    def _advice(self, trial: str, *, unstable: bool) -> str:
        if (gamma := self.facts.gamma_of(trial)) is not None and gamma < 0.8:
            return (
                f"With gamma={gamma:g}, the policy ignores all but the next few rewards. Try 0.99."
            )
        if unstable:
            return "Updates do harm. Lower the learning rate, or raise the batch size."
        return (
            "Check that the observation has what a good action depends on, and that a better action "
            "earns more. Comparing the best episodes with the worst shows what the reward favours."
        )


def _inputs(new: NewSteps, path: Path, column: Dense) -> int:
    """A discrete value reaches a network as one input for each value that it can have."""
    space = new.space(path, column.shape)
    if space is None or space.box:
        return math.prod(column.shape)
    return int((space.high - space.low + 1).sum())


class RewardHacking(Check):
    code = "reward-hacking"
    _SUCCESS = re.compile(
        r"(?i)(is_?|episode_|task_)?(success(ful)?|succeeded|solved|won|goal_reached)"
    )
    _SURELY, _MIN_FALL = 4, 0.25

    def __init__(self, facts: Facts) -> None:
        super().__init__(facts)
        self._trends, self._named = ByTrial(Trend), facts.noted.get("success")
        self._found: str | None = None

    def see_steps(self, new: NewSteps) -> None:
        infos = (path for path in new.group.paths if under(path, INFO))
        named = (f"max.{path_name(p)}" for p in infos if self._SUCCESS.fullmatch(str(p[-1])))
        self._found = self._found or next(named, None)

    def see_finished(self, new: Finished) -> None:
        if (name := self._named or self._found) is not None:
            success = new.figure(name)
            if not self._named:
                # Many envs set the key only when they succeed.
                success = np.nan_to_num(success)
            for trend, places in self._trends.of(new):
                trend.add(new, places, success[places])

    def verdicts(self) -> Iterator[Verdict]:
        for trial, trend in self._trends:
            earlier = [*trend.early(), *(trend.part(number, 8) for number in range(6))]
            before, now = max(
                ((early, late) for early in earlier for late in trend.late()),
                key=lambda pair: self._disagreement(*pair),
            )
            if self._disagreement(before, now) >= CLEARLY:
                yield self._verdict(trial, trend, before, now)

    def _disagreement(self, before: Array, now: Array) -> float:
        fall = standard_errors(before["other"], now["other"])
        rise = standard_errors(now["return"], before["return"])
        large = fall > 0 and np.mean(before["other"]) - np.mean(
            now["other"]
        ) >= self._MIN_FALL * np.std(before["other"])
        return min(fall, rise) if large else 0.0

    def _verdict(self, trial: str, trend: Trend, before: Array, now: Array) -> Verdict:
        name = str(self._named or self._found)
        return Verdict(
            "warning" if self._disagreement(before, now) >= self._SURELY else "note",
            f"The return rises while success falls{in_trial(trial)}",
            f"Since iteration {int(np.median(before['iteration']))}, the mean return has risen from "
            f"{before['return'].mean():.4g} to {now['return'].mean():.4g}, and the mean of {name} has "
            f"fallen from {before['other'].mean():.3g} to {now['other'].mean():.3g}.",
            "The reward pays for something other than success. Open recent episodes with a high return "
            "that did not succeed, and see what they were paid for.",
            Marks(now["key"][np.lexsort((-now["return"], now["other"]))], trend.episodes),
            Plot("iteration", "return", [trend.line("return")], beside=trend.line(name, "other")),
        )
