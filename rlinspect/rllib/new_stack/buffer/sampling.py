"""What a call of `buffer.sample` asks for, and what has to be done around it."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from ray.rllib.core.columns import Columns

from ...buffers.episodes import padded
from ..origins import Origins
from .contents import EpisodeContents
from .stored_episodes import EpisodeTrajectory
from .structure import Structure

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
        is_range = isinstance(n_step, (tuple, list))
        shortest, longest = (n_step[0], n_step[1] - 1) if is_range else (n_step, n_step)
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
        for trajectory in held.trajectories.values():
            if trajectory.module == module:
                lead += _progress(contents, trajectory, request)
                if lead >= enough:
                    return True
    return lead > 0


def _progress(contents: EpisodeContents, trajectory: EpisodeTrajectory, request: Request) -> int:
    """What RLlib's loop would add to its count of samples by drawing each start once."""
    starts = max(len(trajectory) - request.shortest + 1, 0)
    if trajectory not in contents.marked and not request.overhang:
        return starts
    drawable = ~padded(trajectory.hidden, len(trajectory))
    if contents.structure.prioritized and len(trajectory):
        contents.locate([trajectory])
        drawable = contents.structure.lane(trajectory.module).weights(trajectory.leaves) != 0
    counted = np.minimum(
        len(trajectory) - np.flatnonzero(drawable[:starts]) - request.overhang - 1, 1
    )
    return int(np.where(counted == 0, 1, counted).sum())


def any_hidden(contents: EpisodeContents, origins: Origins) -> bool:
    """Rounding in RLlib's sum tree can, very rarely, land on a leaf of 0."""
    return any(
        offset < len(trajectory.hidden) and trajectory.hidden[offset]
        for trajectory, offset in zip(contents.trajectories_of(origins.stored), origins.offsets)
    )


def finish(
    contents: EpisodeContents, samples: Sequence[Any], origins: Origins, request: Request
) -> None:
    """Count the samples, and make them follow the edits."""
    marked, sequences = contents.marked, request.sequences
    trajectories = contents.trajectories_of(origins.stored)
    for sample, trajectory, start in zip(samples, trajectories, origins.offsets):
        if trajectory in marked:
            _follow_marks(trajectory, sample, start, sequences)
        if sequences:
            trajectory.counts[start : start + len(sample)] += 1
        else:
            trajectory.count(start)
    if sequences and samples and contents.edited:
        _keep_shared_outputs(samples)


def _keep_shared_outputs(samples: Sequence[Any]) -> None:
    """Added episodes lack what a module puts out, and a batch's columns must be equally long."""
    outputs = [sample.extra_model_outputs for sample in samples]
    # RLlib reads the states episode by episode, and takes the initial one where they are missing.
    shared = set.intersection(*map(set, outputs)) | {Columns.STATE_OUT}
    for own in outputs:
        for name in own.keys() - shared:
            del own[name]


def _follow_marks(trajectory: EpisodeTrajectory, sample: Any, start: int, sequence: bool) -> None:
    """Stop a sequence at a removal, and mark an end that the user made."""
    if sequence and (room := int(trajectory.run_stops()[start]) - start) < len(sample):
        _shorten(sample, room)
    steps = len(sample) if sequence else int(sample.extra_model_outputs["n_step"][0])
    if min(start + steps, len(trajectory)) - 1 in trajectory.ends:
        sample.is_terminated = True


def _shorten(sample: Any, steps: int) -> None:
    """In place, since another wrapper may know the sample by its identity."""
    head = sample.slice(slice(0, steps))
    for name in _STEP_FIELDS:
        setattr(sample, name, getattr(head, name))
