"""How episodes end, and whether they pay."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from ..model.columns import Array
from ..model.packet import REWARD
from ..store.index import ENDED_TERMINATED, Fields, is_finished
from .evidence import Check, Marks, Verdict, Window
from .new_steps import NewSteps
from .run_settings import Facts
from .words import plural


class TimeoutAsTermination(Check):
    code = "timeout-as-termination"
    _MIN_LENGTH, _MIN_EPISODES, _MIN_IF_ALL, _MIN_SHARE = 10, 5, 3, 0.1

    def __init__(self, facts: Facts) -> None:
        super().__init__(facts)
        self._longest = self._finished = 0
        self._at_longest, self._truncated_there = Marks(), False

    def see_episodes(self, episodes: Fields, last_steps: Array) -> None:
        lengths, status = episodes["reached"], episodes["status"]
        if lengths.max() > self._longest:
            self._longest = int(lengths.max())
            self._at_longest, self._truncated_there = Marks(), False
        self._finished += int(is_finished(status).sum())
        self._truncated_there |= bool(((lengths == self._longest) & episodes["truncated"]).any())
        self._at_longest.add(last_steps[(lengths == self._longest) & (status == ENDED_TERMINATED)])

    def verdicts(self) -> Iterator[Verdict]:
        count = self._at_longest.count
        needed = self._MIN_IF_ALL if count == self._finished else self._MIN_EPISODES
        common = count >= max(needed, self._MIN_SHARE * self._finished)
        if common and self._longest >= self._MIN_LENGTH and not self._truncated_there:
            yield Verdict(
                "warning",
                f"{count:,} of {plural(self._finished, 'finished episode')} were terminated at "
                f"exactly step {self._longest:,}, and none went further: probably a time limit. "
                "`terminated` tells the learner that nothing follows, so it learns values that "
                "are too low near the limit. Return truncated=True there instead, unless the "
                "horizon is part of the task and in the observation.",
                self._at_longest,
            )


class NoEpisodeEnds(Check):
    code = "no-episode-ends"
    _MAX_LENGTH = 1000

    def __init__(self, facts: Facts) -> None:
        super().__init__(facts)
        self._any_ended, self._longest = False, Marks()

    def see_episodes(self, episodes: Fields, last_steps: Array) -> None:
        self._any_ended |= bool(is_finished(episodes["status"]).any())
        longest = episodes["reached"].argmax()
        if episodes["reached"][longest] > self._longest.count:
            self._longest = Marks(last_steps[[longest]], int(episodes["reached"][longest]))

    def verdicts(self) -> Iterator[Verdict]:
        if not self._any_ended and self._longest.count > self._MAX_LENGTH:
            yield Verdict(
                "warning",
                f"No episode has ended, and one has run for {self._longest.count:,} steps. RLlib "
                "reports no return until one does, and the agent never sees a fresh start. Check "
                "the env's end condition (in a multi-agent env, '__all__'), or wrap it in "
                "gymnasium.wrappers.TimeLimit.",
                self._longest,
            )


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
        steps = self._recent.seen
        needed = (
            self._MIN_STEPS
            if self._finished >= self._MIN_EPISODES
            else self._STEPS_WITHOUT_EPISODES
        )
        if not self._paid and steps >= needed and "rewards_rewritten_from" not in self.facts.noted:
            yield Verdict(
                "warning",
                f"Every reward in {steps:,} steps was 0, so the policy has had nothing to learn "
                "from. Check that the env pays when it should. If the goal is only hard to "
                "reach, start nearer to it, shape the reward, or add demonstrations.",
                self._recent.marks(),
            )
