"""The columns that say which step each row of a train batch is."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping

import numpy as np

from ...model.batch import AGENT_ID, BOOTSTRAP, EPISODE_ID, KIND, PADDING, STEP, T
from ...model.columns import Array, Columns, Path, dense, labels

# The number of a row that is no recorded step, such as one of an episode that a connector made.
UNTRACED = -1
# Consecutive steps that went into a batch: the episode's id, the agent's, the first `t`, and how
# many. Their rows are numbered from 1, chunk after chunk.
Chunk = tuple[str, Hashable, int, int]


def traced_lineage(chunks: Iterable[Chunk], numbers: Array, flat: Mapping[Path, Array]) -> Columns:
    """`numbers` has each row's number among the chunks' steps, and 0 for padding."""
    real = numbers > 0
    # RLlib makes a bootstrap row by repeating a chunk's last step, with the last observation.
    repeats = np.zeros(len(numbers), bool)
    repeats[np.flatnonzero(real)[1:]] = np.diff(numbers[real]) == 0
    ids, agents, first_ts, lengths = zip(*chunks)
    ends = np.cumsum(lengths)
    chunk = np.searchsorted(ends, numbers)
    t = (np.array(first_ts) + lengths - ends - 1)[chunk] + numbers + repeats
    columns = {EPISODE_ID: labels(ids, chunk, real), T: dense(t * real, real)}
    if agents[0] is not None:
        columns[AGENT_ID] = labels(agents, chunk, real)
    bootstraps = repeats | ((numbers == UNTRACED) & _masked(flat, len(numbers)))
    return columns | _kinds(numbers == 0, bootstraps)


def stated_lineage(flat: Mapping[Path, Array], rows: int) -> Columns:
    """What a batch that was not made here says about its own rows."""
    masked = _masked(flat, rows)
    bootstraps = masked & np.append(False, ~masked[:-1])
    columns = _kinds(masked & ~bootstraps, bootstraps)
    if ("eps_id",) in flat:
        ids = [str(value) for value in flat["eps_id",].tolist()]
        columns[EPISODE_ID] = labels(ids, np.arange(rows), np.ones(rows, bool))
    return columns


def _masked(flat: Mapping[Path, Array], rows: int) -> Array:
    return ~flat["loss_mask",].astype(bool) if ("loss_mask",) in flat else np.zeros(rows, bool)


def _kinds(padding: Array, bootstraps: Array) -> Columns:
    kinds = np.full(len(padding), STEP, np.int8)
    kinds[bootstraps] = BOOTSTRAP
    kinds[padding] = PADDING
    return {KIND: dense(kinds)}
