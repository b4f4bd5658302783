"""How episodes end."""

from __future__ import annotations

from collections.abc import Iterator

from ..model.columns import Array
from ..model.recording import Line, Plot
from ..store.index import ENDED_TERMINATED, Fields, is_finished
from .evidence import Check, Marks, Verdict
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
            lengths = [f"under {self._longest}", f"exactly {self._longest}"]
            yield Verdict(
                "warning",
                "A time limit seems to be reported as a termination",
                f"{count:,} of {plural(self._finished, 'finished episode')} were terminated at "
                f"exactly step {self._longest:,}, and none went further.",
                "Return truncated=True there, unless the horizon is part of the task and in the "
                "observation. A termination tells the learner that nothing follows.",
                self._at_longest,
                Plot(
                    "length",
                    "finished episodes",
                    [Line("", lengths, [self._finished - count, count])],
                ),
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
                "No episode ends",
                f"No episode has ended, and one has run for {self._longest.count:,} steps.",
                "Check the env's end condition (in a multi-agent env, __all__), or wrap it in "
                "gymnasium.wrappers.TimeLimit. Until one ends, RLlib reports no return.",
                self._longest,
            )
