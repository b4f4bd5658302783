"""What the env shows."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping
from typing import Any

import numpy as np

from ..store.columns import Array, Blobs, Path
from ..store.packet import ACTION, MODEL_OBS, OBS, TERMINATED, TRUNCATED, under
from .evidence import Check, Marks, NewSteps, Verdict, Window, any_in_row, indexed, listed, plural

_MIN_STEPS = 200


def _channels(name: str, flags: Array) -> list[str]:
    return [indexed(name, index) for index in np.argwhere(flags).tolist()]


class OutsideSpace(Check):
    code = "outside-space"
    # Rounding to float32 may cross a bound by this much.
    _SLACK = 1e-6

    def __init__(self, facts: Mapping[str, Any]) -> None:
        super().__init__(facts)
        self._marks = {"observation": Marks(), "action": Marks()}

    def see_steps(self, new: NewSteps) -> None:
        every, last = np.ones(len(new), bool), new.steps.ends_with(TERMINATED | TRUNCATED)
        for kind, prefix, columns, rows in (
            ("observation", "", new.before(OBS), every),
            ("observation", "next_", new.after(OBS), last),
            ("action", "", new.after(ACTION), every),
        ):
            for path, column in columns.items():
                if not (space := self.space(new, path)) or space[0].shape not in ((), column.shape):
                    continue
                low, high = (np.broadcast_to(bound, column.shape) for bound in space[:2])
                values = column.values.astype(float)
                slack = self._SLACK * np.abs(values)
                with np.errstate(invalid="ignore"):
                    outside = (values + slack < low) | (values - slack > high)
                if (bad := any_in_row(outside & np.isfinite(values)) & rows & column.mask()).any():
                    row = bad.argmax()
                    index = tuple(np.argwhere(outside[row])[0].tolist())
                    first = f"{prefix}{new.name(path, index)} is {values[row][index]:.6g}"
                    bounds = f", outside [{low[index]:.6g}, {high[index]:.6g}]"
                    self._marks[kind].add(new.keys[bad], first + bounds)

    def verdicts(self) -> Iterator[Verdict]:
        advice = {
            "observation": "RLlib does not check this, and whatever trusts the space, such as "
            "rescaling or one-hot coding, goes wrong. Widen the space, or clip the observation.",
            "action": "The env may not expect it. Turn normalize_actions or clip_actions on.",
        }
        for kind, marks in self._marks.items():
            if marks.count:
                seen = f"{marks.first}, at {{where}}; {plural(marks.count, 'step')}"
                yield Verdict("warning", f"{seen} left the {kind} space. {advice[kind]}", marks)


class ConstantObservation(Check):
    code = "constant-observation"

    def __init__(self, facts: Mapping[str, Any]) -> None:
        super().__init__(facts)
        # By agent and name: the first value, and which of its channels have never differed from it.
        self._fields: dict[Hashable, dict[str, tuple[Any, Array]]] = defaultdict(dict)
        self._recent: dict[Hashable, Window] = defaultdict(lambda: Window(1000))

    def see_steps(self, new: NewSteps) -> None:
        fields, rows = self._fields[new.agent], new.steps.before
        self._recent[new.agent].add(new.keys, np.zeros(len(new)))
        for path in rows.paths:
            name = new.name(path)
            has_varied = name in fields and not fields[name][1].any()
            if not under(path, OBS) or path[-1] == "action_mask" or has_varied:
                continue
            column = rows.column(path)
            # Equal images compress to equal bytes.
            values = (
                np.array(column.blobs.to_pylist(), object)
                if isinstance(column, Blobs)
                else column.values
            )
            if len(values := values[column.mask()]):
                first, same = fields.get(name, (values[:1].copy(), np.ones(values.shape[1:], bool)))
                alike = first.shape[1:] == values.shape[1:]
                fields[name] = (
                    first,
                    same & (values == first).all(axis=0) if alike else np.zeros((), bool),
                )

    def verdicts(self) -> Iterator[Verdict]:
        constant: list[str] = []
        blind, shown = False, Marks()
        for agent, fields in self._fields.items():
            names = [
                c for name, (_, same) in fields.items() for c in _channels(name, np.asarray(same))
            ]
            if names and self._recent[agent].seen >= _MIN_STEPS:
                shown = shown if constant else self._recent[agent].marks()
                blind |= all(np.all(same) for _, same in fields.values())
                constant += names
        if constant:
            effect = "The policy is blind" if blind else "The policy learns nothing from a constant"
            yield Verdict(
                "warning" if blind else "note",
                f"{listed(constant)} never changed in {shown.count:,} steps. {effect}. Check that "
                "the env fills it in at each step, and that casting to the space's dtype does "
                "not round it away.",
                shown,
            )


class ObservationScale(Check):
    code = "observation-scale"
    _MAX_RMS, _MIN_STEPS = 100, 100

    def __init__(self, facts: Mapping[str, Any]) -> None:
        super().__init__(facts)
        # By name: the count of steps, and each channel's sum of squares.
        self._sums: dict[str, tuple[int, Array]] = {}
        self._marks: dict[str, Marks] = defaultdict(Marks)

    def see_steps(self, new: NewSteps) -> None:
        columns: dict[Path, Any] = new.before(MODEL_OBS) or new.before(OBS)
        for path, column in columns.items():
            space = self.space(new, path)
            if space[2] if space else column.values.dtype.kind == "f":
                finite = np.nan_to_num(column.values.astype(float), posinf=0, neginf=0)
                # So that their squares do not overflow.
                values = finite.clip(-1e100, 1e100)
                name, squares = new.name(path), np.square(values[column.mask()])
                count, total = self._sums.get(name, (0, np.zeros(column.shape)))
                if total.shape == column.shape:
                    self._sums[name] = count + len(squares), total + squares.sum(axis=0)
                    self._marks[name].add(
                        new.keys[any_in_row(np.abs(values) > self._MAX_RMS) & column.mask()]
                    )

    def verdicts(self) -> Iterator[Verdict]:
        sizes = {
            n: np.sqrt(total / count)
            for n, (count, total) in self._sums.items()
            if count >= self._MIN_STEPS
        }
        if large := [
            c
            for name, rms in sizes.items()
            for c in _channels(name, np.asarray(rms > self._MAX_RMS))
        ]:
            largest = max(sizes, key=lambda name: sizes[name].max())
            yield Verdict(
                "warning",
                f"{listed(large)} reached the network at a typical size of up to "
                f"{sizes[largest].max():,.0f}. Networks are built for inputs near 1: large ones "
                "saturate the first layer and drown the other channels. Rescale them in the env, "
                "or add a MeanStdFilter connector.",
                self._marks[largest],
            )
