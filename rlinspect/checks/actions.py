"""What the policy chooses."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from ..model.columns import Path
from ..model.packet import ACTION, INFO, OBS, under
from ..model.recording import Line, Plot
from ..model.values import path_name
from .evidence import Check, Marks, Verdict, Window, any_in_row
from .new_steps import GroupKey, NewSteps
from .run_settings import Facts
from .words import channels, plural, thinned

_WINDOW, _MIN_STEPS = 1000, 200
LOGITS = ("model", "action_dist_inputs")
# A logit below this is masked. A plain float would overflow beside logits of 16 bits.
_MASKED = np.float64(-1e8)


class MaskViolation(Check):
    code = "mask-violation"

    def __init__(self, facts: Facts) -> None:
        super().__init__(facts)
        # Whether the mask binds the policy, and is more than advice.
        self._marks, self._binding = Marks(), False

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
        masked = (column.values < _MASKED for _, column in new.after(LOGITS))
        self._binding = self._binding or under(path, OBS) or any(each.any() for each in masked)
        if bad.any():
            first = f"{new.name(path, int(bad.argmax()))} forbade action {action.values[bad][0]}"
            self._marks.add(new.keys[bad], first)

    def verdicts(self) -> Iterator[Verdict]:
        if (marks := self._marks).count:
            yield Verdict(
                "error" if self._binding else "note",
                "The policy takes masked actions",
                f"The env received {plural(marks.count, 'action')} that its mask forbade. First, "
                f"{marks.first} at {{where}}.",
                "RLlib's default modules do not obey a mask. Use one that adds log(mask) to its logits."
                if self._binding
                else "The mask is only in the info, which the policy does not see. If it is more than "
                "advice, put it in the observation, and use a module that obeys it.",
                marks,
                "action",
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
            name, _, flags, window = stuck[0]
            at_bound = window.values.reshape(len(window.keys), -1)[:, flags.argmax()]
            yield Verdict(
                "warning",
                "Actions sit at a bound of their space",
                f"{channels(each[:3] for each in stuck)} sat at a bound of the action space in "
                f"{at_bound.mean():.0%} of the last {len(window.keys):,} steps.",
                "Past the bound all outputs act alike. Scale the observations, lower the learning rate, "
                "and in RLlib keep normalize_actions on. If full force is really best, mute this.",
                window.marks(at_bound),
                name,
                minor_if_learning=True,
            )


class EntropyCollapse(Check):
    code = "entropy-collapse"
    _MAX_SHARE, _MAX_STD = 0.02, 0.01

    def __init__(self, facts: Facts) -> None:
        super().__init__(facts)
        # Whose policy it is, and for each step how random it was, as a multiple of the limit.
        self._recent: dict[GroupKey, tuple[str, Window]] = {}

    def see_steps(self, new: NewSteps) -> None:
        inputs, action = (dict(new.after(path)).get(path) for path in (LOGITS, ACTION))
        if inputs is None or action is None or len(inputs.shape) != 1:
            return
        _, window = self._recent.setdefault(new.group.key, (new.group.whose, Window(_WINDOW)))
        usable = new.in_training & inputs.mask() & ~any_in_row(np.isnan(inputs.values))
        if action.values.dtype.kind == "f" and inputs.shape == (2 * action.values[0].size,):
            rows = np.flatnonzero(usable)
            log_stds = inputs.values[rows[-_WINDOW:], inputs.shape[0] // 2 :].astype(float)
            window.add(new.keys[rows], np.exp(log_stds.clip(max=20)).max(axis=1) / self._MAX_STD)
        elif action.values.dtype.kind in "iu" and not action.shape:
            choices = (inputs.values > _MASKED).sum(axis=1)
            rows = np.flatnonzero(usable & (choices > 1))
            logits = inputs.values[rows[-_WINDOW:]].astype(float).clip(_MASKED, -_MASKED)
            logits -= np.logaddexp.reduce(logits, axis=1, keepdims=True)
            share = -(np.exp(logits) * logits).sum(axis=1) / np.log(choices[rows[-_WINDOW:]])
            window.add(new.keys[rows], share / self._MAX_SHARE)

    def verdicts(self) -> Iterator[Verdict]:
        for whose, window in self._recent.values():
            if len(window.keys) >= _MIN_STEPS and window.values.mean() < 1:
                recent = thinned(Line("", np.arange(-len(window.keys), 0), window.values))
                yield Verdict(
                    "warning",
                    f"The policy{whose} no longer explores",
                    f"It was all but deterministic in the last {len(window.keys):,} training steps.",
                    "Unless it is good enough, raise entropy_coeff, lower the learning rate, or scale "
                    "down rewards and observations.",
                    window.marks(),
                    Plot("steps ago", "randomness", [recent], 1),
                    minor_if_learning=True,
                )
                return
