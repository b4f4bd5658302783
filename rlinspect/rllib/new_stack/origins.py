"""Which stored step a replay sample came from."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from ..remote.numbering import first_t
from .buffer_internals import drawn_from

# A key of a stored episode's `custom_data`, for one that stands in the buffer under another id
# than the recorded one: (the recorded id, the step number of its first step).
RECORDED_AS = "rlinspect_recorded_as"


class Origins(NamedTuple):
    """Of one draw's samples. An object for each would triple the garbage collector's work."""

    # The buffer's own SingleAgentEpisodes, and the place of each sample's first step in its one.
    stored: list[Any]
    offsets: list[int]
    # The recording's episode id and `t`. A sample's `custom_data` holds this very tuple.
    steps: list[tuple[str, int]]


# By buffer, a draw with its origins, until the second to ask (batches, replay edits) has them.
_latest: WeakKeyDictionary[Any, tuple[Sequence[Any], Origins]] = WeakKeyDictionary()


def recorded_as(whole: Any, stored: Any) -> tuple[str, int]:
    """The recording's id and `t` for the first step of one agent's part of a stored episode."""
    return stored.custom_data.get(RECORDED_AS) or (whole.id_, first_t(stored))


def origins(buffer: Any, samples: Sequence[Any], *, sequences: bool) -> Origins:
    """Call this right after `buffer.sample()`. `sequences` says that it had a `batch_length_T`."""
    if (latest := _latest.pop(buffer, None)) and latest[0] is samples:
        return latest[1]
    found = _traced(buffer, samples, sequences)
    _latest[buffer] = samples, found
    return found


def _traced(buffer: Any, samples: Sequence[Any], sequences: bool) -> Origins:
    parts, offsets, steps = [], [], []
    for sample, whole in zip(samples, drawn_from(buffer, samples), strict=True):
        stored = whole
        if sample.multi_agent_episode_id is not None:
            stored = whole.agent_episodes[sample.agent_id]
        offset = sample.t_started - (stored.t_started if sequences else 0)
        # Most have no notes, and this runs for every sample.
        episode_id, first = (
            recorded_as(whole, stored) if stored.custom_data else (whole.id_, stored.t_started)
        )
        parts.append(stored)
        offsets.append(offset)
        steps.append((episode_id, first + offset))
    return Origins(parts, offsets, steps)
