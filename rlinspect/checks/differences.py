"""Where RLlib learned from something other than what the env gave."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from ..store.columns import Array
from ..store.index import ENV_CLOCK
from ..store.packet import REWARD, TERMINATED, TRUNCATED
from .evidence import Check, Marks, NewBatch, Verdict, plural


def _close(got: Array, paid: Array) -> Array:
    return np.asarray(np.isclose(got, paid, rtol=1e-4, atol=1e-6, equal_nan=True))


class RLlibDiffers(Check):
    code = "rllib-differs"

    def __init__(self, facts: Mapping[str, Any]) -> None:
        super().__init__(facts)
        self._rewards, self._flags, self._missing = Marks(), Marks(), Marks()

    def see_batch(self, new: NewBatch) -> None:
        module, steps = new.module, new.recorded.steps
        rows, places = new.matched
        rewards, terminated = module.numbers("rewards"), module.numbers("terminateds")
        edited = new.batch.iteration >= self.facts.get("replay_edited_from", math.inf)
        if not len(rows) or rewards is None or terminated is None or edited:
            return
        paid = new.recorded.after(REWARD)[REWARD].values
        got = rewards[rows]
        total, fits, last = self._windows(new, got, paid)
        rewritten = new.batch.iteration >= self.facts.get("rewards_rewritten_from", math.inf)
        if not rewritten:
            self._mark(
                self._rewards,
                new,
                ~fits,
                lambda i: f"it trained on {got[i]:.6g} where the env paid {total[i]:.6g}",
            )
        # The window's last step may have come after the draw, unless its reward is in the sum.
        earlier = steps.each(steps.segments["iteration"])[last] < new.batch.iteration
        reached = earlier | (last == places) | (_close(got, total) & (paid[last] != 0))
        lost = steps.ends_with(TERMINATED)[last] & ~terminated[rows].astype(bool) & reached
        self._mark(self._flags, new, lost, lambda _: "")
        if module.numbers("raw_advantages") is not None and steps.segments["agent"].any():
            self._find_missing_last_steps(new, paid)

    def _windows(self, new: NewBatch, got: Array, paid: Array) -> tuple[Array, Array, Array]:
        """For each row's n steps: what the env paid, whether `got` agrees, and the last step."""
        rows, places = new.matched
        n_step, gamma = new.module.numbers("n_step"), self.setting(new, "gamma") or 1.0
        wanted = np.ones(len(rows), np.int64) if n_step is None else n_step[rows].astype(np.int64)
        tracks = new.recorded.keys[:, :2]
        total, fits, last = np.zeros(len(rows)), np.zeros(len(rows), bool), places.copy()
        for k in range(int(wanted.max())):
            ahead = np.minimum(places + k, len(paid) - 1)
            same_track = (tracks[ahead] == tracks[places]).all(axis=1)
            inside = (k < wanted) & (ahead == places + k) & same_track
            total += np.where(inside, gamma**k * paid[ahead], 0)
            last[inside] = ahead[inside]
            # A window at the end of a running episode was shorter when it was drawn.
            fits |= _close(got, total) & inside
        return total, fits, last

    def _mark(
        self, marks: Marks, new: NewBatch, bad: Array, describe: Callable[[Any], str]
    ) -> None:
        if bad.any():
            flagged = np.zeros(new.module.block.rows, bool)
            flagged[new.matched[0][bad]] = True
            marks.add(new.keys(flagged), describe(bad.argmax()), row=new.row(flagged))

    def _find_missing_last_steps(self, new: NewBatch, paid: Array) -> None:
        """An agent's last decision that no batch of its iteration has."""
        steps, recorded = new.recorded.steps, new.recorded
        segments, modules = steps.segments, steps.snapshot.modules
        its_own = np.array([modules[code] == new.module.module_id for code in segments["module"]])
        due = (
            its_own
            & (segments["iteration"] == new.batch.iteration)
            & (segments["agent"] != ENV_CLOCK)
        )
        missing = steps.each(due) & steps.ends_with(TERMINATED | TRUNCATED) & recorded.in_training
        for module in recorded.modules_of(new.batch.iteration):
            missing[recorded.finder.find(module)[1]] = False
        if missing.any():
            self._missing.add(recorded.keys[missing], f"{paid[missing][0]:.6g}")

    def verdicts(self) -> Iterator[Verdict]:
        if (marks := self._rewards).count:
            own = self.facts.get("own_connectors")
            cause = (
                "Your own learner connector may do this on purpose."
                if own
                else "In a multi-agent env, RLlib drops what an agent is paid before its first "
                "observation: pay it with the agent's first action instead."
            )
            yield Verdict(
                "note" if own and not marks.keys[:, 1].any() else "warning",
                "RLlib learned other rewards than the env paid for "
                f"{plural(marks.count, 'step')}. At {{where}}, {marks.first}. The policy then "
                f"optimises something else than your task. {cause}",
                marks,
            )
        if (marks := self._flags).count:
            yield Verdict(
                "warning",
                f"The samples of {plural(marks.count, 'step')} reach the end of a terminated "
                "episode but are not marked terminated, first at {where}. The learner adds the "
                "value of a state that has no future. RLlib's uniform buffer loses the flag when "
                "n_step is above 1: use the prioritized one, or n_step=1.",
                marks,
            )
        if (marks := self._missing).count:
            yield Verdict(
                "warning",
                f"No batch has {plural(marks.count, 'last decision')}, first at {{where}}, which "
                f"was paid {marks.first}. RLlib drops an agent's last action if it opens a chunk "
                "and no observation follows. Show each agent a final observation, or use "
                "batch_mode='complete_episodes'.",
                marks,
            )
