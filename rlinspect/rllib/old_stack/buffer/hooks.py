"""The wrappers on a live buffer and on each policy's. Until there is an edit, they only watch."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from ....interrupts import uninterrupted
from . import sample_batches as batches
from .contents import RingContents
from .ring import Ring
from .rows import Row

if TYPE_CHECKING:
    from ...connection import Connection


def hook(connection: Connection) -> RingContents:
    return _Hooks(connection).contents


class _Hooks:
    def __init__(self, connection: Connection) -> None:
        self._connection, self._patches = connection, connection.new_patches()
        self.contents = RingContents(connection, self._hook_ring)
        connection.on_close.append(self._close)
        self.contents.sync()
        buffer = self.contents.buffer
        self._patches.wrap(buffer, "add", self._around_add)
        self._patches.wrap(buffer, "sample", self._around_sample)
        self._patches.wrap(buffer, "get_state", self._around_get_state)
        self._patches.wrap(buffer, "set_state", self._around_set_state)
        self._patches.wrap(buffer, "__reduce_ex__", self._around_reduce)

    def _hook_ring(self, policy_id: str, ring: Ring) -> None:
        wrap = partial(self._patches.wrap, ring.buffer)
        wrap("_add_single_batch", partial(self._around_store, policy_id, ring))
        wrap("_encode_sample", partial(self._around_draw, ring))
        wrap("__reduce_ex__", partial(self._around_reduce_ring, ring))
        if ring.prioritized:
            wrap("update_priorities", partial(self._around_update, ring))

    def _close(self) -> None:
        with uninterrupted(), self.contents.lock:
            self._patches.undo()
            for ring in self.contents.rings.values():
                if ring.edited:
                    ring.write_out(ring.buffer)
            self.contents.buffer.replay_buffers = self._buffers_for_rllib()

    def _buffers_for_rllib(self) -> dict[str, Any]:
        """RLlib raises if one of several policies has an empty buffer. It makes a new one."""
        several = len(self._connection.algo.env_runner.policy_map) > 1
        idle = self._idle() if several else []
        return _without(self.contents.buffer.replay_buffers, idle)

    def _idle(self) -> list[str]:
        return [name for name, ring in self.contents.rings.items() if not ring.can_draw]

    def _around_add(self, add: Callable[..., None], batch: Any, **options: Any) -> None:
        contents = self.contents
        with uninterrupted(), contents.lock:
            with self._connection.guarded():
                for policy_id, _ in batches.by_policy([batch] if batch is not None else []):
                    contents.ring(policy_id)
                if contents.inquiries.due:
                    contents.read_recording(complete=False)
            contents.additions += 1
            add(batch, **options)

    def _around_store(
        self, policy_id: str, ring: Ring, store: Callable[..., None], item: Any, **options: Any
    ) -> None:
        contents = self.contents
        with contents.lock:
            slot = None
            with self._connection.guarded():
                if not ring.in_step:
                    contents.start_over()
                if not contents.make_room(ring, item):
                    self._warn_of_full(policy_id)
                    return
                slot = ring.aim()
            store(item, **options)
            if slot is not None:
                with self._connection.guarded():
                    weight = options.get("weight") if ring.prioritized else None
                    row = Row(item, ring.max_priority if weight is None else float(weight))
                    contents.take_in(policy_id, row, slot)

    def _warn_of_full(self, policy_id: str) -> None:
        self._connection.store.report.notice(
            "replay-full",
            f"Pinned steps fill the replay buffer of {policy_id}, so new ones are dropped. Unpin "
            "some, or make room with ins.replay.resize().",
        )

    def _around_sample(
        self, sample: Callable[..., Any], num_items: int, policy_id: Any = None, **options: Any
    ) -> Any:
        contents, buffer = self.contents, self.contents.buffer
        with contents.lock:
            every, idle = buffer.replay_buffers, self._idle()
            if policy_id is not None or not idle:
                return sample(num_items, policy_id, **options)
            if len(idle) == len(every):
                contents.warn_of_nothing_to_draw("Its steps are all removed, or have priority 0.")
            with uninterrupted():
                buffer.replay_buffers = _without(every, idle)
                try:
                    return sample(num_items, **options)
                finally:
                    buffer.replay_buffers = every

    def _around_draw(self, ring: Ring, encode: Callable[..., Any], idxes: Sequence[int]) -> Any:
        with self.contents.lock:
            with self._connection.guard:
                ring.count_draws(idxes)
            self.contents.version += 1
            return encode(idxes)

    def _around_update(
        self, ring: Ring, update: Callable[..., None], idxes: Any, priorities: Any
    ) -> None:
        with uninterrupted(), self.contents.lock:
            with self._connection.guard:
                idxes, priorities = ring.follow_drawn(idxes, priorities)
            update(idxes, priorities)
            with self._connection.guard:
                ring.note_priorities(idxes, priorities)
            self.contents.version += 1

    def _around_get_state(self, get_state: Callable[[], Any]) -> Any:
        """A checkpoint gets the edited rows, in a buffer like the one that the config builds."""
        contents = self.contents
        with contents.lock:
            state = get_state()
            for policy_id, ring in contents.rings.items():
                if ring.edited:
                    fresh = contents.buffer.replay_buffers.default_factory()
                    ring.write_out(fresh)
                    state["replay_buffers"][policy_id] = fresh.get_state()
                    if not len(fresh):
                        del state["replay_buffers"][policy_id]
            return state

    def _around_set_state(self, set_state: Callable[[Any], None], state: Any) -> None:
        """RLlib takes the state only into buffers like those that it came from."""
        contents = self.contents
        with contents.restoring():
            chosen = contents.capacity, contents.alpha
            # A policy that the state lacks would keep its rows.
            if contents.size:
                contents.replace([], contents.configured[0])
            self._configure(*contents.configured)
            set_state(state)
            contents.start_over()
            contents.sync()
            self._configure(*chosen)

    def _around_reduce(self, reduce: Callable[[int], Any], protocol: int) -> Any:
        with self.contents.lock:
            make, arguments, attributes, *rest = reduce(protocol)
            edited = attributes | {"replay_buffers": self._buffers_for_rllib()}
            return make, arguments, edited, *rest

    def _around_reduce_ring(self, ring: Ring, reduce: Callable[[int], Any], protocol: int) -> Any:
        """A copy gets the rows in the order that RLlib's own eviction expects."""
        with self.contents.lock:
            make, arguments, attributes, *rest = reduce(protocol)
            twin = object.__new__(type(ring.buffer))
            vars(twin).update(attributes)
            if ring.edited:
                ring.write_out(twin)
            return make, arguments, vars(twin), *rest

    def _configure(self, capacity: int, alpha: float | None) -> None:
        contents = self.contents
        if alpha != contents.alpha:
            contents.set_alpha(alpha)
        if capacity != contents.capacity:
            contents.replace(contents.episodes(), capacity)


def _without(buffers: Any, policy_ids: Sequence[str]) -> dict[str, Any]:
    others = {name: own for name, own in buffers.items() if name not in policy_ids}
    return defaultdict(buffers.default_factory, others) if policy_ids else buffers
