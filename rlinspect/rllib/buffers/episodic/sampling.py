"""What a call of `buffer.sample` asks for, and what has to be done around it."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...origins import Origin
from ..tracks import padded
from .contents import EpisodeContents
from .structure import Structure
from .tracks import EpisodeTrack

# With this lead of long windows over short ones, a uniform buffer's count is sure to rise.
_SAFE_LEAD = 100
_STEP_FIELDS = (
    "observations",
    "infos",
    "actions",
    "rewards",
    "extra_model_outputs",
    "t",
    "is_terminated",
    "is_truncated",
)


class Request(NamedTuple):
    # The most steps that one sample must have in a row, and the fewest that RLlib accepts.
    window: int
    shortest: int
    sequences: bool = False
    # A uniform buffer counts a window that is this much longer than its episode as no sample.
    overhang: int = 0

    @staticmethod
    def of(structure: Structure, options: Mapping[str, Any]) -> Request | None:
        """None for the ways of sampling that return arrays read straight from the episodes."""
        n_step: Any = options.get("n_step") or 1
        shortest, longest = (n_step[0], n_step[1] - 1) if np.ndim(n_step) else (n_step, n_step)
        if structure.multi_agent and options.get("replay_mode", "independent") != "independent":
            return None
        if structure.multi_agent or structure.prioritized:
            return Request(longest, shortest)
        if not options.get("sample_episodes"):
            return None
        shortest = (options.get("min_batch_length_T") or 0) + 1
        if options.get("batch_length_T"):
            return Request(shortest, shortest, sequences=True)
        return Request(longest, shortest, overhang=max(longest - 3, 0))


def can_draw(contents: EpisodeContents, module: Hashable, request: Request) -> bool:
    """Whether RLlib's sampling loop would end. The newest episode usually settles it."""
    lead, enough = 0, _SAFE_LEAD if request.overhang else 1
    for held in reversed(contents.held.values()):
        for track in held.tracks.values():
            if track.module == module:
                lead += _progress(contents, track, request)
                if lead >= enough:
                    return True
    return lead > 0


def _progress(contents: EpisodeContents, track: EpisodeTrack, request: Request) -> int:
    """What RLlib's loop would add to its count of samples by drawing each start once."""
    starts = max(len(track) - request.shortest + 1, 0)
    if track not in contents.marked and not request.overhang:
        return starts
    drawable = ~padded(track.hidden, len(track))
    if contents.structure.prioritized and len(track):
        contents.locate([track])
        drawable = contents.structure.lane(track.module).weights(track.leaves) != 0
    counted = np.minimum(len(track) - np.flatnonzero(drawable[:starts]) - request.overhang - 1, 1)
    return int(np.where(counted == 0, 1, counted).sum())


def any_hidden(contents: EpisodeContents, origins: Sequence[Origin]) -> bool:
    """Rounding in RLlib's sum tree can, very rarely, land on a leaf of 0."""
    tracks = ((contents.track_of(origin.stored), origin.offset) for origin in origins)
    return any(offset < len(track.hidden) and track.hidden[offset] for track, offset in tracks)


def finish(contents: EpisodeContents, sample: Any, origin: Origin, request: Request) -> None:
    """Count the sample, stop a sequence at a removal, and mark an end that the user made."""
    track, start = contents.track_of(origin.stored), origin.offset
    if track in contents.marked:
        if request.sequences and (room := int(track.run_stops()[start]) - start) < len(sample):
            _shorten(sample, room)
        steps = len(sample) if request.sequences else int(sample.extra_model_outputs["n_step"][0])
        if min(start + steps, len(track)) - 1 in track.ends:
            sample.is_terminated = True
    track.counts[slice(start, start + len(sample)) if request.sequences else start] += 1


def _shorten(sample: Any, steps: int) -> None:
    """In place, since another wrapper may know the sample by its identity."""
    head = sample.slice(slice(0, steps))
    for name in _STEP_FIELDS:
        setattr(sample, name, getattr(head, name))
