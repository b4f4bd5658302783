"""Leaves an edited buffer in a state that needs no wrappers."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import zip_longest
from typing import Any

from ....model.trajectory import EpisodeData
from ...recovery import restart_episodes
from ..episodes import as_rllib
from .contents import EpisodeContents
from .lanes import VOID
from .stored_episodes import StoredEpisode


def hand_over(contents: EpisodeContents, algo: Any) -> None:
    """Cut each marked episode into its unbroken runs, which RLlib samples as it would any other."""
    if not contents.edited:
        return
    contents.sync()
    structure = contents.structure
    broken = {trajectory.held for trajectory in contents.marked if trajectory.has_marks}
    # These would go on with a chunk that has nothing to join, or that was to be removed.
    unjoinable = any(held.may_continue for held in broken) or contents.doomed
    if broken:
        contents.refill(
            [
                piece
                for held in contents.held.values()
                for piece in (pieces(contents, held) if held in broken else [held])
            ]
        )
    if unjoinable or _would_trip_rllib(contents):
        restart_episodes(algo.env_runner_group)
    for module in structure.modules() if structure.prioritized else ():
        if VOID in structure.lane(module).drawn:
            structure.lane(module).drawn.clear()


def _would_trip_rllib(contents: EpisodeContents) -> bool:
    """Whether a running episode's next chunk could make RLlib raise."""
    if contents.structure.multi_agent:
        # It cannot sample an episode whose start it lacks.
        return bool(contents.interrupted)
    # A uniform buffer cannot evict the episode that it has just extended.
    older = list(contents.held.values())[:-1]
    return not contents.structure.prioritized and any(held.may_continue for held in older)


def pieces(contents: EpisodeContents, held: StoredEpisode) -> Iterator[StoredEpisode]:
    """The episode's unbroken runs, as parked episodes with new ids."""
    runs = [
        [(trajectory, *run) for run in trajectory.runs()]
        for trajectory in held.trajectories.values()
    ]
    priorities = {
        trajectory: contents.priorities([trajectory]) for trajectory in held.trajectories.values()
    }
    for together in zip_longest(*runs):
        own = [run for run in together if run is not None]
        slices = [trajectory.sliced(start, stop) for trajectory, start, stop in own]
        for kept, (trajectory, _, stop) in zip(slices, own):
            kept.terminated |= stop - 1 in trajectory.ends
        piece = StoredEpisode(as_rllib(EpisodeData(own[0][0].episode_id, slices)))
        for trajectory, start, stop in own:
            piece.trajectories[trajectory.agent].parked = priorities[trajectory][start:stop]
        yield piece
