"""What the learner makes of the steps."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Hashable, Iterator, Mapping
from typing import Any

import numpy as np

from ..store.batches import BOOTSTRAP, EPISODE_ID, PADDING
from ..store.columns import Array
from .evidence import Check, Marks, NewBatch, Verdict, plural


class _Streak(Check):
    """Something that has to hold for several batches in a row, since one batch proves nothing."""

    _BATCHES = 3

    def __init__(self, facts: Mapping[str, Any]) -> None:
        super().__init__(facts)
        self._streaks: dict[Hashable, deque[tuple[float, Marks]]] = defaultdict(
            lambda: deque(maxlen=self._BATCHES)
        )
        self._offences = 0

    def note(self, new: NewBatch, figure: float, flagged: Array | None) -> None:
        streak = self._streaks[new.module.module_id]
        if flagged is None:
            streak.clear()
        else:
            self._offences += int(flagged.sum())
            streak.append((figure, Marks(new.keys(flagged), self._offences, row=new.row(flagged))))

    def persisting(self) -> Iterator[tuple[Hashable, float, Marks]]:
        for module_id, streak in self._streaks.items():
            if len(streak) == self._BATCHES:
                yield module_id, *streak[-1]


class ValueClipping(_Streak):
    code = "value-clipping"
    _SHARE = 0.95

    def see_batch(self, new: NewBatch) -> None:
        errors, limit = new.module.numbers("raw_advantages"), self.setting(new, "vf_clip_param")
        if errors is not None and limit is not None and self.setting(new, "use_critic"):
            clipped = (np.square(errors.astype(float)) > limit) & new.module.is_step
            share = clipped.sum() / max(new.module.is_step.sum(), 1)
            self.note(new, share, clipped if share >= self._SHARE else None)

    def verdicts(self) -> Iterator[Verdict]:
        for module_id, share, marks in self.persisting():
            yield Verdict(
                "warning",
                f"In {share:.0%} of the latest batch for {module_id}, the squared value error is "
                f"above vf_clip_param, as in the {self._BATCHES - 1} batches before. A clipped "
                "row gives the value function no gradient, so it hardly learns and the "
                "advantages stay noisy. Raise vf_clip_param to about the square of a typical "
                "return, or scale the rewards down.",
                marks,
            )


class StaleSamples(_Streak):
    code = "stale-samples"
    _MAX_LAG, _MAX_LAG_WITH_VTRACE = 1, 50

    def see_batch(self, new: NewBatch) -> None:
        lag, steps = new.module.numbers("weights_lag"), new.module.is_step
        traced = new.module.numbers("importance_weights") is not None
        on_policy = traced or new.module.numbers("raw_advantages") is not None
        if lag is not None and steps.any() and on_policy:
            limit = self._MAX_LAG_WITH_VTRACE if traced else self._MAX_LAG
            typical = float(np.median(lag[steps]))
            self.note(new, typical, (lag > limit) & steps if typical > limit else None)

    def verdicts(self) -> Iterator[Verdict]:
        for module_id, lag, marks in self.persisting():
            yield Verdict(
                "warning",
                f"The latest batch for {module_id} was sampled with weights {lag:,.0f} updates "
                f"old, and the {self._BATCHES - 1} before it were stale too. An on-policy loss "
                "then improves a policy that is long gone. Check that the weights reach the "
                "runners after each update; for APPO and IMPALA, lower broadcast_interval or use "
                "fewer runners.",
                marks,
            )


class TargetsMismatch(Check):
    code = "targets-mismatch"
    _TOLERANCE = 1e-3

    def __init__(self, facts: Mapping[str, Any]) -> None:
        super().__init__(facts)
        self._marks = Marks()

    def see_batch(self, new: NewBatch) -> None:
        module = new.module
        found = [
            module.numbers(name)
            for name in ("kind", "rewards", "terminateds", "value", "value_targets", "t")
        ]
        gamma, lambda_ = self.setting(new, "gamma"), self.setting(new, "lambda_")
        if (
            module.numbers("raw_advantages") is None
            or lambda_ is None
            or any(a is None for a in found)
        ):
            return
        rows = np.flatnonzero(found[0] != PADDING)
        kinds, rewards, terminated, values, targets, t = (
            np.asarray(array, float)[rows] for array in found
        )
        # Without a bootstrap row, as on the old API stack, a chunk's last target cannot be known.
        episodes = np.array(module.block.columns[EPISODE_ID].take(rows).tolist())
        followed = np.append((np.diff(t) == 1) & (episodes[1:] == episodes[:-1]), False)
        # Each target follows from the next row's, so a wrong one points at its own step only.
        returns = np.where(kinds == BOOTSTRAP, values, (1 - lambda_) * values + lambda_ * targets)
        if terminated[kinds == BOOTSTRAP].any():
            # Older versions of Ray mark bootstrap rows terminal, and value each terminal row at 0.
            returns -= terminated * np.where(kinds == BOOTSTRAP, 1, 1 - lambda_) * values
        with np.errstate(invalid="ignore"):
            expected = rewards + gamma * (1 - terminated) * np.append(returns[1:], 0)
            allowed = self._TOLERANCE * np.maximum(
                1e-2, np.maximum(np.abs(expected), np.abs(values))
            )
            bad = np.zeros(module.block.rows, bool)
            bad[rows] = (np.abs(expected - targets) > allowed) & (followed | (terminated == 1))
        if (bad := bad & module.is_step).any():
            row = np.searchsorted(rows, bad.argmax())
            first = (
                f"is {targets[row]:.6g} where its reward and next value give {expected[row]:.6g}"
            )
            self._marks.add(new.keys(bad), first, int(bad.sum()), new.row(bad))

    def verdicts(self) -> Iterator[Verdict]:
        if (marks := self._marks).count:
            yield Verdict(
                "error",
                f"The value targets of {plural(marks.count, 'row')} do not follow from the "
                f"batch's rewards; the first {marks.first}. Usually the rewards were changed "
                "after the advantages were computed, so the change has no effect on learning. "
                "Change them earlier, for example with set_reward.",
                marks,
            )
