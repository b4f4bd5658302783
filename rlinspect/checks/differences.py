"""Where RLlib learned from something other than what the env gave."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np

from ..model.columns import Array
from ..model.packet import MODEL, OBS, TERMINATED, TRUNCATED, under
from ..store.index import ENV_CLOCK, PHASES
from .evidence import Check, Marks, Verdict
from .new_batch import NewBatch
from .pieces import row_pieces, steps_at
from .run_settings import Facts
from .words import listing, plural

_WINDOW_STEP_BYTES = 300
_OBSERVATIONS_COMPARED = 16


def _clipped(new: NewBatch, paid: Array) -> Array:
    if new.setting("reward_sign"):
        return np.asarray(np.sign(paid))
    return paid.clip(-limit, limit) if (limit := new.setting("reward_limit")) else paid


def _close(got: Array, paid: Array) -> Array:
    # They are mostly equal, which is far quicker to see.
    if (equal := np.equal(got, paid)).all():
        return np.asarray(equal)
    return np.asarray(np.isclose(got, paid, rtol=1e-4, atol=1e-6, equal_nan=True))


def _differ(got: Any, shown: Any) -> bool:
    """Another shape is a connector's doing, as when it stacks frames."""
    got, shown = np.asarray(got), np.asarray(shown)
    comparable = got.shape == shown.shape and {got.dtype.kind, shown.dtype.kind} <= set("biuf")
    return comparable and not np.allclose(got, shown, rtol=1e-3, atol=1e-4, equal_nan=True)


class RLlibDiffers(Check):
    code = "rllib-differs"

    def __init__(self, facts: Facts) -> None:
        super().__init__(facts)
        self._rewards, self._flags, self._missing = Marks(), Marks(), Marks()
        self._observations, self._time_limits = Marks(), Marks()
        # By module, the last iteration whose observations were compared.
        self._compared: dict[Hashable, int] = {}

    def see_batch(self, new: NewBatch) -> None:
        module, (rows, places) = new.module, new.matched
        rewards, terminated = module.numbers("rewards"), module.numbers("terminateds")
        edited = new.iteration >= self.facts.noted.get("replay_edited_from", math.inf)
        if not len(rows) or rewards is None or terminated is None or edited:
            return
        # On the old API stack, rows hold n-step sums without saying so.
        n_step = module.numbers("n_step")
        if n_step is None:
            n_step = np.broadcast_to(new.setting("n_step") or 1, module.block.rows)
        for part in row_pieces(len(rows), int(n_step.max()) * _WINDOW_STEP_BYTES):
            mine = rows[part]
            self._compare(new, mine, places[part], rewards[mine], terminated[mine], n_step[mine])
        # The old API stack, which numbers its agents, drops none, but may put one in a later batch.
        if module.numbers("raw_advantages") is not None and module.numbers("agent_index") is None:
            self._find_missing_last_steps(new)
        if self._compared.get(module.module_id) != new.iteration:
            self._compared[module.module_id] = new.iteration
            self._compare_observations(new)

    def _compare_observations(self, new: NewBatch) -> None:
        """With what the module was shown when it acted, in a few rows."""
        rows, places = new.matched
        chosen = np.flatnonzero(new.module.is_step[rows])
        chosen = chosen[:: len(chosen) // _OBSERVATIONS_COMPARED + 1]
        rows, places = rows[chosen], places[chosen]
        recorded, wrong = steps_at(new.recorded.steps, places).before, np.zeros(len(rows), bool)
        for path, column in new.module.block.columns.items():
            if under(path, OBS) and recorded.sources(MODEL + path):
                shown = recorded.column(MODEL + path)
                differ = map(_differ, column.take(rows).tolist(), shown.tolist())
                wrong |= np.fromiter(differ, bool) & shown.mask()
        if wrong.any():
            self._observations.add(new.recorded.keys(places[wrong]), row=new.row(rows[wrong][0]))

    def _compare(
        self, new: NewBatch, rows: Array, places: Array, got: Array, flags: Array, n_step: Array
    ) -> None:
        """Compare rows with their windows: the n recorded steps from each one's place on."""
        steps, k = new.recorded.steps, np.arange(max(int(n_step.max()), 1))
        ahead = places[:, None] + k
        window = new.recorded.outcomes(np.minimum(ahead, len(steps) - 1).ravel())
        keys = window.keys.reshape(*ahead.shape, 3)
        same_agent = (keys[:, :, :2] == keys[:, :1, :2]).all(axis=2)
        inside = (k < np.maximum(n_step, 1)[:, None]) & (ahead < len(steps)) & same_agent
        paid = window.paid
        used = _clipped(new, paid)
        with np.errstate(invalid="ignore"):
            discounted = (new.setting("gamma") or 1.0) ** k * used.reshape(ahead.shape)
            sums = np.where(inside, discounted, 0).cumsum(axis=1)
        # A window at the end of a running episode, or of a fragment, was shorter when it was made.
        wrong = ~(_close(got[:, None], sums) & inside).any(axis=1)
        rewritten = new.iteration >= self.facts.noted.get("rewards_rewritten_from", math.inf)
        if wrong.any() and new.settings is not None and not rewritten:
            i, how = wrong.argmax(), "" if used is paid else " after clipping"
            first = f"it trained on {got[i]:.6g} where the env paid {sums[i, -1]:.6g}{how}"
            self._rewards.add(keys[wrong, 0], first, row=new.row(rows[i]))

        lengths = inside.sum(axis=1)
        last, reached = np.arange(len(rows)) * len(k) + lengths - 1, lengths == 1
        if new.module.numbers("n_step") is not None:
            # The window's last step may have come after the draw, unless its reward is in the sum.
            reached |= window.iteration[last] < new.iteration
            reached |= _close(got, sums[:, -1]) & (paid[last] != 0)
        if (lost := window.terminated[last] & ~flags.astype(bool) & reached).any():
            self._flags.add(keys[lost, 0], row=new.row(rows[lost.argmax()]))
        if (gained := flags.astype(bool) & window.truncated[last] & ~window.terminated[last]).any():
            self._time_limits.add(keys[gained, 0], row=new.row(rows[gained.argmax()]))

    def _find_missing_last_steps(self, new: NewBatch) -> None:
        """An agent's last decision that no batch of its iteration has."""
        recorded, segments = new.recorded, new.recorded.steps.segments
        modules, codes = recorded.steps.snapshot.modules, np.unique(segments["module"]).tolist()
        due = (
            np.isin(segments["module"], [c for c in codes if modules[c] == new.module.module_id])
            & (segments["iteration"] == new.iteration)
            & (segments["agent"] != ENV_CLOCK)
            & (segments["phase"] != PHASES.index("eval"))
            & (segments["ending"] & (TERMINATED | TRUNCATED) != 0)
        )
        missing = np.setdiff1d(np.cumsum(segments["length"])[due] - 1, new.matched[1])
        for module in recorded.modules_of(new.iteration):
            if len(missing):
                missing = np.setdiff1d(missing, recorded.find(module)[1])
        if len(missing):
            paid = recorded.outcomes(missing[:1]).paid[0]
            self._missing.add(recorded.keys(missing), f"{paid:.6g}")

    def verdicts(self) -> Iterator[Verdict]:
        noted = self.facts.noted
        # A remote learner's connectors have no known names.
        own = listing(noted.get("own_learner_parts", ())) or (
            "learner connector" if noted.get("own_connectors") else ""
        )
        if (marks := self._rewards).count:
            # RLlib drops what an agent is paid before its first observation.
            dropped = marks.keys[:, 1].all() and not marks.keys[:, 2].any()
            meant = bool(own) and not dropped
            advice = "Look for a callback or a connector that changes rewards."
            if meant:
                advice = "If that is on purpose, as with a curiosity reward, all is well."
            elif dropped:
                advice = (
                    "RLlib drops what an agent is paid before its first observation. Pay it with the "
                    "agent's first action instead."
                )
            yield Verdict(
                "note" if meant else "warning",
                f"Your {own} seems to change rewards"
                if meant
                else "RLlib learns from other rewards",
                f"RLlib learned other rewards than the env paid for {plural(marks.count, 'step')}. "
                f"At {{where}}, {marks.first}.",
                advice,
                marks,
            )
        if (marks := self._observations).count:
            yield Verdict(
                "note" if own else "warning",
                f"Your {own} seems to change observations"
                if own
                else "RLlib learns from other observations",
                f"For {plural(marks.count, 'step')} among a few from each iteration, the batch has "
                f"another observation than the one that the module acted on, first at {{where}}.",
                "If that is on purpose, all is well."
                if own
                else "The env may write each observation into the same array. Return a copy each time.",
                marks,
                "obs",
            )
        if (marks := self._flags).count:
            yield Verdict(
                "warning",
                "Samples have lost their terminated flag",
                f"The samples of {plural(marks.count, 'step')} reach the end of a terminated "
                "episode but are not marked terminated, first at {where}.",
                "RLlib's uniform buffer loses the flag when n_step is above 1, and the learner "
                "then adds the value of a state that has no future. Use the prioritized buffer, "
                "or n_step=1.",
                marks,
            )
        if (marks := self._time_limits).count:
            yield Verdict(
                "note" if own else "warning",
                "RLlib learns a truncation as a termination",
                f"The env truncated the episode, but the batch marks {plural(marks.count, 'step')} "
                "as terminated, first at {where}.",
                "The learner then expects no further reward there. RLlib does this to all agents "
                "that are left if one has terminated, and older versions do it whenever each agent "
                "has its own truncated flag. Show the time that is left in the observation, or keep "
                "finished agents in the episode until it ends.",
                marks,
            )
        if (marks := self._missing).count:
            yield Verdict(
                "warning",
                "Agents' last decisions are in no batch",
                f"No batch has {plural(marks.count, 'last decision')}, first at {{where}}, which "
                f"was paid {marks.first}.",
                "RLlib drops an agent's last action if it opens a chunk and no observation "
                "follows. Show each agent a final observation, or use "
                "batch_mode='complete_episodes'.",
                marks,
            )
