"""What becomes of the networks."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from ..model.batch import module_of_trial
from ..model.columns import Array
from ..model.measurements import DEAD_UNITS, SATURATED_UNITS
from ..model.packet import REWARD
from ..model.recording import Line, Plot
from ..store.index import Fields, is_finished
from .evidence import Check, Marks, Verdict
from .new_batch import NewBatch
from .new_steps import NewSteps
from .run_settings import Facts, Series
from .words import in_trial, listing, plural


def _action_dimensions(new: NewBatch) -> int:
    shapes = (c.values.shape[1:] for p, c in new.module.numeric_columns() if p[0] == "actions")
    return max(sum(map(math.prod, shapes)), 1)


class PolicyJump(Check):
    code = "policy-jump"
    # The KL divergence is a sum over the action's dimensions.
    _MAX_KL, _MAX_KL_OF_A_DIMENSION = 0.5, 0.1

    def __init__(self, facts: Facts) -> None:
        super().__init__(facts)
        self._dimensions = 1

    def see_batch(self, new: NewBatch) -> None:
        self._dimensions = max(self._dimensions, _action_dimensions(new))

    def verdicts(self) -> Iterator[Verdict]:
        limit = max(self._MAX_KL, self._MAX_KL_OF_A_DIMENSION * self._dimensions)
        for kl in self.facts.metrics("mean_kl_loss", "kl"):
            if len(jumps := np.flatnonzero(kl.values > limit)):
                first = int(kl.iterations[jumps[0]])
                yield Verdict(
                    "warning",
                    f"An update moved the policy of {kl.module} far too much{in_trial(kl.trial)}",
                    f"Its KL divergence from the policy that sampled was {kl.values[jumps[0]]:.3g} in "
                    f"iteration {first}, where 0.01 is usual. It was above {limit:g} in "
                    f"{plural(len(jumps), 'iteration')}.",
                    "Such a step can undo what was learned. Lower the learning rate, num_epochs or "
                    "clip_param, or set grad_clip. If the return fell, restore a checkpoint from "
                    "before.",
                    Marks(count=len(jumps), iteration=first),
                    Plot("iteration", "KL divergence", [kl.line()], limit),
                    minor_if_learning=True,
                )


class ValueDivergence(Check):
    code = "value-divergence"
    # Estimates overshoot, and an untrained network's outputs know nothing of the rewards.
    _MARGIN, _FLOOR = 2, 10
    _ENTROPY_OF_A_DIMENSION = 5
    _ITERATIONS = 200

    def __init__(self, facts: Facts) -> None:
        super().__init__(facts)
        self._reward, self._longest, self._dimensions = 0.0, 0, 1
        # By module: its gamma, and by iteration the largest size of a value in its batches.
        self._gammas: dict[str, float] = {}
        self._values: dict[str, Array] = {}

    def see_steps(self, new: NewSteps) -> None:
        for _, column in new.after(REWARD):
            self._reward = max(self._reward, _largest(column.values))

    def see_episodes(self, episodes: Fields, last_steps: Array) -> None:  # noqa: ARG002
        self._longest = max(self._longest, int(episodes["reached"].max()))

    def see_batch(self, new: NewBatch) -> None:
        module, name = new.module, str(new.module.module_id)
        if (rewards := module.numbers("rewards")) is None or (
            gamma := new.setting("gamma")
        ) is None:
            return
        self._reward = max(self._reward, _largest(rewards))
        self._dimensions = max(self._dimensions, _action_dimensions(new))
        self._gammas[name] = max(gamma, self._gammas.get(name, 0))
        if (values := module.numbers("value")) is not None:
            known, size = self._values.get(name, np.zeros((0, 2))), _largest(values[module.is_step])
            if len(known) and known[-1, 0] == new.iteration:
                known, size = known[:-1], max(size, known[-1, 1])
            self._values[name] = np.append(known, [[new.iteration, size]], axis=0)[
                -self._ITERATIONS :
            ]

    def verdicts(self) -> Iterator[Verdict]:
        alphas = {_name(own): own.values.max() for own in self.facts.metrics("alpha_value")}
        for name, (iterations, sizes) in self._sizes().items():
            gamma = self._gammas[name]
            horizon = 1 / (1 - gamma) if gamma < 1 else self._longest
            # SAC's values also count a bonus for entropy.
            bonus = alphas.get(name, 0) * self._ENTROPY_OF_A_DIMENSION * self._dimensions
            most = (self._reward + bonus) * horizon
            beyond = sizes > max(self._MARGIN * most, self._FLOOR)
            if horizon and beyond[-1]:
                yield Verdict(
                    "warning",
                    f"The values of {name} are beyond any possible return",
                    f"In iteration {iterations[-1]:.0f}, a value had a size of {sizes[-1]:.3g}. "
                    f"With rewards of at most {self._reward:.3g} and gamma={gamma:g}, no return of "
                    f"these episodes is above {most:.3g}.",
                    "Lower the learning rate, update the target network more slowly, and keep "
                    "gamma below 1. Check that episodes that really end are terminated, and not "
                    "truncated.",
                    Marks(count=int(beyond.sum()), iteration=int(iterations[beyond.argmax()])),
                    Plot(
                        "iteration",
                        "largest size of a value",
                        [Line(name, iterations.tolist(), sizes.tolist())],
                        most,
                    ),
                )

    def _sizes(self) -> dict[str, Array]:
        """RLlib's metrics go further back than the batches, and cover the old stack's Q-values."""
        sizes = {name: rows.T for name, rows in self._values.items()}
        lowest = {_name(own): own.values for own in self.facts.metrics("qf_min", "min_q")}
        for own in self.facts.metrics("qf_max", "max_q"):
            if _name(own) in self._gammas and len(low := lowest.get(_name(own), ())) == len(
                own.values
            ):
                sizes[_name(own)] = np.array(
                    [own.iterations, np.maximum(own.values, np.negative(low))]
                )
        return sizes


def _name(series: Series) -> str:
    return str(module_of_trial(series.module, series.trial))


def _largest(values: Array) -> float:
    return float(np.abs(values[np.isfinite(values)]).max(initial=0))


class DeadUnits(Check):
    code = "dead-units"
    _SHARE, _ITERATIONS = 0.9, 3

    def verdicts(self) -> Iterator[Verdict]:
        for kind, word, advice in (
            (
                DEAD_UNITS,
                "dead",
                "Lower the learning rate, scale the observations, or use silu or elu.",
            ),
            (
                SATURATED_UNITS,
                "saturated",
                "Scale the observations, or the rewards if it is the critic's.",
            ),
        ):
            idle = [
                layer
                for layer in self.facts.measurements(kind)
                if layer.values[-self._ITERATIONS :].min() >= self._SHARE
            ]
            if idle:
                worst = max(idle, key=lambda layer: layer.values[-1])
                since = len(worst.values) - int(
                    np.argmin(np.append(worst.values[::-1], 0) >= self._SHARE)
                )
                yield Verdict(
                    "warning",
                    f"Most of a layer of {worst.module} is {word}{in_trial(worst.trial)}",
                    f"{worst.values[-1]:.0%} of the units in {worst.layer} pass no gradient for "
                    "nearly any input, and most have not since iteration "
                    f"{worst.iterations[since]}."
                    + f" That holds for {len(idle)} layers."
                    * (len(idle) > 1),
                    f"Such units hardly learn, nor do those before them. {advice}",
                    Marks(count=len(worst.values) - since, iteration=int(worst.iterations[since])),
                    Plot(
                        "iteration",
                        f"share of {word} units",
                        [own.line() for own in idle[:6]],
                        self._SHARE,
                    ),
                    minor_if_learning=True,
                )


class UnusedModule(Check):
    code = "unused-module"
    # For each module, since a mapping may choose among them at random.
    _MIN_EPISODES, _SURE_EPISODES = 2, 10
    _MIN_BATCHES = 10

    def __init__(self, facts: Facts) -> None:
        super().__init__(facts)
        self._steps: dict[str, int] = {}
        self._finished = self._batches = 0

    def see_steps(self, new: NewSteps) -> None:
        segments, labels = new.steps.segments, new.steps.snapshot.modules
        for code in np.unique(segments["module"]).tolist():
            if (name := labels[code]) is not None:
                steps = int(segments["length"][segments["module"] == code].sum())
                self._steps[str(name)] = self._steps.get(str(name), 0) + steps

    def see_episodes(self, episodes: Fields, last_steps: Array) -> None:  # noqa: ARG002
        self._finished += int(is_finished(episodes["status"]).sum())

    def see_batch(self, new: NewBatch) -> None:
        self._batches = new.number

    def verdicts(self) -> Iterator[Verdict]:
        noted = self.facts.noted
        declared = list(noted.get("modules", ()))
        # Those that self-play has added since. Under Tune, these names start with their trials'.
        added = {} if noted.get("trials") or not declared else noted.get("settings", {})
        modules = declared + [
            name
            for name, history in added.items()
            if name not in declared and history[0][0] + self._MIN_BATCHES <= self._batches
        ]
        unused = [name for name in modules if name not in self._steps]
        if (
            self.facts.whole
            and self._steps
            and unused
            and self._finished >= self._MIN_EPISODES * len(modules)
        ):
            trained = set(unused).intersection(declared).difference(noted["frozen_modules"])
            yield Verdict(
                "warning"
                if trained and self._finished >= self._SURE_EPISODES * len(modules)
                else "note",
                f"{listing(unused)} never {'act' if unused[1:] else 'acts'}",
                f"In {plural(self._finished, 'episode')}, only {listing(sorted(self._steps))} "
                "chose actions.",
                "A module that never acts gets nothing to learn from. Check that "
                "policy_mapping_fn returns it for some agent, with the ids that the env really "
                "uses.",
                Marks(count=self._finished),
                Plot(
                    "module",
                    "steps",
                    [Line("", modules, [self._steps.get(name, 0) for name in modules])],
                ),
            )
