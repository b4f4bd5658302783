"""Which of a chunk's rows stay at each level.

A level up to 6 keeps the steps of one episode in 2 to that power. The choice goes by the episode's
number, so an episode that spans chunks of one level is kept whole or not at all.
"""

from __future__ import annotations

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..model.columns import Array
from ..model.packet import TERMINATED, TRUNCATED, Block
from ..store.retention import spread
from .contents import CURVE, NO_PART, TOTALS, Contents
from .listing import SEGMENTS
from .parquet import numbers_in, text_in
from .state import State

NO_STEPS, NO_SUMMARIES = 7, 8


def thinned(contents: Contents, level: int, state: State) -> Contents:
    segments = contents.segments
    ids = text_in(segments, "episode_id")
    keep = np.array(
        pc.is_in(ids, pa.array(state.kept_ids(sparing=level >= NO_STEPS), ids.type)), bool
    )
    if level < NO_STEPS:
        episodes = numbers_in(segments, "episode")
        keep |= (spread(episodes) < 0.5**level) | np.isin(episodes, _extremes(segments))
    contents = contents.with_segments(part=np.where(keep, numbers_in(segments, "part"), NO_PART))
    if level < NO_SUMMARIES:
        return contents
    tables = {name: table for name, table in contents.tables.items() if name in (CURVE, TOTALS)}
    tables[SEGMENTS] = contents.segments.take(np.flatnonzero(keep))
    return Contents(contents.start, contents.stop, tables, contents.parts)


def _extremes(segments: Block) -> Array:
    """The best and the worst of the episodes that end here and still have their steps."""
    on_clock = np.array(text_in(segments, "agent_id").is_null()) & (
        numbers_in(segments, "part") >= 0
    )
    episode, reward, ending = (
        numbers_in(segments, n)[on_clock] for n in ("episode", "reward", "ending")
    )
    episodes, owners = np.unique(episode, return_inverse=True)
    ended = owners[(ending & (TERMINATED | TRUNCATED)) != 0]
    ranked = episodes[ended[np.argsort(np.bincount(owners, reward, len(episodes))[ended])]]
    return np.concatenate([ranked[:1], ranked[-1:]])
