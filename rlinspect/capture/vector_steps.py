"""Logs whole calls of a vector env, and cuts them into episodes only when they are sent."""

from __future__ import annotations

import operator
from collections.abc import Hashable, Iterator, Mapping, Sequence
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np

from ..model.columns import Array, Columns, Path, from_array, ranges
from ..model.packet import ACTION, OBS, REWARD, TERMINATED, TRUNCATED, Block, Segment
from ..model.values import Copier, Row, leaves, to_columns
from .log import Cut, Log, Position

Leaves = dict[Path, Array]

# What a logged env step takes beside its observation.
_STEP_OVERHEAD = 400
OUTCOME_TYPES = np.float64, np.bool_, np.bool_
# How many entries of `_by_call` one call has.
_PER_CALL = 5


class Layout(NamedTuple):
    """Where a block's rows come from. A place counts call by call, and in a call env by env."""

    rows: int
    # The block's rows that a step led to, and the places of those steps.
    led: Array
    steps: Array
    # For each place, whether the env took a step there.
    stepped: Array

    def spread(self, arrays: Leaves, rows: Array, *, complete: bool = True) -> Columns:
        """Columns with these values in `rows`. If `complete`, the other rows are never read."""
        present = np.zeros(self.rows, bool)
        present[rows] = True
        columns = {}
        for path, values in arrays.items():
            spaced = np.zeros((self.rows, *values.shape[1:]), values.dtype)
            spaced[rows] = values
            columns[path] = from_array(spaced, None if complete else present)
        return columns


class _Origin(NamedTuple):
    """What the envs showed when the log was last cut."""

    obs: Any
    extras: Sequence[Row | None]
    t: Array
    # By env, the id of its episode if that has had a step.
    running: Mapping[int, str]
    # The envs that show an episode's last observation.
    ended: Array


def stack(values: Sequence[Any], path: Path) -> Iterator[tuple[Path, Array]]:
    """Stack values of one structure, leaf by leaf."""
    if not isinstance(values[0], (Mapping, tuple)):
        yield path, np.array(values)
        return
    flat = [dict(leaves(value, path)) for value in values]
    for leaf in flat[0]:
        yield leaf, np.array([row[leaf] for row in flat])


def of_env(batch: Any, index: int) -> Any:
    """One env's part of a vector env's observations or actions."""
    if isinstance(batch, Mapping):
        return {key: of_env(part, index) for key, part in batch.items()}
    return tuple(of_env(part, index) for part in batch) if type(batch) is tuple else batch[index]


def given(values: Sequence[Any]) -> Array:
    return np.fromiter(map(operator.is_not, values, repeat(None)), bool, len(values))


def gather(batches: Sequence[Any], path: Path, places: Array) -> Leaves:
    """Pick places out of one batch for each call."""
    stacked = stack(batches, path)
    return {leaf: a.reshape(-1, *a.shape[2:]).take(places, axis=0) for leaf, a in stacked}


class VectorSteps(Log):
    """It keeps the batches that it is given, so give it copies.

    `extras` has a row for each env with its info, state and frame, or None if it has none.
    """

    def __init__(self, copier: Copier, num_envs: int, first_env_index: int = 0) -> None:
        super().__init__()
        self.calls = 0
        self._copier, self._num_envs, self._first_env_index = copier, num_envs, first_env_index
        self._origin: _Origin | None = None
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
        obs_bytes = sum(np.asarray(leaf).nbytes for _, leaf in leaves(obs, OBS))
        self._call_bytes = 2 * obs_bytes + _STEP_OVERHEAD * self._num_envs
        t = np.zeros(self._num_envs, np.int64) if t is None else t
        self._origin = _Origin(obs, extras, t, running or {}, np.zeros(self._num_envs, bool))

    def add(
        self,
        ids: Sequence[str | None],
        actions: Any,
        obs: Any,
        outcomes: Sequence[Array],
        extras: Sequence[Row | None],
    ) -> None:
        """Log a step. An env that was reset instead has None for its episode's id.

        `outcomes` has the rewards, terminations and truncations, in `OUTCOME_TYPES`.
        """
        # Slices overwrite what an interrupted call has left.
        place = self.calls * self._num_envs
        self._ids[place:], self._extras[place:] = ids, extras
        rewards, terminated, truncated = outcomes
        self._by_call[self.calls * _PER_CALL :] = (
            actions,
            obs,
            rewards.tobytes(),
            terminated.tobytes(),
            truncated.tobytes(),
        )
        self.calls += 1
        self._copier.nbytes += self._call_bytes

    def add_reset(self, reset: Array, obs: Any, extras: Sequence[Row | None]) -> None:
        """Log that the envs marked in `reset` began anew, while the others stood still."""
        assert self._origin is not None
        last_obs, last_extras = self._origin.obs, self._origin.extras
        if self.calls:
            last_obs = self._by_call[(self.calls - 1) * _PER_CALL + 1]
            last_extras = self._extras[(self.calls - 1) * self._num_envs :]
        for (_, now), (_, last) in zip(leaves(obs, OBS), leaves(last_obs, OBS)):
            now[~reset] = last[~reset]
        extras = [new if anew else old for anew, new, old in zip(reset, extras, last_extras)]
        nothing = [np.zeros(self._num_envs, dtype) for dtype in OUTCOME_TYPES]
        self._stood_still[self.calls] = ~reset
        self.add([None] * self._num_envs, None, obs, nothing, extras)

    def cut(self, *, last: bool) -> Cut:
        if self._origin is None:
            return Cut((), (), ())
        blocks, segments = self._cut(self._origin) if self.calls else ((), ())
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

    def _more_columns(self, layout: Layout, obs: Leaves, actions: Leaves) -> Columns:  # noqa: ARG002
        """What a subclass has logged beside the env's own values."""
        return {}

    def _clear(self) -> None:
        # Flat lists, because each object that is kept slows the garbage collector down.
        self._ids: list[str | None] = []
        self._extras: list[Row | None] = []
        self._by_call: list[Any] = []
        self._stood_still: dict[int, Array] = {}
        self.calls = 0

    def _logged(self, entry: int) -> list[Any]:
        return self._by_call[entry : self.calls * _PER_CALL : _PER_CALL]

    def _cut(self, origin: _Origin) -> tuple[tuple[Block, ...], tuple[Segment, ...]]:
        num_envs, size = self._num_envs, self.calls * self._num_envs
        stepped = given(self._ids[:size])
        outcomes: list[Array] = [
            np.frombuffer(b"".join(self._logged(entry)), dtype)
            for entry, dtype in enumerate(OUTCOME_TYPES, 2)
        ]
        rewards, terminated, truncated = outcomes
        # Env by env, each place at which it showed something new. The origin's places are negative.
        moved = np.ones((self.calls + 1, num_envs), bool)
        for call, still in self._stood_still.items():
            if call < self.calls:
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
        running |= {int(owners[i]): ids[i] for i in np.flatnonzero(going_on)}
        extras = self._extras[size - num_envs : size]
        ended = np.where(idle, origin.ended, (terminated | truncated)[places[np.cumsum(moves) - 1]])
        self._origin = _Origin(self._logged(1)[-1], extras, t_now, running, ended)
        if not ids:
            return (), ()

        firsts = np.cumsum(lengths + 1) - (lengths + 1)
        rows, led = places[ranges(starts, lengths + 1)], ranges(firsts + 1, lengths)
        layout = Layout(len(rows), led, rows[led], stepped)
        paid = np.zeros(len(rows))
        paid[led] = rewards[layout.steps]
        block = Block.of(self._columns(origin, layout, rows + num_envs, paid), len(rows))
        returns = np.add.reduceat(paid, firsts)
        fields = owners + self._first_env_index, firsts, lengths, t, returns, endings
        return (block,), tuple(
            Segment(episode_id, env, 0, *rest)
            for episode_id, env, *rest in zip(ids, *(field.tolist() for field in fields))
        )

    def _columns(self, origin: _Origin, layout: Layout, rows: Array, rewards: Array) -> Columns:
        """`rows` are places counted from the origin."""
        obs = gather([origin.obs, *self._logged(1)], OBS, rows)
        taken = self._logged(0)
        filler = next(batch for batch in taken if batch is not None)
        actions = gather([filler if a is None else a for a in taken], ACTION, layout.steps)
        columns = {path: from_array(values) for path, values in obs.items()}
        columns |= layout.spread(actions, layout.led) | {REWARD: from_array(rewards)}
        extras = [*origin.extras, *self._extras]
        if any(extras):
            columns |= to_columns([extras[row] for row in rows.tolist()])
        return columns | self._more_columns(layout, obs, actions)
