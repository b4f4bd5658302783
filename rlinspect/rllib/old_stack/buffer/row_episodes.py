"""A buffer's episodes, where they are gathered from one-row batches."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import tree

from ....model.columns import Array
from ....model.trajectory import Trajectory, take
from ...buffers.episodes import BufferEpisode, BufferTrajectory
from ..remote.postprocessing import RETURNED, REWARD_FAULT
from .rows import OWN_COLUMNS, UNSEATED, Row, joined
from .sums import own_rewards

# Each cut in a fragment adds this to the unroll_id of the rows after it.
_CUT = 1 << 40


class RowEpisode(BufferEpisode):
    __slots__ = ("episode_id", "given_id", "reached", "since")
    # By RLlib's number for the agent.
    trajectories: dict[Hashable, RowTrajectory]

    def __init__(self, episode_id: str, given_id: str | None = None, since: int = 0) -> None:
        super().__init__()
        self.episode_id, self.trajectories = episode_id, {}
        # If a worker sent it: RLlib's id for it, and the iteration in which its first row came.
        self.given_id, self.since = given_id, since
        # For each agent number, the env step of the last row that came for this copy.
        self.reached: dict[int, int] = {}

    def written_parts(self) -> Iterator[Any]:
        """The objects that a worker's next rows write to."""
        yield from (self.trajectories, self.reached)
        for trajectory in self.trajectories.values():
            yield from (trajectory.rows, trajectory.arrivals)

    def rename(self, episode_id: str) -> None:
        """It has turned out to be another episode than the earlier one with its id, and no copy."""
        self.episode_id, self.copy = episode_id, 0
        for trajectory in self.trajectories.values():
            trajectory.episode_id = episode_id


class RowTrajectory(BufferTrajectory):
    """A row's window is the steps that its batch sums up.

    It ends after n_step steps, with the fragment that the row was sampled in, or at a cut: before a
    removed step, or after one that was made terminal.
    """

    __slots__ = (
        "_baked",
        "_came_ending",
        "_ending",
        "_paid",
        "_rewards",
        "gamma",
        "n_step",
        "named",
        "number",
        "rows",
    )
    held: RowEpisode
    module: str

    def __init__(
        self, held: RowEpisode, number: int, policy_id: str, first_t: int, config: Any
    ) -> None:
        super().__init__(held, held.episode_id, None, policy_id, first_t)
        # RLlib's for the agent, within the episode.
        self.number = number
        self.n_step, self.gamma = int(config.get("n_step", 1)), float(config["gamma"])
        self.rows: list[Row] = []
        # Whether `agent` and `first_t` are final.
        self.named = True
        self._ending = self._came_ending = (False, False)
        # For the first so many steps: their rewards as they came, and as they are now.
        self._paid: Array = np.zeros(0)
        self._rewards: Array = np.zeros(0)
        # For the first so many steps, what `_windows` gave when their batches were last written.
        self._baked: Array = np.zeros((0, 4), np.int64)

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def ending(self) -> tuple[bool, bool]:
        return self._ending

    def set_ending(self, flags: tuple[bool, bool]) -> None:
        self._ending = flags

    @property
    def output_names(self) -> tuple[str, ...]:
        return tuple(name for name in self.rows[-1].batch if name not in OWN_COLUMNS)

    @property
    def rewards_known(self) -> bool:
        return len(self._paid) == len(self)

    def append(self, row: Row) -> None:
        row.trajectory, row.offset = self, len(self.rows)
        self.rows.append(row)
        self._ending = self._came_ending = (
            bool(row.number("terminateds")),
            bool(row.number("truncateds")),
        )

    def fill(self, rows: Sequence[Row], rewards: Array) -> None:
        """Take one-step rows, and sum their rewards as a worker would."""
        for row in rows:
            self.append(row)
        self._paid, self._rewards = np.full(len(rows), np.nan), rewards.astype(float)
        self._bake(np.arange(len(rows)), self._windows())

    def learn_rewards(self, recorded: Mapping[int, float]) -> None:
        """Settle the rewards of the steps that have come since. `recorded` is by step number."""
        new = self._later_rewards(recorded)
        self._paid, self._rewards = np.append(self._paid, new), np.append(self._rewards, new)

    def rewards(self) -> Array:
        return np.append(self._rewards, self._later_rewards({}))

    def observations(self, offsets: Array) -> Any:
        rows, count = self.rows, len(self)
        return joined(
            [rows[at].value("obs") if at < count else rows[-1].value("new_obs") for at in offsets]
        )

    def actions(self, offsets: Array) -> Any:
        return joined([self.rows[offset].column("actions") for offset in offsets.tolist()])

    def infos(self) -> list[Any]:
        stored: list[Any] = [dict.get(row.batch or {}, "infos", [{}])[0] for row in self.rows]
        infos = [info if isinstance(info, dict) else {} for info in stored]
        # After a reset, RLlib stores the infos of all envs, by their numbers.
        infos[0] = {key: own for key, own in infos[0].items() if not str(key).isdecimal()}
        own = [{k: v for k, v in i.items() if k not in (RETURNED, REWARD_FAULT)} for i in infos]
        # Only a note that shaping left has the info that the last action returned.
        _, last = infos[-1].get(RETURNED, (None, {}))
        return [*own, last]

    def set_rewards(self, offsets: Array, rewards: Array) -> None:
        self.learn_rewards({})
        self._rewards[offsets] = rewards
        starts = np.unique(offsets[:, np.newaxis] - np.arange(self.n_step))
        self._bake(starts[starts >= 0], self._windows())

    def set_actions(self, offsets: Array, actions: Any) -> None:
        for place, offset in enumerate(offsets.tolist()):
            if (batch := self.rows[offset].batch) is not None:
                batch["actions"] = tree.map_structure(
                    np.copy, take(actions, slice(place, place + 1))
                )

    def written_parts(self) -> Iterator[Any]:
        yield self._rewards
        for row in self.rows[self.evicted :]:
            yield from (row, row.batch)

    def follow_marks(self) -> None:
        """Bake anew the rows whose windows the removals and ends have changed."""
        windows = self._windows()
        before = np.concatenate([self._baked, self._windows_as_came()[len(self._baked) :]])
        self._bake(np.flatnonzero((windows != before).any(axis=1)), windows)
        self._baked = windows

    def misplaced(self) -> list[Row]:
        """The rows that are seated though removed, or neither."""
        held = slice(self.evicted, None)
        rows = zip(self.rows[held], self.removed[held].tolist())
        return [row for row, removed in rows if (row.slot != UNSEATED) == removed]

    def unpark(self) -> None:
        """Take on the priorities and marks that it was loaded with."""
        if self.parked is not None:
            for row, priority in zip(self.rows, self.parked.tolist()):
                row.priority = priority
            self.parked = None
            self.follow_marks()

    def sliced(self, start: int, stop: int) -> Trajectory:
        rows, steps = self.rows[start:stop], np.arange(start, stop)
        terminated, truncated = self.ending if stop == len(self) else (False, False)
        outputs = {name: joined([row.column(name) for row in rows]) for name in self.output_names}
        began = self.rows[start - 1].t + 1 if start else rows[0].t
        return Trajectory(
            self.observations(np.arange(start, stop + 1)),
            self.actions(steps),
            self.rewards()[steps],
            self.infos()[start : stop + 1],
            terminated,
            truncated,
            self.first_t + start,
            self.agent,
            self.module,
            None if self.agent is None else np.array([began, *(row.t + 1 for row in rows[:-1])]),
            outputs | {"unroll_id": np.array([row.unroll for row in rows])},
        )

    def _later_rewards(self, recorded: Mapping[int, float]) -> list[float]:
        if self.rewards_known:
            return []
        offsets = np.arange(len(self._paid), len(self))
        return own_rewards(
            [row.summed for row in self.rows[len(self._paid) :]],
            (self._windows_as_came()[offsets, 0] - offsets).tolist(),
            self.gamma,
            [recorded.get(t) for t in (offsets + self.first_t).tolist()],
        )

    def _fragments(self) -> tuple[Array, Array, Array]:
        """For each step: its unroll_id, and the start and stop of its fragment."""
        unrolls = np.array([row.unroll for row in self.rows], np.int64)
        edges = np.concatenate([[0], np.flatnonzero(np.diff(unrolls)) + 1, [len(self)]])
        lengths = np.diff(edges)
        return unrolls, np.repeat(edges[:-1], lengths), np.repeat(edges[1:], lengths)

    def _windows_as_came(self) -> Array:
        unrolls, _, stops = self._fragments()
        stops = np.minimum(stops, np.arange(len(self)) + self.n_step)
        ends = [(stops == len(self)) & flag for flag in self._came_ending]
        return np.stack([stops, *ends, unrolls], axis=1)

    def _windows(self) -> Array:
        """For each step: its window's stop, terminated, truncated, and its unroll_id.

        The id tells the pieces of a cut fragment apart, for whoever reads the rows after detach.
        """
        unrolls, starts, stops = self._fragments()
        stops = np.minimum.reduce([stops, np.arange(len(self)) + self.n_step, self.run_stops()])
        cuts = np.append(0, np.cumsum(self.removed | self.made_terminal()))
        unrolls += (cuts[:-1] - cuts[starts]) * _CUT
        ends = self.terminated()[stops - 1], self.truncated()[stops - 1]
        return np.stack([stops, *ends, unrolls], axis=1)

    def _bake(self, offsets: Array, windows: Array) -> None:
        """New arrays take the place of the old ones, which other batches may share."""
        offsets = offsets[(offsets >= self.evicted) & ~self.removed[offsets]]
        if not len(offsets):
            return
        self.learn_rewards({})
        fragment_stops = self._fragments()[2].tolist()
        discounts = self.gamma ** np.arange(self.n_step)
        for offset, (stop, terminated, truncated, unroll) in zip(
            offsets.tolist(), windows[offsets].tolist()
        ):
            row, end, rewards = (
                self.rows[offset],
                fragment_stops[offset],
                self._rewards[offset:stop],
            )
            whole = stop == min(end, offset + self.n_step)
            if whole and np.array_equal(rewards, self._paid[offset:stop]):
                total = row.summed
            else:
                total = rewards @ discounts[: len(rewards)]
            after = self.rows[min(stop, end - 1)].column("obs" if stop < end else "new_obs")
            row.batch.update(
                rewards=np.array([total], np.float32),
                new_obs=after,
                terminateds=np.array([terminated], bool),
                truncateds=np.array([truncated], bool),
                unroll_id=np.array([unroll]),
            )
