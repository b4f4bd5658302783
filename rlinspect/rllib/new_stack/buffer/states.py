"""A buffer's state, taken and restored. What is taken obeys the edits with no wrapper around it."""

from __future__ import annotations

import copy
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from ray.rllib.execution.segment_tree import SegmentTree

from ...buffers.backup import attributes_of
from .contents import EpisodeContents
from .handover import pieces
from .stored_episodes import StoredEpisode
from .structure import CONTAINERS, Structure


def reduced(contents: EpisodeContents, reduce: Callable[[int], Any], protocol: int) -> Any:
    """What `copy` and `pickle` make a buffer from. `reduce` leaves the wrappers out."""
    if not contents.edited:
        return reduce(protocol)
    attributes, slots = reduce(protocol)[2]
    twin = _twin(contents.buffer, attributes | slots)
    _refill(Structure(twin), list(_unbroken(contents)))
    return twin.__reduce_ex__(protocol)


def get_state(contents: EpisodeContents) -> Any:
    """The state has no capacity or alpha, so it must suit the buffer that the config builds."""
    twin = _twin(contents.buffer, attributes_of(contents.buffer))
    capacity, alpha = contents.configured
    if contents.edited or contents.alpha != alpha:
        structure, episodes = Structure(twin), list(_unbroken(contents))
        if structure.prioritized:
            twin.capacity, structure.alpha = capacity, alpha
            episodes = structure.newest_that_fit(episodes)
        _refill(structure, episodes)
    return type(twin).get_state(twin)


def set_state(contents: EpisodeContents, set_rllibs: Callable[[Any], None], state: Any) -> None:
    """The capacity and alpha stay."""
    capacity, alpha = contents.capacity, contents.alpha
    if not (contents.held or contents.edited) and alpha == contents.configured[1]:
        set_rllibs(state)
        contents.sync()
        return
    # RLlib takes the state's episodes only into an empty buffer, and its trees only at their size.
    _empty(contents, *contents.configured)
    set_rllibs(state)
    contents.sync()
    restored = contents.episodes()
    _empty(contents, capacity, alpha)
    contents.prepare_return(restored, [], late=True)
    out = set(contents.victims(restored, capacity) if capacity < contents.configured[0] else ())
    contents.replace([held for held in restored if held not in out], capacity)


def _refill(structure: Structure, episodes: list[StoredEpisode]) -> None:
    structure.refill(episodes)
    for module in structure.modules() if structure.prioritized else ():
        structure.lane(module).drawn.clear()


def _empty(contents: EpisodeContents, capacity: int, alpha: float | None) -> None:
    contents.replace([], capacity)
    if alpha is not None:
        contents.set_alpha(alpha)


def _unbroken(contents: EpisodeContents) -> Iterator[StoredEpisode]:
    """Parked stand-ins for the episodes, cut at their removals and new ends."""
    contents.locate(contents.trajectories())
    for held in contents.episodes():
        if any(trajectory.has_marks for trajectory in held.trajectories.values()):
            yield from pieces(contents, held)
        else:
            stand_in = StoredEpisode(held.whole)
            for agent, trajectory in held.trajectories.items():
                stand_in.trajectories[agent].parked = contents.priorities([trajectory])
            yield stand_in


def _twin(buffer: Any, attributes: Mapping[str, Any]) -> Any:
    """A buffer with the same episodes, and with indexes and trees of its own."""
    twin = object.__new__(type(buffer))
    for name, value in attributes.items():
        setattr(twin, name, _copied(value))
    return twin


def _copied(value: Any) -> Any:
    if isinstance(value, defaultdict):
        return defaultdict(value.default_factory, {key: _copied(v) for key, v in value.items()})
    if isinstance(value, SegmentTree):
        tree = copy.copy(value)
        tree.value = list(value.value)
        return tree
    return copy.copy(value) if isinstance(value, CONTAINERS) else value
