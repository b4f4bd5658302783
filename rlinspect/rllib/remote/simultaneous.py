"""Logs agents that all act at every step, without the rows that other multi-agent envs need."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from ...capture.episode_rows import Decision, EpisodeRows
from ...capture.log import Cut, Position
from ...interrupts import uninterrupted
from ...model.copier import LEAF_BYTES, MAX_DEPTH, Copier, is_plain
from ...model.packet import OBS, RESET, under
from ...model.rows import Row
from ...model.values import SCALARS, leaves
from .agent_chunks import (
    LAST_SHOWN,
    NO_FLAGS,
    ByAgent,
    Chunk,
    Decided,
    IrregularError,
    Shown,
    by_column,
)

# What an agent's logged step takes beside its arrays.
_STEP_OVERHEAD = 1000
# A larger array is better off in rows, which compress images at once.
_MAX_ARRAY_BYTES = 1_000_000
_ARRAY = np.ndarray


class SimultaneousSteps:
    """It holds copies of an env's answers, and makes columns of them at a cut.

    At the first thing that it cannot hold, it hands all of them to `EpisodeRows`, and from then on
    only passes calls on.
    """

    def __init__(self, copier: Copier) -> None:
        self._copier, self._rows = copier, EpisodeRows(copier, multi_agent=True)
        self.holding = True
        self._current: dict[int, Chunk] = {}
        # In the order they began.
        self._chunks: list[Chunk] = []
        # What a step takes beside its copies.
        self._step_bytes = 0

    def start(self, index: int, shown: Shown, agent_ts: ByAgent | None = None) -> None:
        if self.holding:
            with suppress(IrregularError):
                return self._hold_start(index, shown, agent_ts)
            self._hand_over()
        return self._rows.start(index, *shown, agent_ts)

    def leave(self, index: int) -> None:
        self._current.pop(index, None)
        self._rows.leave(index)

    # These two run at every step, where `suppress` would show in the cost.
    def decide(self, index: int, episode_id: str, modules: ByAgent, decided: Decided) -> None:
        """While it is `holding`, what the modules saw may be empty if it is what the env showed."""
        actions, seen, outputs, weights = decided
        if self.holding:
            chunk, keys = self._current[index], tuple(outputs)
            if chunk.values:
                shown = chunk.values[LAST_SHOWN]
            else:
                shown = chunk.first.obs
                # A decision that got no answer is laid out by the old keys, so it goes with them.
                chunk.output_keys, chunk.decided = keys, ()
                self._step_bytes = _STEP_OVERHEAD * len(actions) + _nbytes(outputs)
            try:
                if not seen or _are_same(seen, shown):
                    seen = shown
                else:
                    seen, chunk.seen_differs = self._copied(seen), True
                if keys == chunk.output_keys:
                    chunk.decided = *outputs.values(), weights, self._copied(actions), seen
                    chunk.id, chunk.modules = episode_id, modules
                    return
            except IrregularError:
                pass
            self._hand_over()
        self._rows.decide(index, episode_id, _decisions(modules, actions, seen, outputs, weights))

    def step(self, index: int, answer: Sequence[Any], extras: Row) -> None:
        if self.holding and not extras:
            shown, rewards, terminated, truncated, infos = answer
            chunk, flags = self._current[index], NO_FLAGS
            assert chunk.decided
            if any(terminated.values()) or any(truncated.values()):
                flags = _raised(terminated), _raised(truncated)
            try:
                told = self._copied_infos(infos) if infos and any(infos.values()) else {}
                answered = self._copied(shown), _copied_numbers(rewards), told, flags
            except IrregularError:
                pass
            else:
                chunk.values += chunk.decided + answered
                chunk.decided = ()
                self._copier.nbytes += self._step_bytes
                return
        self._hand_over()
        self._rows.step(index, answer, extras)
        # RLlib ends such an episode, whatever "__all__" says.
        self._rows.end_if_all_are_done(index)

    def cut(self, *, last: bool) -> Cut:
        if self.holding:
            with suppress(IrregularError):
                blocks, segments = by_column(self._chunks, self._copier)
                self._chunks = [c for c in self._chunks if self._is_current(c) and not c.ending]
                for chunk in self._chunks:
                    chunk.drop_steps()
                running = () if last else tuple(chunk.id for chunk in self._chunks if chunk.id)
                return Cut(blocks, segments, running)
            self._hand_over()
        return self._rows.cut(last=last)

    def positions(self) -> dict[int, Position]:
        """These are asked for only once something has raised."""
        self._hand_over()
        return self._rows.positions()

    def _hold_start(self, index: int, shown: Shown, agent_ts: ByAgent | None) -> None:
        obs = self._copied(shown.obs)
        if (
            agent_ts not in (None, dict.fromkeys(obs, shown.t))
            or not all(is_plain(leaf) for _, leaf in leaves(obs, OBS))
            or not all(under(path, RESET) for path in shown.extras)
        ):
            raise IrregularError
        chunk = Chunk(index, shown._replace(obs=obs, infos=self._copied_infos(shown.infos or {})))
        self._current[index] = chunk
        self._chunks.append(chunk)

    def _copied_infos(self, infos: ByAgent) -> ByAgent:
        return self._copied({agent: info for agent, info in infos.items() if info})

    def _copied(self, values: Any, depth: int = 0) -> dict[Any, Any]:
        """Of a dict that has only numbers, arrays and text in its dicts and tuples."""
        if not isinstance(values, dict) or depth > MAX_DEPTH:
            raise IrregularError
        own, nbytes = dict(values), LEAF_BYTES * len(values)
        for key, value in values.items():
            if (kind := type(value)) is _ARRAY:
                if (size := value.nbytes) > _MAX_ARRAY_BYTES or value.dtype.hasobject:
                    raise IrregularError
                own[key] = value.copy()
                nbytes += size
            elif kind in SCALARS:
                continue
            elif kind is str:
                nbytes += len(value)
            elif kind is tuple:
                own[key] = tuple(self._copied(dict(enumerate(value)), depth + 1).values())
            else:
                own[key] = self._copied(value, depth + 1)
        self._copier.nbytes += nbytes
        return own

    def _is_current(self, chunk: Chunk) -> bool:
        return self._current.get(chunk.env_index) is chunk

    def _hand_over(self) -> None:
        if not self.holding:
            return
        with uninterrupted():
            self.holding = False
            for chunk in self._chunks:
                index = chunk.env_index
                self.start(index, chunk.first, dict.fromkeys(chunk.first.obs, chunk.first.t))
                self._rows.rename(index, chunk.id)
                for decided, answer in chunk.each_step():
                    self.decide(index, chunk.id, chunk.modules, decided)
                    if answer:
                        self.step(index, answer, {})
                if not self._is_current(chunk):
                    self._rows.leave(index)
            self._chunks, self._current = [], {}


def _decisions(
    modules: ByAgent, actions: ByAgent, seen: ByAgent, outputs: Mapping[str, ByAgent], weights: int
) -> dict[Hashable, Decision]:
    decisions = {}
    for agent, action in actions.items():
        own = {key: by_agent[agent] for key, by_agent in outputs.items() if agent in by_agent}
        own["weights_seq_no"] = weights
        decisions[agent] = Decision(action, modules.get(agent), seen.get(agent), own)
    return decisions


def _nbytes(outputs: Any) -> int:
    return sum(getattr(leaf, "nbytes", 0) for _, leaf in leaves(outputs, ()))


def _are_same(seen: ByAgent, shown: ByAgent) -> bool:
    """Unlike `same_values`, it asks for the same types too, so that one can stand for the other."""
    if seen.keys() != shown.keys():
        return False
    for key, own in seen.items():
        other = shown[key]
        if type(own) is type(other) is _ARRAY:
            if (own.shape, own.dtype, own.tobytes()) != (other.shape, other.dtype, other.tobytes()):
                return False
        elif own is not other and not (
            isinstance(own, dict) and isinstance(other, dict) and _are_same(own, other)
        ):
            return False
    return True


def _copied_numbers(values: Any) -> ByAgent:
    if not isinstance(values, dict):
        raise IrregularError
    # Just after an env's step, a plain loop costs less than `map` does.
    for value in values.values():
        if type(value) not in SCALARS:
            raise IrregularError
    return dict(values)


def _raised(flags: ByAgent) -> ByAgent:
    return {agent: True for agent, flag in flags.items() if flag}
