"""Logs a multi-agent runner's steps, with as little as possible done between them."""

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


class AgentSteps:
    """It holds copies of an env's answers until a cut, where the same work takes half the time.

    While all agents act at every step, the copies go straight into columns. Otherwise they go
    through `EpisodeRows`. From the first value that it cannot hold, each call goes there at once.
    """

    def __init__(self, copier: Copier) -> None:
        self._copier, self._rows = copier, EpisodeRows(copier, multi_agent=True)
        self.holding = self.simultaneous = True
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
        if self.holding:
            self._current.pop(index, None)
        else:
            self._rows.leave(index)

    # These two run at every step, where `suppress` would show in the cost.
    def decide(self, index: int, episode_id: str, decided: Decided) -> None:
        """While it is `holding`, what the modules saw may be empty if it is what the env showed."""
        outputs, modules, weights, actions, seen = decided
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
                    chunk.id = episode_id
                    chunk.decided = *outputs.values(), modules, weights, self._copied(actions), seen
                    return
            except IrregularError:
                pass
            self._hand_over()
        self._rows.decide(index, episode_id, _decisions(outputs, modules, weights, actions, seen))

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
        self._step_in_rows(index, answer, extras)

    def cut(self, *, last: bool) -> Cut:
        if self.holding and self.simultaneous:
            with suppress(IrregularError):
                blocks, segments = by_column(self._chunks, self._copier)
                self._drop_steps()
                running = () if last else tuple(chunk.id for chunk in self._chunks if chunk.id)
                return Cut(blocks, segments, running)
            self.simultaneous = False
        self._add_to_rows()
        self._drop_steps()
        return self._rows.cut(last=last)

    def positions(self) -> dict[int, Position]:
        """These are asked for only once something has raised."""
        self._hand_over()
        return self._rows.positions()

    def _hold_start(self, index: int, shown: Shown, agent_ts: ByAgent | None) -> None:
        obs = self._copied(shown.obs)
        if not (
            all(is_plain(leaf) for _, leaf in leaves(obs, OBS))
            and all(under(path, RESET) for path in shown.extras)
        ):
            raise IrregularError
        chunk = Chunk(index, shown._replace(obs=obs, infos=self._copied_infos(shown.infos or {})))
        if agent_ts not in (None, dict.fromkeys(obs, shown.t)):
            self.simultaneous, chunk.agent_ts = False, agent_ts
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

    def _drop_steps(self) -> None:
        self._chunks = [c for c in self._chunks if self._is_current(c) and not c.ending]
        for chunk in self._chunks:
            chunk.drop_steps()

    def _add_to_rows(self) -> None:
        rows = self._rows
        for chunk in self._chunks:
            index, first = chunk.env_index, chunk.first
            if not chunk.in_rows:
                rows.start(index, *first, chunk.agent_ts or dict.fromkeys(first.obs, first.t))
                rows.rename(index, chunk.id)
                chunk.in_rows = True
            for decided, answer in chunk.each_step():
                rows.decide(index, chunk.id, _decisions(*decided))
                if answer:
                    self._step_in_rows(index, answer, {})
            if not self._is_current(chunk):
                rows.leave(index)

    def _step_in_rows(self, index: int, answer: Sequence[Any], extras: Row) -> None:
        self._rows.step(index, answer, extras)
        # RLlib ends such an episode, whatever "__all__" says.
        self._rows.end_if_all_are_done(index)

    def _hand_over(self) -> None:
        if self.holding:
            with uninterrupted():
                self._add_to_rows()
                self.holding, self._chunks, self._current = False, [], {}


def _decisions(
    outputs: Mapping[str, ByAgent], modules: ByAgent, weights: int, actions: ByAgent, seen: ByAgent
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
