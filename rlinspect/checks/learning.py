"""What the learner makes of the steps."""

from __future__ import annotations

from collections.abc import Hashable, Iterator

import numpy as np

from ..model.batch import BOOTSTRAP, EPISODE_ID, PADDING
from ..model.columns import Array, Clips, Dense
from ..model.recording import Line, Plot
from .evidence import Check, Marks, Verdict
from .new_batch import NewBatch
from .pieces import row_pieces
from .run_settings import Facts
from .words import plural

_ITERATIONS_DRAWN = 50


class _Streak(Check):
    """Something that has to hold for several batches in a row, since one batch proves nothing."""

    _BATCHES = 3

    def __init__(self, facts: Facts) -> None:
        super().__init__(facts)
        # By module: for how many batches it has held, and the latest one's figure and marks.
        self._streaks: dict[Hashable, tuple[int, float, Marks]] = {}
        self._offences = 0
        # By module: the iteration and the figure of its last batches.
        self._figures: dict[Hashable, tuple[tuple[int, float], ...]] = {}

    def note(self, new: NewBatch, figure: float, flagged: Array | None) -> None:
        module_id = new.module.module_id
        earlier = [each for each in self._figures.get(module_id, ()) if each[0] != new.iteration]
        self._figures[module_id] = (*earlier[-_ITERATIONS_DRAWN:], (new.iteration, float(figure)))
        if flagged is None:
            self._streaks[module_id] = 0, figure, Marks()
        else:
            self._offences += int(flagged.sum())
            marks = Marks(new.keys(flagged), self._offences, row=new.row(flagged.argmax()))
            self._streaks[module_id] = self._streaks.get(module_id, (0,))[0] + 1, figure, marks

    def plot(self, module_id: Hashable, name: str, limit: float | None = None) -> Plot:
        iterations, figures = zip(*self._figures[module_id])
        return Plot("iteration", name, [Line(str(module_id), iterations, figures)], limit)

    def persisting(self) -> Iterator[tuple[Hashable, float, Marks]]:
        for module_id, (batches, figure, marks) in self._streaks.items():
            if batches >= self._BATCHES:
                yield module_id, figure, marks


class ValueClipping(_Streak):
    code = "value-clipping"
    _SHARE = 0.95

    def see_batch(self, new: NewBatch) -> None:
        errors, limit = new.module.numbers("raw_advantages"), new.setting("vf_clip_param")
        if errors is not None and limit is not None and new.setting("use_critic"):
            clipped = (np.square(errors.astype(float)) > limit) & new.module.is_step
            share = clipped.sum() / max(new.module.is_step.sum(), 1)
            self.note(new, share, clipped if share >= self._SHARE else None)

    def verdicts(self) -> Iterator[Verdict]:
        for module_id, share, marks in self.persisting():
            yield Verdict(
                "warning",
                f"Nearly all value errors of {module_id} are clipped",
                f"In {share:.0%} of the latest batch for {module_id}, the squared value error is "
                f"above vf_clip_param, as in the {self._BATCHES - 1} batches before.",
                "A clipped row gives the value function no gradient. Raise vf_clip_param to about the "
                "square of a typical return, or scale the rewards down.",
                marks,
                self.plot(module_id, "share of clipped rows", self._SHARE),
                minor_if_learning=True,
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
                f"{module_id} learns from samples of old weights",
                f"The latest batch for {module_id} was sampled with weights {lag:,.0f} updates "
                f"old, and the {self._BATCHES - 1} before it were stale too.",
                "Check that the weights reach the runners after each update. For APPO and IMPALA, "
                "lower broadcast_interval or use fewer runners.",
                marks,
                self.plot(module_id, "median weights_lag"),
            )


class TargetsMismatch(Check):
    code = "targets-mismatch"
    _TOLERANCE = 1e-3
    _COLUMNS = ("kind", "rewards", "terminateds", "value", "value_targets", "t")

    def __init__(self, facts: Facts) -> None:
        super().__init__(facts)
        self._marks = Marks()

    def see_batch(self, new: NewBatch) -> None:
        module = new.module
        found = [module.numbers(name) for name in self._COLUMNS]
        columns = [column for column in found if column is not None]
        has_gae = module.numbers("raw_advantages") is not None
        if not has_gae or new.setting("lambda_") is None or len(columns) < len(found):
            return
        kinds, _, terminated, values, targets, _ = columns
        # Older versions of Ray mark bootstrap rows terminal, and value each terminal row at 0.
        older = bool(terminated[kinds == BOOTSTRAP].any())
        rows, is_step = np.flatnonzero(kinds != PADDING), module.is_step
        bad, first = np.zeros(module.block.rows, bool), ""
        for part in row_pieces(len(rows)):
            mine, with_next = rows[part], rows[part.start : part.stop + 1]
            expected = self._expected(new, columns, with_next, older=older)[: len(mine)]
            with np.errstate(invalid="ignore"):
                size = np.maximum(1e-2, np.maximum(np.abs(expected), np.abs(values[mine])))
                wrong = (np.abs(expected - targets[mine]) > self._TOLERANCE * size) & is_step[mine]
            bad[mine] = wrong
            if wrong.any() and not first:
                first = (
                    f"is {targets[mine][wrong][0]:.6g} where its reward and next value give "
                    f"{expected[wrong][0]:.6g}"
                )
        if first:
            self._marks.add(new.keys(bad), first, int(bad.sum()), new.row(bad.argmax()))

    def _expected(self, new: NewBatch, columns: list[Array], rows: Array, *, older: bool) -> Array:
        """The target that follows for each row from the next, or NaN if it cannot be known."""
        gamma, lambda_ = new.setting("gamma"), new.setting("lambda_")
        kinds, rewards, terminated, values, targets, t = (c[rows].astype(float) for c in columns)
        # Without a bootstrap row, as on the old API stack, a chunk's last target cannot be known.
        ids = new.module.block.columns[EPISODE_ID].take(rows)
        assert not isinstance(ids, Clips)
        episodes = ids.values if isinstance(ids, Dense) else ids.codes()
        followed = np.append((np.diff(t) == 1) & (episodes[1:] == episodes[:-1]), False)
        with np.errstate(invalid="ignore"):
            # Each target follows from the next row's, so a wrong one points at its own step only.
            mixed = (1 - lambda_) * values + lambda_ * targets
            returns = np.where(kinds == BOOTSTRAP, values, mixed)
            if older:
                returns -= terminated * np.where(kinds == BOOTSTRAP, 1, 1 - lambda_) * values
            expected = rewards + gamma * (1 - terminated) * np.append(returns[1:], 0)
        return np.where(followed | (terminated == 1), expected, np.nan)

    def verdicts(self) -> Iterator[Verdict]:
        if (marks := self._marks).count:
            yield Verdict(
                "error",
                "Value targets do not follow from the rewards",
                f"The value targets of {plural(marks.count, 'row')} do not follow from the "
                f"batch's rewards; the first {marks.first}.",
                "Rewards that are changed after the advantages are computed have no effect on "
                "learning. Change them earlier, for example with set_reward.",
                marks,
            )
