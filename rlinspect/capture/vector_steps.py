"""Logs whole calls of a vector env, and cuts them into episodes only when they are sent."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from itertools import chain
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
from ..model.rows import Row, to_columns
from ..model.values import leaves
from .flat_infos import FlatInfos, FlatLog, with_flat
from .log import Cut, Log, Position
from .vector_batches import by_leaf, column_of, given, of_env
from .vector_clips import VectorClips, suits_clips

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
    """Some calls. The first two fields have an entry for each place, and the next for each call."""

    ids: list[str | None]
    extras: list[Row | None]
    actions: list[Any]
    obs: list[Any]
    rewards: list[bytes]
    terminated: list[bytes]
    truncated: list[bytes]
    # A subclass's own fields, by name.
    more: dict[Hashable, list[Any]]

    @staticmethod
    def none() -> Calls:
        return Calls([], [], [], [], [], [], [], {})


class _Part(NamedTuple):
    """Some calls, with a row for each place. A place counts call by call, and in one env by env."""

    ids: list[str | None]
    extras: list[Row | None]
    outcomes: list[bytes]
    block: Block


class _Origin(NamedTuple):
    """What the envs showed when the log was last cut."""

    obs: Any
    extras: Sequence[Row | None]
    t: Array
    # By env, the id of its episode if that has had a step.
    running: Mapping[int, str]
    # The envs that show an episode's last observation.
    ended: Array


class VectorSteps(Log):
    """It keeps the batches that it is given, so give it copies.

    `extras` has a row for each env with its info, state and frame, or None if it has none. A step's
    `flat` infos may stand beside it.
    """

    def __init__(self, copier: Copier, num_envs: int, first_env_index: int = 0) -> None:
        super().__init__()
        self._copier, self._num_envs, self._first_env_index = copier, num_envs, first_env_index
        self._origin: _Origin | None = None
        # Of the latest call that is no longer loose.
        self._last_extras: tuple[Sequence[Row | None], FlatInfos | None] = (), None
        self._clear()

    @property
    def started(self) -> bool:
        """Whether it knows what each env is showing."""
        return self._origin is not None

    def start(
        self,
        obs: Any,
        extras: Sequence[Row | None],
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
        self._shown, self._last_extras = obs, (extras, None)
        t = np.zeros(self._num_envs, np.int64) if t is None else t
        self._origin = _Origin(obs, extras, t, running or {}, np.zeros(self._num_envs, bool))

    def add(
        self,
        ids: Sequence[str | None],
        actions: Any,
        obs: Any,
        outcomes: Sequence[Array],
        extras: Sequence[Row | None],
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

    def add_reset(self, reset: Array, obs: Any, extras: Sequence[Row | None]) -> None:
        """Log that the envs marked in `reset` began anew, while the others stood still."""
        latest, (rows, flat) = self._latest, self._last_extras
        last_obs = latest.obs[-1] if latest.obs else self._shown
        if self._loose:
            _, rows, _, last_obs, *_, flat, _ = self._loose[-1]
        last_extras = with_flat(rows, flat)
        for (_, now), (_, last) in zip(leaves(obs, OBS), leaves(last_obs, OBS)):
            now[~reset] = last[~reset]
        extras = [new if anew else old for anew, new, old in zip(reset, extras, last_extras)]
        nothing = [np.zeros(self._num_envs, dtype) for dtype in OUTCOME_TYPES]
        self._stood_still[self._calls_in_parts + len(latest.obs) + len(self._loose)] = ~reset
        self.add([None] * self._num_envs, None, obs, nothing, extras)

    def cut(self, *, last: bool) -> Cut:
        if self._origin is None:
            return Cut((), (), ())
        self._end_part()
        blocks, segments = self._cut(self._origin) if self._parts else ((), ())
        self._clear()
        return Cut(blocks, segments, () if last else tuple(self._origin.running.values()))

    def positions(self) -> dict[int, Position]:
        if (origin := self._origin) is None:
            return {}
        found = {}
        for index in np.flatnonzero(~origin.ended).tolist():
            start: dict[Hashable, Row] = {}
            if not origin.t[index]:
                extras = dict(origin.extras[index] or {})
                start[None] = self._copier.copy(of_env(origin.obs, index), OBS, extras)
            found[self._first_env_index + index] = Position(int(origin.t[index]), start)
        return found

    def _gather_more(self, more: Sequence[Any], calls: Calls) -> None:
        """Add the `more` of some calls to `calls.more`. The other fields have them already."""

    def _more_columns(self, calls: Calls, before: Sequence[Any]) -> Columns:  # noqa: ARG002
        """By place, what a subclass has logged. `before` is what the envs showed before each step."""
        return {}

    def _completed(self, columns: Columns, blocks: list[Block]) -> Columns:  # noqa: ARG002
        """`columns` have a row for each place. The blocks are the origin's, and then each part's."""
        return columns

    def _clear(self) -> None:
        # A call is in one of these three, which go from the newest to the oldest.
        self._loose: list[tuple[Any, ...]] = []
        self._latest = Calls.none()
        self._parts: list[_Part] = []
        self._flat = FlatLog(self._num_envs)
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
            calls.ids.extend(chain.from_iterable(ids))
            calls.extras.extend(chain.from_iterable(extras))
            for field, values in zip(calls[2:-1], others):
                field.extend(values)
            self._flat.extend(flat)
            self._gather_more(more, calls)
            self._loose, self._last_extras = [], (extras[-1], flat[-1])

    def _make_part(self) -> None:
        with uninterrupted():
            calls = self._latest
            filler = next((batch for batch in calls.actions if batch is not None), None)
            taken = [filler if batch is None else batch for batch in calls.actions]
            actions = {} if filler is None else by_leaf(taken, ACTION)
            shown = by_leaf(calls.obs, OBS)
            clip_bytes = sum(self._add_to_clips(path, shown.pop(path)) for path in self._clips)
            columns = {path: column_of(batches) for path, batches in (shown | actions).items()}
            columns |= self._more_columns(calls, [self._shown, *calls.obs[:-1]])
            outcomes = list(map(b"".join, (calls.rewards, calls.terminated, calls.truncated)))
            block, count = Block(columns, len(calls.ids)), len(calls.obs)
            self._parts.append(_Part(calls.ids, calls.extras, outcomes, block))
            self._latest, self._shown = Calls.none(), calls.obs[-1]
            self._calls_in_parts += count
            # Images are far smaller now.
            held = block.nbytes + clip_bytes + _STEP_OVERHEAD * block.rows
            self._copier.nbytes += held - self._call_bytes * count

    def _add_to_clips(self, path: Path, batches: Sequence[Any]) -> int:
        stepped = given(self._latest.ids).reshape(len(batches), -1).tolist()
        return sum(
            self._clips[path].add(np.asarray(batch), own, self._stood_still.get(call))
            for call, (batch, own) in enumerate(zip(batches, stepped), self._calls_in_parts)
        )

    def _cut(self, origin: _Origin) -> tuple[tuple[Block, ...], tuple[Segment, ...]]:
        num_envs, count = self._num_envs, self._calls_in_parts
        logged_ids = list(chain.from_iterable(part.ids for part in self._parts))
        stepped = given(logged_ids)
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
        ids = [logged_ids[place] or "" for place in places[starts + 1].tolist()]
        going_on = (endings == 0) & np.append(envs[1:] != envs[:-1], True)[stops]

        moves = moved.sum(axis=0)
        idle = moves == 1
        t_now = np.where(idle, origin.t, 0)
        t_now[owners[going_on]] = (t + lengths)[going_on]
        running = {env: episode_id for env, episode_id in origin.running.items() if idle[env]}
        running |= {int(owners[i]): ids[i] for i in np.flatnonzero(going_on)}
        extras = with_flat(*self._last_extras)
        ended = np.where(idle, origin.ended, (terminated | truncated)[places[np.cumsum(moves) - 1]])
        self._origin = _Origin(self._shown, extras, t_now, running, ended)
        clips: Columns = {path: own.cut() for path, own in self._clips.items()}
        if not ids:
            return (), ()

        firsts = np.cumsum(lengths + 1) - (lengths + 1)
        rows, led = places[ranges(starts, lengths + 1)], ranges(firsts + 1, lengths)
        paid = np.zeros(len(rows))
        paid[led] = rewards[rows[led]]
        block = self._block(origin, self._by_place(origin, clips), rows + num_envs, led, paid)
        returns = np.add.reduceat(paid, firsts)
        fields = owners + self._first_env_index, firsts, lengths, t, returns, endings
        return (block,), tuple(
            Segment(episode_id, env, 0, *rest)
            for episode_id, env, *rest in zip(ids, *(field.tolist() for field in fields))
        )

    def _by_place(self, origin: _Origin, clips: Columns) -> Columns:
        shown = by_leaf([origin.obs], OBS)
        first = {path: column_of(batches) for path, batches in shown.items() if path not in clips}
        blocks = [Block(first, self._num_envs), *(part.block for part in self._parts)]
        columns = Block.join(blocks).columns | clips
        # An observation's leaves keep their order.
        return self._completed({path: columns[path] for path in shown} | columns, blocks)

    def _block(
        self, origin: _Origin, by_place: Columns, rows: Array, led: Array, rewards: Array
    ) -> Block:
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
        extras = [*origin.extras, *chain.from_iterable(part.extras for part in self._parts)]
        in_rows = to_columns([extras[row] for row in rows.tolist()]) if any(extras) else {}
        return Block.of(columns | self._flat.over(in_rows, rows), len(rows))


def _spread(column: Column, places: Array, targets: Array, rows: int) -> Column:
    """The values at `places`, in the rows `targets`. Place 0 is the origin's, which has none."""
    picks = np.zeros(rows, np.intp)
    picks[targets] = places
    spread = column.take(picks)
    # The other rows are never read, so they need no mask.
    if isinstance(spread, Dense) and spread.mask()[targets].all():
        return replace(spread, present=None)
    return spread
