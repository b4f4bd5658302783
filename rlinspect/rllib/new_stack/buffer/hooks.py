"""The wrappers on a live buffer. Until there is an edit, they only count."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any

import numpy as np
from ray.rllib.utils import force_list

from ....errors import UnsupportedError
from ....interrupts import uninterrupted
from ..buffer_internals import forget_draws
from ..origins import origins
from . import states
from .contents import EpisodeContents
from .handover import hand_over
from .lanes import VOID
from .sampling import Request, any_hidden, can_draw, finish

if TYPE_CHECKING:
    from ...connection import Connection

_REDRAWS = 5
# RLlib raises lower priorities to this.
_LEAST_PRIORITY = 1e-12


class _NothingToDrawError(Exception):
    """Ends a train step early, since RLlib's learners cannot take an empty batch."""


def hook(connection: Connection) -> EpisodeContents:
    contents = EpisodeContents(connection)
    _Hooks(connection, contents)
    return contents


class _Hooks:
    def __init__(self, connection: Connection, contents: EpisodeContents) -> None:
        self._connection, self._contents = connection, contents
        self._in_training_step = False
        # After a fault, `contents` may lack steps that the buffer has.
        self._knows_all_steps = True
        algo, buffer, self._patches = connection.algo, contents.buffer, connection.new_patches()
        options = {"n_step": algo.config.get("n_step", 1), "sample_episodes": True}
        if request := Request.of(contents.structure, options):
            contents.window = request.window
        self._patches.wrap(algo, "training_step", self._around_training_step)
        self._patches.wrap(buffer, "add", self._around_add)
        self._patches.wrap(buffer, "sample", self._around_sample)
        self._patches.wrap(buffer, "get_state", self._around_get_state)
        self._patches.wrap(buffer, "set_state", self._around_set_state)
        self._patches.wrap(buffer, "__reduce_ex__", self._around_reduce)
        if contents.structure.prioritized:
            self._patches.wrap(buffer, "update_priorities", self._around_update)
        connection.on_close.append(self._close)

    def _close(self) -> None:
        with uninterrupted(), self._contents.lock:
            self._patches.undo()
            hand_over(self._contents, self._connection.algo)

    def _around_training_step(self, step: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        try:
            self._in_training_step = True
            return step(*args, **kwargs)
        except _NothingToDrawError:
            return None
        except KeyboardInterrupt:
            with self._contents.lock:
                forget_draws(self._contents.buffer)
            raise
        finally:
            self._in_training_step = False

    def _around_add(self, add: Callable[..., None], episodes: Any, *args: Any, **kw: Any) -> None:
        contents, buffer, chunks = self._contents, self._contents.buffer, force_list(episodes)
        with uninterrupted(), contents.lock:
            capacity = buffer.capacity
            try:
                with self._connection.guard:
                    contents.sync()
                    if contents.evicts:
                        self._unpin_overgrown()
                        contents.make_room(chunks, for_good=True)
                        buffer.capacity = float("inf")
                # RLlib's multi-agent buffers take items out of the list that they are given.
                add(list(chunks), *args, **kw)
            finally:
                buffer.capacity = capacity
            knew, self._knows_all_steps = self._knows_all_steps, False
            with self._connection.guard:
                contents.take_in(chunks, self._connection.iteration)
                self._knows_all_steps = knew

    def _unpin_overgrown(self) -> None:
        contents = self._contents
        if contents.pinned_size > contents.capacity:
            for held in [held for held in contents.pinned if held.may_continue]:
                contents.unpin_overgrown(held, held.whole.id_)

    def _around_sample(self, sample: Callable[..., Any], *args: Any, **options: Any) -> Any:
        contents = self._contents
        with contents.lock:
            request = Request.of(contents.structure, options)
            if request is None:
                if any(trajectory.has_marks for trajectory in contents.marked):
                    raise UnsupportedError(
                        "This way of sampling reads whole episodes, and would return steps that "
                        "were removed. Sample as DQN does, with sample_episodes=True and "
                        "independent modules, or call ins.detach() to make the edits permanent."
                    )
                return sample(*args, **options)
            asked = list(options.get("modules_to_sample") or contents.structure.modules())
            ready = asked
            # The draw itself can be interrupted: it changes nothing but the counts.
            with uninterrupted(), self._connection.guard:
                contents.sync()
                contents.set_window(request.window)
                if self._knows_all_steps or contents.edited:
                    ready = [module for module in asked if can_draw(contents, module, request)]
            if not ready:
                return self._nothing_to_draw()
            if ready != asked:
                options["modules_to_sample"] = ready
            return self._draw(lambda: sample(*args, **options), request, ready)

    def _draw(self, sample: Callable[[], Any], request: Request, modules: list[Hashable]) -> Any:
        contents = self._contents
        for _ in range(_REDRAWS):
            samples = sample()
            with uninterrupted(), self._connection.guard:
                found = origins(contents.buffer, samples, sequences=request.sequences)
                if contents.marked and any_hidden(contents, found):
                    for module in modules:
                        contents.structure.lane(module).drawn.clear()
                    continue
                contents.version += 1
                finish(contents, samples, found, request)
            return samples
        return self._nothing_to_draw()

    def _nothing_to_draw(self) -> list[Any]:
        self._contents.warn_of_nothing_to_draw(
            "A sample needs n_step steps in a row that are not removed."
        )
        if self._in_training_step:
            raise _NothingToDrawError
        return []

    def _around_update(
        self, update: Callable[..., None], priorities: Any, module_id: Hashable = None
    ) -> None:
        contents = self._contents
        with uninterrupted(), contents.lock:
            if contents.edited or contents.alpha == 0:
                with self._connection.guard:
                    priorities = self._still_drawable(priorities, module_id)
            update(priorities, module_id)
            contents.version += 1

    def _still_drawable(self, priorities: Any, module_id: Hashable) -> Any:
        """Leave out what an edit has hidden or dropped since the draw: a priority would revive it."""
        structure = self._contents.structure
        lane = structure.lane(module_id if structure.multi_agent else None)
        if len(priorities) != len(lane.drawn):
            return priorities
        leaves = np.array(lane.drawn, int)
        kept = np.flatnonzero((leaves != VOID) & (lane.weights(leaves) != 0))
        lane.drawn[:] = leaves[kept].tolist()
        priorities = [priorities[place] for place in kept]
        if self._contents.alpha == 0:
            lane.remember(leaves[kept], np.maximum(np.ravel(priorities), _LEAST_PRIORITY))
        return priorities

    def _around_get_state(self, _: Callable[[], Any]) -> Any:
        with uninterrupted(), self._contents.lock:
            self._contents.sync()
            return states.get_state(self._contents)

    def _around_set_state(self, set_state: Callable[[Any], None], state: Any) -> None:
        with self._contents.restoring():
            states.set_state(self._contents, set_state, state)

    def _around_reduce(self, reduce: Callable[[int], Any], protocol: int) -> Any:
        with uninterrupted(), self._contents.lock:
            self._contents.sync()
            return states.reduced(self._contents, reduce, protocol)
