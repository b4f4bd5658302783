"""What the env shows."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice

import numpy as np

from ..model.columns import Array, Blobs, Column, Dense, Path, each_image, is_image_column
from ..model.packet import ACTION, MODEL_OBS, OBS, TERMINATED, TRUNCATED, under
from ..model.recording import Line, Plot
from ..model.values import path_name
from .evidence import Check, Marks, Verdict, Window, any_in_row
from .new_steps import GroupKey, NewSteps, Space
from .run_settings import Facts
from .words import channels, indexed, plural

_MIN_STEPS = 200


class OutsideSpace(Check):
    code = "outside-space"
    # Rounding to float32 may cross a bound by this much.
    _SLACK = 1e-6

    def __init__(self, facts: Facts) -> None:
        super().__init__(facts)
        self._marks = {"observation": Marks(), "action": Marks()}

    def see_steps(self, new: NewSteps) -> None:
        every, last = np.ones(len(new), bool), new.steps.ends_with(TERMINATED | TRUNCATED)
        shown = [("", *column, every) for column in new.before(OBS)]
        shown += [("next_", *column, last) for column in new.after(OBS)]
        taken = [("", *column, every) for column in new.after(ACTION)]
        for kind, columns in (("observation", shown), ("action", taken)):
            bad = np.zeros(len(new), bool)
            firsts: dict[int, tuple[str, str]] = {}
            for prefix, path, column, checked in columns:
                if space := new.space(path, column.shape):
                    rows = np.flatnonzero(checked & column.mask())
                    outside = self._outside(column.values[rows], space)
                    if outside.any():
                        bad[rows[any_in_row(outside)]] = True
                        place, *index = np.unravel_index(outside.argmax(), outside.shape)
                        row, at = int(rows[place]), tuple(map(int, index))
                        bounds = f"[{space.low[at]:.6g}, {space.high[at]:.6g}]"
                        found = f"{column.values[row][at]:.6g}, outside {bounds}"
                        firsts.setdefault(row, (prefix + new.name(path, row, at), found))
            if firsts:
                name, found = firsts[min(firsts)]
                self._marks[kind].add(new.keys[bad], f"{name} is {found}", column=name)

    def _outside(self, given: Array, space: Space) -> Array:
        values = given.astype(float)
        if not (outside := (values < space.low) | (values > space.high)).any():
            return np.asarray(outside)
        slack = self._SLACK * np.abs(values)
        with np.errstate(invalid="ignore"):
            outside = (values + slack < space.low) | (values - slack > space.high)
        return np.asarray(outside & np.isfinite(values))

    def verdicts(self) -> Iterator[Verdict]:
        advice = {
            "observation": "Training does not check this, and whatever trusts the space, such as "
            "rescaling or one-hot coding, goes wrong. Widen the space, or clip the observation.",
            "action": "The env may not expect it. Rescale or clip actions on their way to it. In "
            "RLlib, normalize_actions and clip_actions do that.",
        }
        for kind, marks in self._marks.items():
            if marks.count:
                yield Verdict(
                    "warning",
                    f"An {kind} lies outside its space",
                    f"{marks.first}, at {{where}}; {plural(marks.count, 'step')} left the {kind} space.",
                    advice[kind],
                    marks,
                    marks.column,
                )


@dataclass
class _Shown:
    whose: str
    recent: Window = field(default_factory=lambda: Window(1000))
    # By path: the first value, and which of its channels have never differed from it.
    fields: dict[Path, tuple[Array, Array]] = field(default_factory=dict)


class ConstantObservation(Check):
    code = "constant-observation"

    def __init__(self, facts: Facts) -> None:
        super().__init__(facts)
        self._shown: dict[GroupKey, _Shown] = {}

    def see_steps(self, new: NewSteps) -> None:
        shown = self._shown.setdefault(new.group.key, _Shown(new.group.whose))
        shown.recent.add(new.keys, np.zeros(len(new), bool))
        fields = shown.fields
        for path, column in new.columns(new.steps.before, OBS):
            has_varied = path in fields and not fields[path][1].any()
            if path[-1] == "action_mask" or has_varied:
                continue
            if len(values := _comparable(column)):
                first, same = fields.get(path, (values[:1].copy(), np.ones(values.shape[1:], bool)))
                alike = first.shape[1:] == values.shape[1:]
                fields[path] = first, np.asarray(alike and same & (values == first).all(axis=0))

    def verdicts(self) -> Iterator[Verdict]:
        stuck = [
            shown
            for shown in self._shown.values()
            if shown.recent.seen >= _MIN_STEPS and any(s.any() for _, s in shown.fields.values())
        ]
        if stuck:
            constant = channels(
                (path_name(path), shown.whose, same)
                for shown in stuck
                for path, (_, same) in shown.fields.items()
            )
            blind = any(all(same.all() for _, same in shown.fields.values()) for shown in stuck)
            marks = stuck[0].recent.marks()
            seen = f"{constant} never changed in {marks.count:,} steps"
            advice = (
                "Check that the env fills it in at each step, and that casting to the space's dtype "
                "does not round it away."
            )
            yield (
                Verdict("warning", "The policy is blind", f"{seen}.", advice, marks, "obs")
                if blind
                else Verdict("note", seen, f"{seen}.", "", marks, constant.split()[0].rstrip(","))
            )


class ObservationScale(Check):
    code = "observation-scale"
    _MAX_RMS, _MIN_STEPS = 100, 100
    # Decoding every image would be slow, and a few show their scale.
    _MAX_PIXEL_RMS, _IMAGES, _IMAGE_EVERY = 20, 16, 64

    def __init__(self, facts: Facts) -> None:
        super().__init__(facts)
        # Whose values they are, the count of steps, and each channel's sum of squares.
        self._sums: dict[tuple[GroupKey, Path, tuple[int, ...]], tuple[str, int, Array]] = {}
        self._marks = Marks()
        # By name, the mean square of each image that was looked at.
        self._images: dict[str, Window] = {}

    def see_steps(self, new: NewSteps) -> None:
        large, before = np.zeros(len(new), bool), new.steps.before
        for path, column in new.columns(before, MODEL_OBS) or new.columns(before, OBS):
            if _has_images(column):
                self._see_images(new, path, column)
            elif (
                isinstance(column, Dense) and column.values.size and _are_amounts(new, path, column)
            ):
                key, squares = (new.group.key, path, column.shape), _squares(column)
                whose, count, total = self._sums.get(key, (new.group.whose, 0, np.zeros(())))
                self._sums[key] = whose, count + column.mask().sum(), total + squares.sum(axis=0)
                large |= any_in_row(squares > self._MAX_RMS**2)
        self._marks.add(new.keys[large])

    def _see_images(self, new: NewSteps, path: Path, column: Column) -> None:
        window = self._images.setdefault(path_name(path), Window(self._IMAGES))
        rows = np.flatnonzero((new.keys[:, 2] % self._IMAGE_EVERY == 0) & column.mask())
        for row in rows[: self._IMAGES - window.seen, None]:
            (image,) = column.take(row).tolist()
            # Other libraries rescale bytes by themselves.
            scaled = np.asarray(image).dtype == np.uint8 and not self.facts.is_rllib
            mean = 0 if scaled else _squares(Dense(np.asarray(image))).mean()
            window.add(new.keys[row], np.array([mean]))

    def verdicts(self) -> Iterator[Verdict]:
        sizes = [
            (path_name(path), whose, np.sqrt(total / count))
            for (_, path, _), (whose, count, total) in self._sums.items()
            if count >= self._MIN_STEPS
        ]
        if large := channels((name, whose, rms > self._MAX_RMS) for name, whose, rms in sizes):
            name, _, rms = max(sizes, key=lambda size: size[2].max())
            places = np.sort(np.argsort(-rms.ravel(), kind="stable")[:12])
            names = [indexed(name, np.unravel_index(place, rms.shape)) for place in places]
            # Under `record`, nothing is known of what lies between the env and the network.
            went, otherwise = (
                ("reached the network", "add a MeanStdFilter connector")
                if self.facts.is_rllib
                else ("left the env", "mute this if your library does, as with VecNormalize")
            )
            yield Verdict(
                "warning",
                "Observations are too large for a network",
                f"{large} {went} at a typical size of up to {rms.max():,.0f}.",
                "Inputs far from 1 saturate the first layer and drown the other channels. Rescale them "
                f"in the env, or {otherwise}.",
                self._marks,
                Plot(
                    "channel",
                    "root mean square",
                    [Line("", names, rms.ravel()[places].tolist())],
                    self._MAX_RMS,
                ),
            )
        for name, window in self._images.items():
            if window.seen and (pixels := math.sqrt(window.values.mean())) > self._MAX_PIXEL_RMS:
                yield Verdict(
                    "warning",
                    "Images reach the network unscaled",
                    f"The pixels of {name} have a typical size of {pixels:.3g}.",
                    "Divide them by 255 in a wrapper or a connector. If your own model does, mute this.",
                    window.marks(),
                    Plot(
                        "image",
                        "root mean square",
                        [Line("", [name], [pixels])],
                        self._MAX_PIXEL_RMS,
                    ),
                    minor_if_learning=True,
                )


def _comparable(column: Column) -> Array:
    """The values that are present. Of images, one and any other that differs are enough."""
    if isinstance(column, Dense):
        return column.values[column.mask()]
    if isinstance(column, Blobs) and not is_image_column(column):
        return np.array(column.blobs.drop_null().to_pylist(), object)
    pixels = (image.tobytes() for _, image in each_image(column))
    first = list(islice(pixels, 1))
    return np.array([*first, *islice((p for p in pixels if p not in first), 1)], object)


def _has_images(column: Column) -> bool:
    if not isinstance(column, Dense):
        return column.codec == "image"
    return len(column.shape) == 2 and min(column.shape) >= 16


def _are_amounts(new: NewSteps, path: Path, column: Dense) -> bool:
    """A discrete space's numbers reach a network one-hot."""
    if space := new.space(path, column.shape):
        return space.box
    return column.values.dtype.kind == "f" or under(path, MODEL_OBS)


def _squares(column: Dense) -> Array:
    """0 for a value that is absent or not finite."""
    values = column.values.astype(float)
    values[~np.isfinite(values)] = 0
    values[~column.mask()] = 0
    # So that they do not overflow.
    return np.square(values.clip(-1e100, 1e100, out=values), out=values)
