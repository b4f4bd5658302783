"""Where evaluation differs from training."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from ..model.columns import Array
from ..model.packet import MODEL_OBS, OBS
from ..model.recording import Line, Plot
from .evidence import Check, Marks, Verdict
from .finished import EVAL, TRAIN, Finished
from .new_steps import NewSteps
from .run_settings import Facts
from .trends import ByTrial, Trend, standard_errors
from .words import in_trial

_CHANNELS, _STEPS, _MIN_STEPS = 16, 200, 50


class EvaluationGap(Check):
    code = "evaluation-gap"
    _MIN_EPISODES, _CLEARLY, _WIDE = 5, 4, 3
    _MIN_SHARE = 0.1
    _STRAIGHT, _MISSED, _FAR = 0.9, 0.5, 1.5

    def __init__(self, facts: Facts) -> None:
        super().__init__(facts)
        self._train, self._eval = ByTrial(Trend), ByTrial(Trend)
        # By phase and iteration, for some steps of one agent: keys, the env's obs and the model's.
        self._shown: dict[tuple[int, int], tuple[Array, Array, Array]] = {}
        self._agent: tuple[object, bytes] | None = None

    def see_finished(self, new: Finished) -> None:
        for trends, phase in ((self._train, TRAIN), (self._eval, EVAL)):
            for trend, places in trends.of(new, phase):
                trend.add(new, places)

    def see_steps(self, new: NewSteps) -> None:
        raw, seen = new.before(OBS), new.before(MODEL_OBS) or new.before(OBS)
        if not self.facts.is_rllib or len(raw) != 1 or len(seen) != 1:
            return
        (_, raw_obs), (_, model_obs), segments = raw[0], seen[0], new.steps.segments
        if raw_obs.shape != model_obs.shape:
            return
        trials = new.steps.snapshot.episodes["trial"][segments["owner"]]
        self._agent = self._agent or (new.group.key.agent, trials[0])
        mine = (trials == self._agent[1]) & (new.group.key.agent == self._agent[0])
        kinds = np.where(mine, segments["iteration"] * 4 + segments["phase"], -1)
        found = {divmod(kind, 4)[::-1] for kind in np.unique(kinds[mine]).tolist()}
        wanted = _worth_keeping(found | self._shown.keys())
        self._shown = {key: own for key, own in self._shown.items() if key in wanted}
        for phase, iteration in found & wanted:
            known = self._shown.get((phase, iteration))
            rows = np.flatnonzero(new.steps.each(kinds == iteration * 4 + phase))
            rows = rows[-_STEPS:]
            values = (
                c.values[rows].reshape(len(rows), -1)[:, :_CHANNELS] for c in (raw_obs, model_obs)
            )
            parts = [
                new.keys[rows],
                *(np.nan_to_num(v.astype(float)).clip(-1e30, 1e30) for v in values),
            ]
            if known is not None and known[1].shape[1:] == parts[1].shape[1:]:
                parts = [np.concatenate(pair)[-_STEPS:] for pair in zip(known, parts)]
            self._shown[phase, iteration] = parts[0], parts[1], parts[2]

    def verdicts(self) -> Iterator[Verdict]:
        yield from self._other_filter()
        for trial, evaluated in self._eval:
            yield from self._lower_returns(trial, self._train.get(trial), evaluated)

    def _other_filter(self) -> Iterator[Verdict]:
        last = max((iteration for phase, iteration in self._shown if phase == EVAL), default=None)
        if last is None or len((evaluated := self._shown[EVAL, last])[0]) < _MIN_STEPS:
            return
        keys, raw, seen = evaluated
        # A filter's statistics move, and evaluation lies between two iterations' training.
        trained = [own for i in (last, last + 1) if (own := self._shown.get((TRAIN, i)))]
        trained = [
            own
            for own in trained
            if len(own[0]) >= _MIN_STEPS and own[1].shape[1:] == raw.shape[1:]
        ]
        if not trained:
            return
        misses = [self._misses(own[1], own[2], raw, seen) for own in trained]
        closest = int(np.argmin([own.max() for own in misses]))
        if misses[closest].max() > self._MISSED:
            channel, (_, train_raw, train_seen) = int(misses[closest].argmax()), trained[closest]
            lines = [
                Line(
                    name,
                    *(
                        values[np.argsort(x[:, channel])[::5], channel].tolist()
                        for values in (x, y)
                    ),
                )
                for name, x, y in (("train", train_raw, train_seen), ("eval", raw, seen))
            ]
            # Without remote runners, RLlib lets evaluation gather statistics of its own.
            severe = misses[closest].max() > self._FAR or np.array_equal(raw, seen)
            yield Verdict(
                "warning" if severe else "note",
                "Evaluation filters observations differently from training",
                f"In iteration {last}, the same value of the observation's channel {channel} "
                "reached the model as other values in evaluation than in training, by "
                f"{misses[closest].max():.2g} standard deviations.",
                "Give the evaluation runners the same observation filter, such as MeanStdFilter, "
                "and check that its statistics reach them.",
                Marks(keys, last + 1),
                Plot(f"the env's channel {channel}", "what the model got", lines),
            )

    def _misses(self, raw: Array, seen: Array, other_raw: Array, other_seen: Array) -> Array:
        """For each channel that training maps by a straight line, how far evaluation is from it."""
        x, y = raw - raw.mean(axis=0), seen - seen.mean(axis=0)
        slope = (x * y).sum(axis=0) / np.maximum((x * x).sum(axis=0), 1e-30)
        straight = (y - slope * x).var(axis=0) < (1 - self._STRAIGHT) * y.var(axis=0)
        expected = seen.mean(axis=0) + slope * (other_raw - raw.mean(axis=0))
        # A filter may clip what lies beyond all that training has seen.
        inside = (other_raw >= raw.min(axis=0)) & (other_raw <= raw.max(axis=0))
        missed = (np.abs(other_seen - expected) * inside).sum(axis=0) / np.maximum(
            inside.sum(axis=0), 10
        )
        return np.where(straight, missed / np.maximum(y.std(axis=0), 1e-30), 0)

    def _lower_returns(self, trial: str, trained: Trend, evaluated: Trend) -> Iterator[Verdict]:
        latest, earlier = self._latest_round(evaluated.last)
        if (gap := self._gap(trained, latest)) < 1:
            return
        lasting = self._gap(trained, self._latest_round(earlier)[0]) >= 1
        usual = _beside(trained, latest)["return"].mean()
        sure = lasting or (not len(earlier) and gap >= self._WIDE)
        # Until it has learned, a greedy policy can be stuck where a random action would free it.
        early = self.facts.evaluates_greedily(trial) and not trained.has_settled()
        yield Verdict(
            "warning" if sure and not early else "note",
            f"Evaluation is well below training{in_trial(trial)}",
            f"Around iteration {latest['iteration'].max()}, {len(latest)} evaluation episodes had "
            f"a mean return of {latest['return'].mean():.4g}, and training episodes had "
            f"{usual:.4g}."
            + " The evaluation before showed such a gap too." * lasting
            + " Evaluation is greedy, and may catch up as training goes on." * early,
            "If evaluation acts greedily, the policy may depend on its randomness: try explore=True in "
            "evaluation_config. Otherwise compare the two envs' configs, wrappers and filters.",
            Marks(latest["key"], evaluated.episodes),
            Plot("iteration", "return", [trained.line("train"), evaluated.line("eval")]),
        )

    def _latest_round(self, rows: Array) -> tuple[Array, Array]:
        """The episodes of as many of the last iterations as have enough, and the others."""
        first = np.sort(rows["iteration"])[-self._MIN_EPISODES :][:1].min(initial=2**31 - 1)
        return rows[rows["iteration"] >= first], rows[rows["iteration"] < first]

    def _gap(self, trained: Trend, evaluated: Array) -> float:
        """In standard deviations of the training returns, or 0 if it is slight or may be chance."""
        if len(evaluated) < self._MIN_EPISODES:
            return 0.0
        usual, returns = _beside(trained, evaluated)["return"], evaluated["return"]
        if standard_errors(usual, returns) < self._CLEARLY:
            return 0.0
        # A solved task's returns hardly vary, so that the smallest gap would seem wide.
        scale = np.ptp(trained.even["return"]) or abs(usual.mean())
        gap = usual.mean() - returns.mean()
        return float(gap / max(usual.std(), 1e-30)) if gap >= self._MIN_SHARE * scale else 0.0


def _beside(trained: Trend, evaluated: Array) -> Array:
    """The training episodes of the same iterations, or the ten nearest."""
    rows = np.concatenate([trained.even, trained.last])
    rows = rows[np.unique(rows["key"][:, 0], return_index=True)[1]]
    first, last = evaluated["iteration"].min(), evaluated["iteration"].max()
    apart = np.maximum(np.maximum(first - rows["iteration"], rows["iteration"] - last), 0)
    return rows[apart <= np.sort(apart)[:10].max(initial=0)]


def _worth_keeping(keys: set[tuple[int, int]]) -> set[tuple[int, int]]:
    """The last evaluation with the training around it, and the newest training for the next one."""
    last = {phase: max((i for p, i in keys if p == phase), default=-2) for phase in (TRAIN, EVAL)}
    near = (last[EVAL], last[EVAL] + 1, last[TRAIN] - 1, last[TRAIN])
    return {(EVAL, last[EVAL]), *((TRAIN, iteration) for iteration in near)}
