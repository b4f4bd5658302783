"""The contents of a multi-agent buffer of the old API stack."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np
from ray.rllib.env.multi_agent_env import MultiAgentEnv

from ....model.columns import Array
from ....model.trajectory import EpisodeData
from ...buffers.contents import Contents, Steps
from ...buffers.episodes import UNKNOWN_ITERATION
from ..units import PolicyUnits
from . import sample_batches as batches
from .from_recording import Inquiries
from .reused_ids import ReusedIds
from .ring import Ring
from .row_episodes import RowEpisode, RowTrajectory
from .rows import Row, next_serial, one_step_rows

if TYPE_CHECKING:
    from ...connection import Connection


class RingContents(Contents[RowEpisode, RowTrajectory]):
    """Each policy has the whole capacity, and counts its own rows against it."""

    prioritized_type, may_overflow = "MultiAgentPrioritizedReplayBuffer", False

    def __init__(self, connection: Connection, on_new_ring: Callable[[str, Ring], None]) -> None:
        several = connection.algo.env_runner_group.foreach_env_runner(
            lambda worker: isinstance(worker.env, MultiAgentEnv)
        )
        super().__init__(connection, multi_agent=any(several))
        self.rings: dict[str, Ring] = {}
        self.inquiries = Inquiries(connection.store)
        self._reused_ids = ReusedIds(connection.store)
        fresh = self.buffer.replay_buffers.default_factory()
        self.configured = fresh.capacity, getattr(fresh, "_alpha", None)
        live = next(iter(self.buffer.replay_buffers.values()), fresh)
        self._capacity, self._alpha = live.capacity, getattr(live, "_alpha", None)
        self._on_new_ring = on_new_ring
        # Oldest first; and by RLlib's id, those that a worker's next rows may join.
        self._episodes: dict[RowEpisode, None] = {}
        self._open: dict[str, RowEpisode] = {}
        self._policy_ids: dict[Hashable, str] = {}
        # The rows of the last chunks have higher serial numbers than this.
        self._before_chunks = 0

    @property
    def capacity(self) -> int:
        return self._capacity

    @property
    def size(self) -> int:
        return max(map(len, self.rings.values()), default=0)

    @property
    def alpha(self) -> float | None:
        return None if self._alpha is None else float(self._alpha)

    def episodes(self) -> list[RowEpisode]:
        return list(self._episodes)

    def trajectories(self) -> Iterator[RowTrajectory]:
        return (
            trajectory
            for held in self._episodes
            for trajectory in held.trajectories.values()
            if trajectory.named
        )

    def priorities(self, trajectories: Sequence[RowTrajectory]) -> Array:
        if self._alpha is None:
            return np.ones(sum(map(len, trajectories)))
        return np.array(
            [row.priority for trajectory in trajectories for row in trajectory.rows], float
        )

    def units(self) -> PolicyUnits:
        return PolicyUnits(self.connection, self._policy_ids, multi_agent=self.multi_agent)

    def sync(self) -> None:
        for policy_id in list(self.buffer.replay_buffers):
            self.ring(policy_id)
        if not all(ring.in_step for ring in self.rings.values()):
            self.start_over()

    def start_over(self) -> None:
        """Forget all that RLlib's storage does not tell."""
        for held in self.episodes():
            self._leave(held)
        for policy_id, ring in self.rings.items():
            self._adopt(policy_id, ring)

    def ring(self, policy_id: str) -> Ring:
        if policy_id not in self.rings:
            ring = self.rings[policy_id] = Ring(self.buffer.replay_buffers[policy_id], self.backup)
            self._on_new_ring(policy_id, ring)
            self._adopt(policy_id, ring)
            if not len(ring) and (self._capacity, self._alpha) != self.configured:
                ring.set_alpha(self._alpha)
                ring.refill([], self._capacity)
        return self.rings[policy_id]

    def read_recording(self, *, complete: bool) -> None:
        reused = self._reused_ids.learn()
        for held in self._episodes if reused else ():
            if held.given_id in reused:
                name = self._reused_ids.name(held.given_id, held.since)
                if name not in (held.given_id, held.episode_id):
                    held.rename(name)
                    self.version += 1
        for trajectory in self.inquiries.ask(complete=complete):
            self._policy_ids.setdefault(trajectory.agent, trajectory.module)
            if not trajectory.held.present:
                self._note_departure(trajectory)
            self.version += 1

    def make_room(self, ring: Ring, batch: Any) -> bool:
        """Before a worker's row is stored. False if the pinned rows leave it none."""
        if len(ring) < self._capacity or ring.oldest_unpinned():
            return True
        held = self._open.get(str(Row(batch).number("eps_id")))
        if held is not None and held.pinned:
            self.unpin_overgrown(held, held.episode_id)
        return ring.oldest_unpinned() is not None

    def take_in(self, policy_id: str, row: Row, slot: int) -> None:
        """Call this when RLlib has stored a worker's row."""
        ring = self.rings[policy_id]
        self._gather(policy_id, row, self.connection.iteration)
        if evicted := ring.took(row, slot):
            self._evict(evicted)
        if (arrived := self.doomed.get(row.trajectory.episode_id)) is not None:
            arrived.append((row.trajectory, np.array([row.offset])))
            row.trajectory.removed[row.offset] = True
            ring.reseat([row])
        self.version += 1

    @contextmanager
    def transaction(self) -> Iterator[None]:
        with super().transaction():
            for ring in self.rings.values():
                self.backup.keep(*ring.indexes())
            yield

    def apply_marks(self, trajectories: Sequence[RowTrajectory]) -> None:
        for trajectory in dict.fromkeys(trajectories):
            trajectory.follow_marks()
            self.rings[trajectory.module].reseat(trajectory.misplaced())

    def set_priorities(self, trajectory: RowTrajectory, offsets: Array, priorities: Array) -> None:
        rows = [trajectory.rows[offset] for offset in offsets.tolist()]
        for row, priority in zip(rows, priorities.tolist()):
            row.priority = priority
        self.rings[trajectory.module].reseat([row for row in rows if row.batch is not None])

    def set_alpha(self, alpha: float | None) -> None:
        self._alpha = alpha
        for ring in self.rings.values():
            ring.set_alpha(alpha)

    def set_pinned(self, held: RowEpisode, pinned: bool) -> None:
        super().set_pinned(held, pinned)
        for ring in self.rings.values():
            ring.reconsider_pins()

    def build(self, data: EpisodeData, *, keeps_id: bool = False) -> RowEpisode:  # noqa: ARG002
        held = RowEpisode(data.id)
        for number, own in enumerate(data.trajectories):
            policy_id = str(own.module)
            config = self._config_of(policy_id)
            rows = one_step_rows(own, data.id, number, compress=config["compress_observations"])
            trajectory = held.trajectories[number] = RowTrajectory(
                held, number, policy_id, own.t, config
            )
            trajectory.agent = own.agent
            trajectory.fill(rows, own.rewards)
        return held

    def room_for(self, episodes: Iterable[RowEpisode], chunks: Sequence[Any] = ()) -> int:
        joined = [self._open[key] for key in batches.episode_ids(chunks) if key in self._open]
        sizes = _sizes({*episodes, *joined})
        for policy_id, batch in batches.by_policy(chunks):
            sizes[policy_id] += batch.count
        return max(sizes.values(), default=0)

    def victims(self, episodes: Sequence[RowEpisode], capacity: int) -> list[RowEpisode]:
        sizes, chosen = _sizes(episodes), []
        for held in episodes:
            own = _sizes([held])
            if not held.pinned and any(sizes[policy_id] > capacity for policy_id in +own):
                chosen.append(held)
                sizes -= own
        return chosen

    def admit(self, episodes: Sequence[RowEpisode]) -> list[RowEpisode]:
        out = self.victims([*self._episodes, *episodes], self._capacity)
        self.discard(out)
        for held in episodes:
            self._enter(held)
        for policy_id, rows in _rows_by_policy(episodes).items():
            ring = self.ring(policy_id)
            for row in rows:
                row.priority = ring.max_priority
            ring.extend(rows)
        return out

    def discard(self, episodes: Sequence[RowEpisode]) -> None:
        for policy_id, rows in _rows_by_policy(episodes).items():
            self.rings[policy_id].drop(rows)
        for held in episodes:
            self._leave(held)

    def replace(self, episodes: Sequence[RowEpisode], capacity: int) -> None:
        staying = set(episodes)
        for held in self.episodes():
            self._leave(held, departs=held not in staying)
        for held in episodes:
            self._enter(held)
        self._capacity = self.buffer.capacity = capacity
        by_policy = _rows_by_policy(episodes)
        for policy_id in dict.fromkeys([*self.rings, *by_policy]):
            # Only pinned episodes that have grown since can make them too many.
            for row in self.ring(policy_id).refill(by_policy[policy_id], capacity):
                self._evict(row)

    def is_chunk(self, item: Any) -> bool:
        return batches.is_batch(item)

    def check_chunks(self, chunks: Sequence[Any]) -> None:
        for policy_id, batch in batches.by_policy(chunks):
            model = self.rings[policy_id].model if policy_id in self.rings else None
            batches.require_storable(batch, policy_id, self.connection.algo.env_runner, model)

    def add_chunks(self, chunks: Sequence[Any]) -> None:
        self._before_chunks = next_serial()
        for key in batches.episode_ids(chunks) & self._open.keys() if self.backup.active else ():
            self.backup.keep(*self._open[key].written_parts())
        for chunk in chunks:
            self.buffer.add(chunk)

    def steps_of(self, chunks: Sequence[Any]) -> Steps:  # noqa: ARG002
        offsets: dict[RowTrajectory, list[int]] = defaultdict(list)
        for ring in self.rings.values():
            for row in ring.rows():
                if row.serial > self._before_chunks:
                    offsets[row.trajectory].append(row.offset)
        return [(trajectory, np.array(own)) for trajectory, own in offsets.items()]

    def _indexes(self) -> Iterator[Any]:
        yield from (
            self.rings,
            self.buffer.replay_buffers,
            self._episodes,
            self._open,
            self._policy_ids,
        )
        for ring in self.rings.values():
            yield from ring.trees()

    def _config_of(self, policy_id: str) -> Any:
        return self.connection.algo.env_runner.policy_map[policy_id].config

    def _adopt(self, policy_id: str, ring: Ring) -> None:
        ring.adopt(lambda row: self._gather(policy_id, row, UNKNOWN_ITERATION))

    def _gather(self, policy_id: str, row: Row, iteration: int) -> None:
        """Put a worker's row at the end of its trajectory, or begin one with it."""
        given_id, number = str(row.number("eps_id")), row.number("agent_index")
        held = self._open.get(given_id)
        trajectory = None if held is None else held.trajectories.get(number)
        again = held is not None and row.t <= held.reached.get(number, -1)
        if (
            held is None
            or again
            or (trajectory and not self._continues(trajectory, policy_id, row))
        ):
            held, trajectory = self._begin(given_id, iteration, again=again), None
        if not trajectory:
            trajectory = RowTrajectory(held, number, policy_id, row.t, self._config_of(policy_id))
            held.trajectories[number] = trajectory
            if self.multi_agent:
                trajectory.agent, trajectory.named = f"{policy_id}#{number}", False
            else:
                self._policy_ids.setdefault(None, policy_id)
        held.reached[number] = row.t
        trajectory.note_arrival(len(trajectory), iteration)
        trajectory.append(row)
        self.inquiries.add(trajectory, on_its_way=iteration != UNKNOWN_ITERATION)

    def _continues(self, trajectory: RowTrajectory, policy_id: str, row: Row) -> bool:
        last = trajectory.rows[-1]
        if last.batch is None or trajectory.module != policy_id:
            return False
        if not self.multi_agent and row.t != last.t + 1:
            return False
        if row.unroll == last.unroll:
            return True
        # An endless episode begins a new trajectory now and then, so that none grows for ever.
        if any(trajectory.ending) or trajectory.evicted > self._capacity:
            return False
        return not self.multi_agent or row.follows(last)

    def _begin(self, given_id: str, iteration: int, *, again: bool) -> RowEpisode:
        held = RowEpisode(self._reused_ids.name(given_id, iteration), given_id, iteration)
        earlier = self._open.get(given_id)
        if earlier is not None and earlier.episode_id == held.episode_id:
            if again:
                held.copy = self.next_copy(held.episode_id)
            else:
                held.copy, held.pinned, held.reached = earlier.copy, earlier.pinned, earlier.reached
        self._enter(held)
        return held

    def _evict(self, row: Row) -> None:
        row.batch, held = None, row.trajectory.held
        row.trajectory.evicted += 1
        if not any(trajectory.size for trajectory in held.trajectories.values()):
            self._leave(held)
            for trajectory in held.trajectories.values():
                trajectory.recorded = None

    def _enter(self, held: RowEpisode) -> None:
        self._episodes[held], held.present = None, True
        if held.given_id is not None:
            self._open[held.given_id] = held
        if held.pinned:
            self.set_pinned(held, True)
        for trajectory in held.trajectories.values():
            self._policy_ids.setdefault(trajectory.agent, trajectory.module)
            trajectory.unpark()

    def _leave(self, held: RowEpisode, *, departs: bool = True) -> None:
        del self._episodes[held]
        held.present = False
        self.pinned.discard(held)
        if held.given_id is not None and self._open.get(held.given_id) is held:
            del self._open[held.given_id]
        for trajectory in held.trajectories.values() if departs else ():
            self._note_departure(trajectory)

    def _note_departure(self, trajectory: RowTrajectory) -> None:
        self.departures.note(
            trajectory.episode_id, trajectory.agent, trajectory.first_t + len(trajectory)
        )


def _sizes(episodes: Iterable[RowEpisode]) -> Counter[str]:
    sizes: Counter[str] = Counter()
    for held in episodes:
        for trajectory in held.trajectories.values():
            sizes[trajectory.module] += trajectory.size
    return sizes


def _rows_by_policy(episodes: Iterable[RowEpisode]) -> dict[str, list[Row]]:
    rows: dict[str, list[Row]] = defaultdict(list)
    for held in episodes:
        for trajectory in held.trajectories.values():
            rows[trajectory.module] += trajectory.rows[trajectory.evicted :]
    return rows
