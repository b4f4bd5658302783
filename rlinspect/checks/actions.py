"""What the policy chooses."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping
from typing import Any

import numpy as np

from ..store.columns import Array
from ..store.index import PHASES, Fields, is_ranked
from ..store.packet import ACTION, INFO, OBS
from .evidence import Check, Marks, NewSteps, Verdict, Window, listed, plural

_WINDOW, _MIN_STEPS = 1000, 200
_LOGITS = ("model", "action_dist_inputs")


class MaskViolation(Check):
    code = "mask-violation"

    def __init__(self, facts: Mapping[str, Any]) -> None:
        super().__init__(facts)
        self._marks = Marks()

    def see_steps(self, new: NewSteps) -> None:
        action = new.after(ACTION).get(ACTION)
        shown = {**new.before(INFO), **new.before(OBS)}
        path = next((path for path in reversed(shown) if path[-1] == "action_mask"), None)
        if path is None or action is None or action.shape or action.values.dtype.kind not in "iu":
            return
        masks, chosen = shown[path].values.reshape(len(new), -1), action.values.astype(np.intp)
        if space := self.space(new, ACTION):
            chosen = chosen - int(space[0])
        forbidden = masks[np.arange(len(new)), chosen % masks.shape[1]] == 0
        # Where nothing is allowed, the policy had no better choice.
        bad = forbidden & shown[path].mask() & masks.any(axis=1)
        if bad.any():
            first = f"{new.name(path)} forbade action {action.values[bad][0]}"
            self._marks.add(new.keys[bad], first)

    def verdicts(self) -> Iterator[Verdict]:
        if (marks := self._marks).count:
            yield Verdict(
                "error",
                f"The env received {plural(marks.count, 'action')} that its mask forbade. First, "
                f"{marks.first} at {{where}}. RLlib's default modules treat the mask as one more "
                "input and do not obey it. Use a module that adds log(mask) to its logits.",
                marks,
            )


class ActionSaturation(Check):
    code = "action-saturation"
    _NEAR, _SHARE = 0.01, 0.9

    def __init__(self, facts: Mapping[str, Any]) -> None:
        super().__init__(facts)
        self._recent: dict[str, Window] = defaultdict(lambda: Window(_WINDOW))

    def see_steps(self, new: NewSteps) -> None:
        for path, column in new.after(ACTION).items():
            if (space := self.space(new, path)) and space[2]:
                low, high = (np.broadcast_to(bound, column.shape) for bound in space[:2])
                for index in np.ndindex(column.shape):
                    width = high[index] / 2 - low[index] / 2
                    if 0 < width < 1e30:
                        apart = np.abs(
                            column.values[(new.in_training, *index)] - (low[index] + width)
                        )
                        at_bound = apart >= width * (1 - 2 * self._NEAR)
                        self._recent[new.name(path, index)].add(new.keys[new.in_training], at_bound)

    def verdicts(self) -> Iterator[Verdict]:
        full = {name: w for name, w in self._recent.items() if len(w.keys) >= _MIN_STEPS}
        if stuck := [name for name, window in full.items() if window.values.mean() >= self._SHARE]:
            window = full[stuck[0]]
            yield Verdict(
                "warning",
                f"{listed(stuck)} sat at a bound of the action space in "
                f"{window.values.mean():.0%} of the last {len(window.keys):,} steps. Past the "
                "bound all outputs act alike, so the gradient cannot tell them apart. Scale the "
                "observations, lower the learning rate, and keep normalize_actions on. If full "
                "force is really best, ignore this.",
                window.marks(window.values),
            )


class EntropyCollapse(Check):
    code = "entropy-collapse"
    _MAX_SHARE, _MAX_STD, _MASKED = 0.02, 0.01, -1e8
    _RETURNS_COMPARED = 20

    def __init__(self, facts: Mapping[str, Any]) -> None:
        super().__init__(facts)
        # For each step, how random the policy was, as a multiple of the limit.
        self._recent: dict[Hashable, Window] = defaultdict(lambda: Window(_WINDOW))
        self._early: list[float] = []
        self._late: list[float] = []

    def see_steps(self, new: NewSteps) -> None:
        inputs, action = new.after(_LOGITS).get(_LOGITS), new.after(ACTION).get(ACTION)
        if inputs is None or action is None or len(inputs.shape) != 1:
            return
        usable = new.in_training & inputs.mask() & ~np.isnan(inputs.values).any(axis=1)
        logits, keys = inputs.values[usable].astype(float), new.keys[usable]
        if action.values.dtype.kind == "f" and inputs.shape == (2 * action.values[0].size,):
            spread = np.exp(logits[:, inputs.shape[0] // 2 :].clip(max=20)).max(axis=1)
            self._recent[new.agent].add(keys, spread / self._MAX_STD)
        elif action.values.dtype.kind in "iu" and not action.shape:
            choices = (logits > self._MASKED).sum(axis=1)
            logits = logits[choices > 1].clip(self._MASKED, -self._MASKED)
            logits -= np.logaddexp.reduce(logits, axis=1, keepdims=True)
            share = -(np.exp(logits) * logits).sum(axis=1) / np.log(choices[choices > 1])
            self._recent[new.agent].add(keys[choices > 1], share / self._MAX_SHARE)

    def see_episodes(self, episodes: Fields, last_steps: Array) -> None:  # noqa: ARG002
        returns = episodes["return"][
            is_ranked(episodes) & (episodes["phase"] != PHASES.index("eval"))
        ]
        self._early = [*self._early, *returns[: self._RETURNS_COMPARED]][: self._RETURNS_COMPARED]
        self._late = [*self._late, *returns[-self._RETURNS_COMPARED :]][-self._RETURNS_COMPARED :]

    def verdicts(self) -> Iterator[Verdict]:
        for agent, window in self._recent.items():
            if len(window.keys) >= _MIN_STEPS and window.values.mean() < 1:
                improved = self._returns_rose()
                whose = "The policy" if agent is None else f"The policy of agent {agent}"
                yield Verdict(
                    "note" if improved else "warning",
                    f"{whose} was all but deterministic in the last {len(window.keys):,} training "
                    f"steps, and returns {'have' if improved else 'have not'} clearly risen since "
                    "recording began. It no longer explores, so it stays with what it has. "
                    "Unless that is good enough, raise entropy_coeff, lower the learning rate, "
                    "or scale down rewards and observations.",
                    window.marks(),
                )
                return

    def _returns_rose(self) -> bool:
        early = self._early
        return bool(early and np.mean(self._late) > np.mean(early) + np.std(early))
