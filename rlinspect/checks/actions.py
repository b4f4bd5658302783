"""What the policy chooses."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from ..model.columns import Array, Path
from ..model.packet import ACTION, INFO, OBS
from ..model.values import path_name
from ..store.index import PHASES, Fields, is_ranked
from .evidence import Check, Marks, Verdict, Window
from .new_steps import GroupKey, NewSteps
from .run_settings import Facts
from .words import channels, plural

_WINDOW, _MIN_STEPS = 1000, 200
_LOGITS = ("model", "action_dist_inputs")


class MaskViolation(Check):
    code = "mask-violation"

    def __init__(self, facts: Facts) -> None:
        super().__init__(facts)
        self._marks = Marks()

    def see_steps(self, new: NewSteps) -> None:
        action = dict(new.after(ACTION)).get(ACTION)
        shown = dict(new.before(INFO) + new.before(OBS))
        path = next((path for path in reversed(shown) if path[-1] == "action_mask"), None)
        if path is None or action is None or action.shape or action.values.dtype.kind not in "iu":
            return
        masks, chosen = shown[path].values.reshape(len(new), -1), action.values.astype(np.intp)
        if space := new.space(ACTION, ()):
            chosen = chosen - int(space.low)
        forbidden = masks[np.arange(len(new)), chosen % masks.shape[1]] == 0
        # Where nothing is allowed, the policy had no better choice.
        bad = forbidden & shown[path].mask() & action.mask() & masks.any(axis=1)
        if bad.any():
            first = f"{new.name(path, int(bad.argmax()))} forbade action {action.values[bad][0]}"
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

    def __init__(self, facts: Facts) -> None:
        super().__init__(facts)
        # Whose action it is, and for each step which of its channels were at a bound.
        self._recent: dict[tuple[GroupKey, Path], tuple[str, Window]] = {}

    def see_steps(self, new: NewSteps) -> None:
        for path, column in new.after(ACTION):
            if (space := new.space(path, column.shape)) and space.continuous:
                rows, radius = new.in_training & column.mask(), space.high / 2 - space.low / 2
                apart = np.abs(column.values[rows] - (space.low + radius))
                at_bound = (apart >= radius * (1 - 2 * self._NEAR)) & (radius > 0) & (radius < 1e30)
                _, window = self._recent.setdefault(
                    (new.group.key, path), (new.group.whose, Window(_WINDOW))
                )
                window.add(new.keys[rows], at_bound)

    def verdicts(self) -> Iterator[Verdict]:
        stuck = [
            (path_name(path), whose, np.asarray(flags), window)
            for (_, path), (whose, window) in self._recent.items()
            if len(window.keys) >= _MIN_STEPS
            and (flags := window.values.mean(axis=0) >= self._SHARE).any()
        ]
        if stuck:
            _, _, flags, window = stuck[0]
            at_bound = window.values.reshape(len(window.keys), -1)[:, flags.argmax()]
            yield Verdict(
                "warning",
                f"{channels(each[:3] for each in stuck)} sat at a bound of the action space in "
                f"{at_bound.mean():.0%} of the last {len(window.keys):,} steps. Past the "
                "bound all outputs act alike, so the gradient cannot tell them apart. Scale the "
                "observations, lower the learning rate, and keep normalize_actions on. If full "
                "force is really best, ignore this.",
                window.marks(at_bound),
            )


class EntropyCollapse(Check):
    code = "entropy-collapse"
    _MAX_SHARE, _MAX_STD, _MASKED = 0.02, 0.01, -1e8
    _RETURNS_COMPARED = 20

    def __init__(self, facts: Facts) -> None:
        super().__init__(facts)
        # Whose policy it is, and for each step how random it was, as a multiple of the limit.
        self._recent: dict[GroupKey, tuple[str, Window]] = {}
        self._early: list[float] = []
        self._late: list[float] = []

    def see_steps(self, new: NewSteps) -> None:
        inputs, action = (dict(new.after(path)).get(path) for path in (_LOGITS, ACTION))
        if inputs is None or action is None or len(inputs.shape) != 1:
            return
        _, window = self._recent.setdefault(new.group.key, (new.group.whose, Window(_WINDOW)))
        usable = new.in_training & inputs.mask() & ~np.isnan(inputs.values).any(axis=1)
        logits, keys = inputs.values[usable].astype(float), new.keys[usable]
        if action.values.dtype.kind == "f" and inputs.shape == (2 * action.values[0].size,):
            spread = np.exp(logits[:, inputs.shape[0] // 2 :].clip(max=20)).max(axis=1)
            window.add(keys, spread / self._MAX_STD)
        elif action.values.dtype.kind in "iu" and not action.shape:
            choices = (logits > self._MASKED).sum(axis=1)
            logits = logits[choices > 1].clip(self._MASKED, -self._MASKED)
            logits -= np.logaddexp.reduce(logits, axis=1, keepdims=True)
            share = -(np.exp(logits) * logits).sum(axis=1) / np.log(choices[choices > 1])
            window.add(keys[choices > 1], share / self._MAX_SHARE)

    def see_episodes(self, episodes: Fields, last_steps: Array) -> None:  # noqa: ARG002
        returns = episodes["return"][
            is_ranked(episodes) & (episodes["phase"] != PHASES.index("eval"))
        ]
        self._early = [*self._early, *returns[: self._RETURNS_COMPARED]][: self._RETURNS_COMPARED]
        self._late = [*self._late, *returns[-self._RETURNS_COMPARED :]][-self._RETURNS_COMPARED :]

    def verdicts(self) -> Iterator[Verdict]:
        for whose, window in self._recent.values():
            if len(window.keys) >= _MIN_STEPS and window.values.mean() < 1:
                improved = self._returns_rose()
                yield Verdict(
                    "note" if improved else "warning",
                    f"The policy{whose} was all but deterministic in the last {len(window.keys):,} "
                    f"training steps, and returns {'have' if improved else 'have not'} clearly risen "
                    "since recording began. It no longer explores, so it stays with what it has. "
                    "Unless that is good enough, raise entropy_coeff, lower the learning rate, "
                    "or scale down rewards and observations.",
                    window.marks(),
                )
                return

    def _returns_rose(self) -> bool:
        early = self._early
        return bool(early and np.mean(self._late) > np.mean(early) + np.std(early))
