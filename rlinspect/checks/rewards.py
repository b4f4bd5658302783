"""What the env pays."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from ..model.columns import Array
from ..model.packet import REWARD, TERMINATED, TRUNCATED
from ..model.recording import Line, Plot
from ..store.index import Fields, is_finished
from .evidence import Check, Marks, Verdict, Window
from .finished import Finished
from .new_steps import NewSteps
from .run_settings import Facts
from .trends import ByTrial, Returns, Trend
from .words import in_trial, plural

# Before this, a goal that is merely hard to find may not have been reached yet.
_STEPS_TO_FIND_A_GOAL = 20_000
_EASIER = "start nearer to it, shape the reward, or add demonstrations"


class NoReward(Check):
    code = "no-reward"
    _MIN_STEPS, _MIN_EPISODES, _STEPS_WITHOUT_EPISODES = 200, 3, 1000

    def __init__(self, facts: Facts) -> None:
        super().__init__(facts)
        self._paid, self._finished, self._recent = False, 0, Window(1000)

    def see_steps(self, new: NewSteps) -> None:
        self._paid = self._paid or any(column.values.any() for _, column in new.after(REWARD))
        if not self._paid:
            self._recent.add(new.keys, np.zeros(len(new)))

    def see_episodes(self, episodes: Fields, last_steps: Array) -> None:  # noqa: ARG002
        self._finished += int(is_finished(episodes["status"]).sum())

    def verdicts(self) -> Iterator[Verdict]:
        steps, has_episodes = self._recent.seen, self._finished >= self._MIN_EPISODES
        needed = self._MIN_STEPS if has_episodes else self._STEPS_WITHOUT_EPISODES
        if not self._paid and steps >= needed and not self.facts.rewrites_rewards:
            yield Verdict(
                "warning" if steps >= _STEPS_TO_FIND_A_GOAL else "note",
                "No reward has been paid",
                f"Every reward in {steps:,} steps was 0, so the policy has had nothing to learn from.",
                f"Check that the env pays when it should. If the goal is only hard to reach, {_EASIER}.",
                self._recent.marks(),
                "reward",
            )


@dataclass
class _Paid:
    trend: Trend = field(default_factory=Trend)
    # The last steps of the episodes that had a reward.
    rewarded: Window = field(default_factory=lambda: Window(100))


class SparseReward(Check):
    code = "sparse-reward"
    _MIN_EPISODES, _FEW, _VERY_FEW = 100, 0.05, 0.02

    def __init__(self, facts: Facts) -> None:
        super().__init__(facts)
        self._paid = ByTrial(_Paid)

    def see_finished(self, new: Finished) -> None:
        for paid, places in self._paid.of(new):
            paid.trend.add(new, places, new.rewarded[places])
            paid.rewarded.add(keys := new.keys[places][new.rewarded[places]], np.zeros(len(keys)))

    def verdicts(self) -> Iterator[Verdict]:
        for trial, paid in self._paid:
            trend, rewarded = paid.trend, paid.rewarded.seen
            if trend.episodes < self._MIN_EPISODES or not rewarded or self.facts.rewrites_rewards:
                continue
            share = max(rewarded / trend.episodes, trend.part(-1, 4)["other"].mean())
            if share <= self._FEW:
                lasting = (
                    rewarded / trend.episodes <= self._VERY_FEW
                    and trend.steps >= _STEPS_TO_FIND_A_GOAL
                )
                yield Verdict(
                    "warning" if lasting else "note",
                    f"Very few episodes see any reward{in_trial(trial)}",
                    f"{rewarded:,} of {plural(trend.episodes, 'training episode')} had a return "
                    "other than 0.",
                    f"Learning from so few is slow. If the goal is hard to reach, {_EASIER}.",
                    Marks(paid.rewarded.keys, trend.episodes),
                    Plot(
                        "iteration",
                        "share of episodes with a reward",
                        [trend.line("train", "other")],
                    ),
                    minor_if_learning=True,
                )


class ConstantReward(Check):
    code = "constant-reward"
    _MIN_EPISODES, _SURE_EPISODES = 10, 20

    def __init__(self, facts: Facts) -> None:
        super().__init__(facts)
        self._earned = ByTrial(Returns)

    def see_finished(self, new: Finished) -> None:
        for earned, places in self._earned.of(new):
            if earned.agents.are_constant():
                earned.agents.add(new, places)
                earned.trend.add(new, places, new.rewarded[places])

    def verdicts(self) -> Iterator[Verdict]:
        for trial, earned in self._earned:
            trend = earned.trend
            constant = trend.episodes >= self._MIN_EPISODES and earned.agents.are_constant()
            if constant and trend.last["other"].any() and not self.facts.rewrites_rewards:
                yield self._verdict(trial, trend)

    def _verdict(self, trial: str, trend: Trend) -> Verdict:
        paid, alike = trend.last["return"][0], np.ptp(trend.even["length"]) == 0
        untrained = self.facts.is_rllib and trend.began_in <= 1
        advice = (
            "No episode is better than another, so there is nothing to learn from. Check that the "
            f"reward depends on what the agent does. If a goal is never reached, {_EASIER}."
        )
        if not alike:
            advice = "Their lengths differ, so only discounting makes one better than another."
        elif paid > 0 and not untrained:
            advice = "If the task is solved, that is as it should be. Otherwise check the reward."
        sure = alike and trend.episodes >= self._SURE_EPISODES and (paid < 0 or untrained)
        return Verdict(
            "warning" if sure else "note",
            f"Every episode earns the same{in_trial(trial)}",
            f"All {trend.episodes:,} training episodes had a return of {paid:.6g}.",
            advice,
            Marks(trend.first["key"], trend.episodes),
            Plot("iteration", "return", [trend.line("train")]),
        )


class CumulativeReward(Check):
    code = "cumulative-reward"
    # Steps are grouped by the power of two of their place in the episode.
    _GROUPS, _MIN_GROUPS, _MIN_STEPS, _MIN_GROWTH = 24, 4, 3, 1.15
    _MIN_CHANGES = 100

    def __init__(self, facts: Facts) -> None:
        super().__init__(facts)
        # For each group: its steps, and the sums of their t and of their rewards' sizes.
        self._groups: Array = np.zeros((3, self._GROUPS))
        # Over pairs of neighbours: how many differ, how many grow, and two sums of squares.
        self._pairs: Array = np.zeros(4)
        self._recent = Window(1000)

    def see_steps(self, new: NewSteps) -> None:
        for _, column in new.after(REWARD):
            paid, t = column.values.astype(float), new.keys[:, 2]
            # A last step often brings a prize or a penalty of another size.
            usable = (np.abs(paid) < 1e100) & ~new.steps.ends_with(TERMINATED | TRUNCATED)
            groups = np.minimum(np.log2(t[usable] + 1).astype(int), self._GROUPS - 1)
            sums = [
                np.bincount(groups, w, self._GROUPS) for w in (None, t[usable], abs(paid[usable]))
            ]
            self._groups = self._groups + sums
            follows = (np.diff(t) == 1) & (np.diff(new.keys[:, 0]) == 0) & usable[1:] & usable[:-1]
            before, after = paid[:-1][follows], paid[1:][follows]
            differs, change = (before != 0) & (before != after), after - before
            grows = differs & (np.sign(change) == np.sign(before))
            self._pairs = self._pairs + np.array(
                [differs.sum(), grows.sum(), change @ change, after @ after]
            )
            self._recent.add(new.keys[-1000:], np.zeros(min(len(new), 1000), bool))

    def verdicts(self) -> Iterator[Verdict]:
        counts, times, sizes = self._groups[:, self._groups[0] >= self._MIN_STEPS]
        differ, grow, changes, squares = self._pairs
        if differ < self._MIN_CHANGES or len(counts) < self._MIN_GROUPS:
            return
        times, sizes = times / counts, sizes / counts
        # The last group may hold only the first few of its steps.
        swells = (sizes[2:-1] >= self._MIN_GROWTH * sizes[1:-2]).all() and sizes[-1] > max(
            3 * sizes[0], 0.9 * sizes[-2]
        )
        steady = grow >= (0.95 if swells else 0.999) * differ
        if steady or (swells and changes < 0.2 * squares):
            how = "hardly ever shrinks" if steady else "stays close to the one before it"
            yield Verdict(
                "warning",
                "The reward looks like a running total",
                f"Within an episode, each reward {how}. Its mean size grows from {sizes[0]:.3g} at step "
                f"{times[0]:.0f} to {sizes[-1]:.3g} around step {times[-1]:.0f}.",
                "A learner adds rewards up by itself, so early steps count many times. Pay only what "
                "the step has added, such as the change in the score or in the position.",
                self._recent.marks(),
                Plot("step", "mean size of the reward", [Line("", times.tolist(), sizes.tolist())]),
                # A reward for a position can be meant that way.
                minor_if_learning=not steady,
            )
