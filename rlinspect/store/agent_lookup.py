"""Which agent's decision a row of an old-stack multi-agent batch is, going by the recording.

RLlib gives such a row only its agent's number in the episode, and as `t` the env step that ended
the decision.
"""

from __future__ import annotations

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ..model.batch import AGENT_ID, EPISODE_ID, ModuleBatch, StoredBatch, T
from ..model.columns import Dense, dense, labels
from ..model.packet import ENV_T, MODEL, TERMINATED, TRUNCATED, Block
from .episode_store import EpisodeStore

_AGENT_INDEX = (*MODEL, "agent_index")
_KEYS = EPISODE_ID, ("agent_index",), T


class _Decision(NamedTuple):
    env_t: int
    last_env_t: float
    agent_id: Hashable
    t: int


def identify(
    store: EpisodeStore,
    episode_ids: Sequence[Any],
    agent_indexes: Sequence[int],
    env_ts: Sequence[int],
) -> list[tuple[Hashable, int] | None]:
    """For each row, its agent and that agent's own t. None if the recording lacks the step."""
    found = _decisions(store, episode_ids, agent_indexes, env_ts)
    return [decision and (decision.agent_id, decision.t) for decision in found]


def with_agents(store: EpisodeStore, batches: Sequence[StoredBatch]) -> list[StoredBatch]:
    """The batches, with `agent_id`, `t` and `env_t` on the rows that only number their agent."""
    numbered = [m for batch in batches for m in batch.modules if _is_numbered(m)]
    if not numbered:
        return list(batches)
    keys = (
        [value for module in numbered for value in module.block.columns[path].tolist()]
        for path in _KEYS
    )
    found = iter(_decisions(store, *keys))
    named = {id(m): _named(m, [next(found) for _ in range(m.block.rows)]) for m in numbered}
    return [replace(b, modules=tuple(named.get(id(m), m) for m in b.modules)) for b in batches]


def _is_numbered(module: ModuleBatch) -> bool:
    return all(path in module.block.columns for path in _KEYS)


def _named(module: ModuleBatch, found: list[_Decision | None]) -> ModuleBatch:
    columns = dict(module.block.columns)
    present = np.array([decision is not None for decision in found]) & module.is_step
    stand_in = next(filter(None, found), _Decision(0, 0, "", 0))
    env_ts, _, agents, ts = zip(*(decision or stand_in for decision in found))
    columns[AGENT_ID] = labels(agents, np.arange(len(found)), present)
    columns[T], columns[ENV_T] = dense(np.array(ts), present), dense(np.array(env_ts), present)
    return replace(module, block=Block(columns, len(found)))


def _decisions(
    store: EpisodeStore,
    episode_ids: Sequence[Any],
    agent_indexes: Sequence[int],
    env_ts: Sequence[int],
) -> list[_Decision | None]:
    ids = [str(episode_id) for episode_id in episode_ids]
    trajectories = _trajectories(store, ids)
    found: list[_Decision | None] = []
    for episode_id, agent_index, env_t in zip(ids, agent_indexes, env_ts):
        trajectory = trajectories.get((episode_id, int(agent_index)), [])
        latest = bisect_right(trajectory, env_t, key=lambda decision: decision.env_t) - 1
        covers = latest >= 0 and env_t <= trajectory[latest].last_env_t
        found.append(trajectory[latest] if covers else None)
    return found


def _trajectories(store: EpisodeStore, ids: list[str]) -> dict[tuple[str, int], list[_Decision]]:
    """By episode id and agent number, the recorded decisions in order."""
    snapshot = store.snapshot_by_id(ids)
    steps = snapshot.decisions()
    trajectories: dict[tuple[str, int], list[_Decision]] = defaultdict(list)
    if _AGENT_INDEX not in steps.after.paths:
        return trajectories
    numbers, began, arrived = (
        column.values if isinstance(column, Dense) else np.zeros(len(steps))
        for column in (
            steps.after.column(_AGENT_INDEX),
            steps.before.column(ENV_T),
            steps.after.column(ENV_T),
        )
    )
    # RLlib closes the last decision of an agent that left unseen only when the episode ends.
    lasted = np.where(steps.ends_with(TERMINATED | TRUNCATED), np.inf, arrived - 1)
    owners = snapshot.episodes["id"][steps.each(steps.segments["owner"])]
    fields = owners, numbers, began, lasted, steps.each(steps.segments["agent"]), steps.t()
    for owner, number, env_t, last, agent, t in zip(*(field.tolist() for field in fields)):
        trajectories[owner.decode(), number].append(
            _Decision(env_t, last, snapshot.agents[agent], t)
        )
    return trajectories
