"""Leaves an edited buffer in a state that needs no wrappers."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import zip_longest
from typing import Any

from ....episodes.plain import PlainEpisode
from ...plain_episodes import as_rllib
from ...recovery import restart_episodes
from .contents import EpisodeContents
from .lanes import VOID
from .tracks import HeldEpisode


def hand_over(contents: EpisodeContents, algo: Any) -> None:
    """Cut each marked episode into its unbroken runs, which RLlib samples as it would any other."""
    if not contents.edited:
        return
    contents.sync()
    structure = contents.structure
    broken = {track.held for track in contents.marked if track.has_marks}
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


def pieces(contents: EpisodeContents, held: HeldEpisode) -> Iterator[HeldEpisode]:
    """The episode's unbroken runs, as parked episodes with new ids."""
    runs = [[(track, *run) for run in track.runs()] for track in held.tracks.values()]
    priorities = {track: contents.priorities([track]) for track in held.tracks.values()}
    for together in zip_longest(*runs):
        own = [run for run in together if run is not None]
        plains = [track.plain(start, stop) for track, start, stop in own]
        for plain, (track, _, stop) in zip(plains, own):
            plain.terminated |= stop - 1 in track.ends
        piece = HeldEpisode(as_rllib(PlainEpisode(own[0][0].episode_id, plains)))
        for track, start, stop in own:
            piece.tracks[track.agent].parked = priorities[track][start:stop]
        yield piece
