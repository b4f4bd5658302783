"""Logs whole calls of a vector env, and cuts them into episodes only when they are sent."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from itertools import chain, compress, repeat
from typing import Any, NamedTuple

import numpy as np

from ..interrupts import uninterrupted
from ..model.columns import Array, Column, Columns, Dense, Path, from_array, ranges
from ..model.copier import Copier
from ..model.packet import (
    ACTION,
    MODEL_OBS,
    OBS,
    REWARD,
    TERMINATED,
    TRUNCATED,
    Block,
    Segment,
    under,
)
from ..model.rows import Row
from ..model.values import leaves
from .flat_infos import FlatInfos, with_flat
from .log import Cut, Log, Position
from .vector_batches import by_leaf, column_of, given, of_env
from .vector_clips import VectorClips, suits_clips
from .vector_extras import Extras, ExtrasLog

OUTCOME_TYPES = np.float64, np.bool_, np.bool_
# What a logged env step takes beside its observation.
_STEP_OVERHEAD = 400
# Calls become columns once their observations take this much, which the processor's cache still
# holds. Doing so more often costs more than it saves, and small observations wait for the cut.
_PART_BYTES = 2_000_000
# A call's own lists and dicts are taken apart this soon, before the garbage collector counts them
# as old. They would otherwise bring on its full collections, at 1% of the time.
_LOOSE_CALLS = 40


class Calls(NamedTuple):
    """Some calls, each with an entry in every list."""

    actions: list[Any]
    obs: list[Any]
    rewards: list[bytes]
    terminated: list[bytes]
    truncated: list[bytes]
    # A subclass's own fields, by name.
    more: dict[Hashable, list[Any]]

    @staticmethod
    def none() -> Calls:
        return Calls([], [], [], [], [], {})


class _Part(NamedTuple):
    """Some calls, with a row for each place. A place counts call by call, and in one env by env."""

    stepped: Array
    outcomes: list[bytes]
    block: Block


class _Origin(NamedTuple):
    """What the envs showed when the log was last cut."""

    obs: Any
    extras: Extras
    t: Array
    # By env, the id of its episode if that has had a step.
    running: Mapping[int, str]
    # The envs that show an episode's last observation.
    ended: Array


class VectorSteps(Log):
    """It keeps the batches that it is given, so give it copies."""

    def __init__(self, copier: Copier, num_envs: int, first_env_index: int = 0) -> None:
        super().__init__()
        self._copier, self._num_envs, self._first_env_index = copier, num_envs, first_env_index
        self._origin: _Origin | None = None
        self._clear({})

    @property
    def started(self) -> bool:
        """Whether it knows what each env is showing."""
        return self._origin is not None

    def start(
        self,
        obs: Any,
        extras: Extras,
        t: Array | None = None,
        running: Mapping[int, str] | None = None,
    ) -> None:
        """Begin from a reset of all envs, or with `t` in the middle of their episodes."""
        shown = {path: np.asarray(leaf) for path, leaf in leaves(obs, OBS)}
        # These leaves are in no part, since a clip goes on through several.
        self._clips = {path: VectorClips(b) for path, b in shown.items() if suits_clips(b)}
        obs_bytes = sum(batch.nbytes for batch in shown.values())
        self._calls_per_part = max(_PART_BYTES // (obs_bytes + 1), 1)
        self._max_loose = min(self._calls_per_part, _LOOSE_CALLS)
        self._call_bytes = obs_bytes + _STEP_OVERHEAD * self._num_envs
        self._shown, self._extras = obs, ExtrasLog(self._num_envs, extras)
        t = np.zeros(self._num_envs, np.int64) if t is None else t
        self._origin = _Origin(obs, extras, t, running or {}, np.zeros(self._num_envs, bool))

    def add(
        self,
        ids: Sequence[str | None],
        actions: Any,
        obs: Any,
        outcomes: Sequence[Array],
        extras: Extras,
        flat: FlatInfos | None = None,
        more: Any = None,
    ) -> None:
        """Log a step. An env that was reset instead has None for its episode's id.

        `outcomes` has the rewards, terminations and truncations, in `OUTCOME_TYPES`. `more` is for
        `_gather_more`.
        """
        rewards, terminated, truncated = outcomes
        loose = self._loose
        loose.append(
            (
                ids,
                extras,
                actions,
                obs,
                rewards.tobytes(),
                terminated.tobytes(),
                truncated.tobytes(),
                flat,
                more,
            )
        )
        self._copier.nbytes += self._call_bytes
        if len(loose) >= self._max_loose:
            self._gather()
            if len(self._latest.obs) >= self._calls_per_part:
                self._make_part()

    def add_reset(self, reset: Array, obs: Any, extras: Extras) -> None:
        """Log that the envs marked in `reset` began anew, while the others stood still."""
        latest, last_extras = self._latest, self._extras.last
        last_obs = latest.obs[-1] if latest.obs else self._shown
        if self._loose:
            _, rows, _, last_obs, *_, flat, _ = self._loose[-1]
            last_extras = with_flat(rows, flat)
        for (_, now), (_, last) in zip(leaves(obs, OBS), leaves(last_obs, OBS)):
            now[~reset] = last[~reset]
        extras = {env: row for env, row in extras.items() if reset[env]}
        extras |= {env: row for env, row in last_extras.items() if not reset[env]}
        nothing = [np.zeros(self._num_envs, dtype) for dtype in OUTCOME_TYPES]
        self._stood_still[self._calls_in_parts + len(latest.obs) + len(self._loose)] = ~reset
        self.add([None] * self._num_envs, None, obs, nothing, extras)

    def cut(self, *, last: bool) -> Cut:
        if self._origin is None:
            return Cut((), (), ())
        self._end_part()
        blocks, segments = self._cut(self._origin) if self._parts else ((), ())
        self._clear(self._origin.extras)
        return Cut(blocks, segments, () if last else tuple(self._origin.running.values()))

    def positions(self) -> dict[int, Position]:
        if (origin := self._origin) is None:
            return {}
        found = {}
        for index in np.flatnonzero(~origin.ended).tolist():
            start: dict[Hashable, Row] = {}
            if not origin.t[index]:
                extras = dict(origin.extras.get(index, {}))
                start[None] = self._copier.copy(of_env(origin.obs, index), OBS, extras)
            found[self._first_env_index + index] = Position(int(origin.t[index]), start)
        return found

    def _gather_more(self, more: Sequence[Any], calls: Calls) -> None:
        """Add the `more` of some calls to `calls.more`. The other fields have them already."""

    def _more_columns(self, calls: Calls, stepped: Array, before: Sequence[Any]) -> Columns:  # noqa: ARG002
        """By place, what a subclass has logged. `before` is what the envs showed before each step."""
        return {}

    def _completed(self, columns: Columns, blocks: list[Block]) -> Columns:  # noqa: ARG002
        """`columns` have a row for each place. The blocks are the origin's, and then each part's."""
        return columns

    def _clear(self, extras: Extras) -> None:
        # A call is in one of these three, which go from the newest to the oldest.
        self._loose: list[tuple[Any, ...]] = []
        self._latest = Calls.none()
        self._parts: list[_Part] = []
        # These two have every call that is no longer loose. The extras begin with the origin's.
        self._ids: list[str | None] = []
        self._extras = ExtrasLog(self._num_envs, extras)
        self._calls_in_parts = 0
        self._stood_still: dict[int, Array] = {}

    def _end_part(self) -> None:
        if self._loose:
            self._gather()
        if self._latest.obs:
            self._make_part()

    def _gather(self) -> None:
        with uninterrupted():
            calls, (ids, extras, *others, flat, more) = self._latest, zip(*self._loose)
            self._ids += chain.from_iterable(ids)
            for field, values in zip(calls[:-1], others):
                field.extend(values)
            self._extras.extend(extras, flat)
            self._gather_more(more, calls)
            self._loose = []

    def _make_part(self) -> None:
        with uninterrupted():
            calls = self._latest
            stepped = given(self._ids[self._calls_in_parts * self._num_envs :])
            filler = next((batch for batch in calls.actions if batch is not None), None)
            taken = [filler if batch is None else batch for batch in calls.actions]
            actions = {} if filler is None else by_leaf(taken, ACTION)
            shown = by_leaf(calls.obs, OBS)
            clip_bytes = sum(self._add_to_clips(p, shown.pop(p), stepped) for p in self._clips)
            columns = {path: column_of(batches) for path, batches in (shown | actions).items()}
            columns |= self._more_columns(calls, stepped, [self._shown, *calls.obs[:-1]])
            outcomes = list(map(b"".join, (calls.rewards, calls.terminated, calls.truncated)))
            block, count = Block(columns, len(stepped)), len(calls.obs)
            self._parts.append(_Part(stepped, outcomes, block))
            self._latest, self._shown = Calls.none(), calls.obs[-1]
            self._calls_in_parts += count
            # Images are far smaller now.
            held = block.nbytes + clip_bytes + _STEP_OVERHEAD * block.rows
            self._copier.nbytes += held - self._call_bytes * count

    def _add_to_clips(self, path: Path, batches: Sequence[Any], stepped: Array) -> int:
        by_call = stepped.reshape(len(batches), -1).tolist()
        return sum(
            self._clips[path].add(np.asarray(batch), own, self._stood_still.get(call))
            for call, (batch, own) in enumerate(zip(batches, by_call), self._calls_in_parts)
        )

    def _cut(self, origin: _Origin) -> tuple[tuple[Block, ...], tuple[Segment, ...]]:
        num_envs, count = self._num_envs, self._calls_in_parts
        stepped = np.concatenate([part.stepped for part in self._parts])
        outcomes: list[Array] = [
            np.frombuffer(b"".join(part.outcomes[entry] for part in self._parts), dtype)
            for entry, dtype in enumerate(OUTCOME_TYPES)
        ]
        rewards, terminated, truncated = outcomes
        # Env by env, each place at which it showed something new. The origin's places are negative.
        moved = np.ones((count + 1, num_envs), bool)
        for call, still in self._stood_still.items():
            if call < count:
                moved[call + 1] = ~still
        envs, calls = np.nonzero(moved.T)
        places = (calls - 1) * num_envs + envs
        edges = np.diff(stepped[places] & (places >= 0), append=False).nonzero()[0]
        starts, stops = edges[::2], edges[1::2]
        order = np.argsort(places[starts + 1])
        starts, stops = starts[order], stops[order]

        lengths, owners, lasts = stops - starts, envs[starts], places[stops]
        t = np.where(places[starts] < 0, origin.t[owners], 0)
        endings = terminated[lasts] * TERMINATED | truncated[lasts] * TRUNCATED
        ids = [self._ids[place] or "" for place in places[starts + 1].tolist()]
        going_on = (endings == 0) & np.append(envs[1:] != envs[:-1], True)[stops]

        moves = moved.sum(axis=0)
        idle = moves == 1
        t_now = np.where(idle, origin.t, 0)
        t_now[owners[going_on]] = (t + lengths)[going_on]
        running = {env: episode_id for env, episode_id in origin.running.items() if idle[env]}
        running.update(zip(owners[going_on].tolist(), compress(ids, going_on.tolist())))
        ended = np.where(idle, origin.ended, (terminated | truncated)[places[np.cumsum(moves) - 1]])
        self._origin = _Origin(self._shown, self._extras.last, t_now, running, ended)
        clips: Columns = {path: own.cut() for path, own in self._clips.items()}
        if not ids:
            return (), ()

        firsts = np.cumsum(lengths + 1) - (lengths + 1)
        rows, led = places[ranges(starts, lengths + 1)], ranges(firsts + 1, lengths)
        paid = np.zeros(len(rows))
        paid[led] = rewards[rows[led]]
        block = self._block(self._by_place(origin, clips), rows + num_envs, led, paid)
        returns = np.add.reduceat(paid, firsts)
        indexes = (owners + self._first_env_index).tolist()
        fields = [field.tolist() for field in (firsts, lengths, t, returns, endings)]
        return (block,), tuple(map(Segment, ids, indexes, repeat(0), *fields))

    def _by_place(self, origin: _Origin, clips: Columns) -> Columns:
        shown = by_leaf([origin.obs], OBS)
        first = {path: column_of(batches) for path, batches in shown.items() if path not in clips}
        blocks = [Block(first, self._num_envs), *(part.block for part in self._parts)]
        columns = Block.join(blocks).columns | clips
        # An observation's leaves keep their order.
        return self._completed({path: columns[path] for path in shown} | columns, blocks)

    def _block(self, by_place: Columns, rows: Array, led: Array, rewards: Array) -> Block:
        """`rows` are places counted from the origin. A step led to those of them that `led` lists."""
        columns: Columns = {}
        for path, column in by_place.items():
            if under(path, OBS):
                columns[path] = column.take(rows)
            else:
                # What the module saw belongs to the row that its step began with.
                targets = led - 1 if under(path, MODEL_OBS) else led
                columns[path] = _spread(column, rows[led], targets, len(rows))
        columns[REWARD] = from_array(rewards)
        return Block.of(columns | self._extras.columns(rows), len(rows))


def _spread(column: Column, places: Array, targets: Array, rows: int) -> Column:
    """The values at `places`, in the rows `targets`. Place 0 is the origin's, which has none."""
    picks = np.zeros(rows, np.intp)
    picks[targets] = places
    spread = column.take(picks)
    # The other rows are never read, so they need no mask.
    if isinstance(spread, Dense) and spread.mask()[targets].all():
        return replace(spread, present=None)
    return spread
