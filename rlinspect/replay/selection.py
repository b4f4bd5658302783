"""The `rows` argument of an edit, as steps that are in the buffer now."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import gymnasium as gym
import numpy as np
import pandas as pd

from ..episodes import AgentEpisode, Episode, Episodes
from ..episodes.fitting import fit
from ..errors import ArgumentError, NotFoundError
from ..model.columns import Array
from ..tables.alignment import FINGERPRINT
from .rows import Rows, groups
from .table import ReplayTable

if TYPE_CHECKING:
    from ..rllib.buffers.contents import AnyContents
    from ..rllib.buffers.episodes import BufferTrajectory

# Past this, the history's line names a variable instead of spelling the rows out.
_MAX_CODE = 20_000
# In the place of a fingerprint: the labels are those of the given episodes' `to_dataframe()`.
OWN_STEP_TABLE = "episodes"


@dataclass
class Selection:
    rows: Rows
    # For each of `rows`, its position among the `count` rows that were given.
    source: Array
    count: int
    # Python for the argument.
    code: str
    # To align a Series of values with: the given rows' labels, and their table's fingerprint.
    index: pd.Index
    table: str | None
    # Given rows that have left the buffer, and that are still in it but removed.
    evicted: int = 0
    removed: int = 0
    # Episodes that were given whole and are still running.
    running: list[str] = field(default_factory=list)


def select(
    given: Any,
    contents: AnyContents,
    table: Callable[[], ReplayTable],
    variables: Mapping[str, Any],
) -> Selection:
    if isinstance(given, str):
        listed = table()
        found = np.flatnonzero(listed.matching(given, variables))
        rows, count = listed.rows.take(found), len(found)
        return Selection(
            rows, np.arange(count), count, repr(given), pd.Index(found), listed.fingerprint
        )
    if isinstance(given, pd.Series) and "episode_id" in given:
        given = given.to_frame().T
    if isinstance(given, pd.DataFrame):
        return _by_keys(given, contents, whole_episodes=False)
    if not isinstance(given, (Episodes, Episode, AgentEpisode)):
        raise ArgumentError(
            f"A {type(given).__name__} does not name rows. Give a filtered "
            "ins.replay.to_dataframe(), a query such as 'reward > 100', or Episodes."
        )
    selection = _by_keys(given.to_dataframe(["reward"]), contents, whole_episodes=True)
    if not isinstance(given, AgentEpisode):
        episodes = list(given) if isinstance(given, Episodes) else [given]
        selection.running = [episode.id for episode in episodes if episode.status == "running"]
        code = f"ins.episodes[{[episode.id for episode in episodes]!r}]"
        selection.code = code if len(code) <= _MAX_CODE else "episodes"
    return selection


def _by_keys(frame: pd.DataFrame, contents: AnyContents, *, whole_episodes: bool) -> Selection:
    table = OWN_STEP_TABLE if whole_episodes else frame.attrs.get(FINGERPRINT)
    if not len(frame):
        none = np.zeros(0, int)
        return Selection(Rows([], none, none), none, 0, "rows", frame.index, table)
    keys = _key_columns(frame, contents)
    t = fit(frame["t"].to_numpy(), gym.spaces.Discrete(2**62), "t", "the rows", bounded=True)
    grouped = frame[keys].reset_index(drop=True)
    codes = grouped.groupby(keys, sort=False, observed=True).ngroup().to_numpy()
    names = grouped.iloc[np.unique(codes, return_index=True)[1]].to_dict("records")
    by_name: dict[tuple[str, Hashable], list[BufferTrajectory]] = defaultdict(list)
    for trajectory in contents.trajectories():
        by_name[trajectory.episode_id, trajectory.agent].append(trajectory)

    matched: list[tuple[BufferTrajectory, Array]] = []
    known, held, listed = np.zeros((3, len(frame)), bool)
    trajectories = [(str(name["episode_id"]), name.get("agent_id")) for name in names]
    for code, positions in groups(codes):
        for trajectory in by_name.get(trajectories[code], ()):
            if names[code].get("copy", trajectory.held.copy) == trajectory.held.copy:
                offsets = t[positions] - trajectory.first_t
                inside = positions[(offsets >= trajectory.evicted) & (offsets < len(trajectory))]
                known[positions] |= (offsets >= 0) & (offsets < trajectory.evicted)
                # Of a step that is named twice, the last mention counts.
                inside = inside[::-1][np.unique(t[inside][::-1], return_index=True)[1]]
                kept = inside[~trajectory.removed[t[inside] - trajectory.first_t]]
                held[positions] |= np.isin(t[positions], t[inside])
                listed[positions] |= np.isin(t[positions], t[kept])
                matched += [(trajectory, kept)] * bool(len(kept))
    if not held.all():
        stops = np.array(contents.departures.stops(trajectories))
        known |= held | (t < stops[codes])
        if whole_episodes:
            # RLlib never stores some steps, such as an agent's decision that is still open.
            ids = np.array([episode_id for episode_id, _ in trajectories])[codes]
            known = np.isin(ids, ids[known])
        if not known.all():
            first = int(np.argmin(known))
            raise _unknown(int((~known).sum()), trajectories[codes[first]], int(t[first]))

    source = np.concatenate([np.zeros(0, int), *(kept for _, kept in matched)])
    rows = Rows.at([(trajectory, t[kept] - trajectory.first_t) for trajectory, kept in matched])
    evicted, removed = int((~held).sum()), int((held & ~listed).sum())
    return Selection(
        rows, source, len(frame), _as_query(rows, by_name), frame.index, table, evicted, removed
    )


def _key_columns(frame: pd.DataFrame, contents: AnyContents) -> list[str]:
    needed = ["episode_id", *["agent_id"] * contents.multi_agent, "t"]
    used = [name for name in (*needed, "copy") if name in frame]
    if missing := [name for name in needed if name not in frame]:
        raise ArgumentError(
            f"The rows lack the column {missing[0]}. Rows are named by {', '.join(needed)}: keep "
            "those columns when you filter ins.replay.to_dataframe()."
        )
    if frame[used].shape[1] > len(used) or frame[used].isna().any(axis=None):
        raise ArgumentError(
            f"The rows' columns {', '.join(used)} must each be there once, with no missing values."
        )
    return [name for name in used if name != "t"]


def _unknown(count: int, trajectory: tuple[str, Hashable], t: int) -> NotFoundError:
    episode_id, agent = trajectory
    whose = "" if agent is None else f" of agent {agent!r}"
    return NotFoundError(
        f"{count:,} of the rows never were in the replay buffer, such as step {t}{whose} in episode "
        f"{episode_id!r}. Nothing was changed. Take rows from ins.replay.to_dataframe(), or "
        "episodes whose phase is 'train'."
    )


def _as_query(rows: Rows, by_name: Mapping[tuple[str, Hashable], list[BufferTrajectory]]) -> str:
    """A query for just these rows, as Python."""
    terms: list[str] = []
    length = 0
    for trajectory, _, offsets in rows.by_trajectory():
        parts = [f"episode_id == {trajectory.episode_id!r}"]
        if trajectory.agent is not None:
            parts.append(f"agent_id == {trajectory.agent!r}")
        if len(by_name[trajectory.episode_id, trajectory.agent]) > 1:
            parts.append(f"copy == {trajectory.held.copy}")
        t = (offsets + trajectory.first_t).tolist()
        if len(t) == 1:
            parts.append(f"t == {t[0]}")
        else:
            parts.append(f"{t[0]} <= t <= {t[-1]}" if t[-1] - t[0] < len(t) else f"t in {t}")
        terms.append(" and ".join(parts))
        if (length := length + len(terms[-1])) > _MAX_CODE:
            return "rows"
    return repr(" or ".join(terms)) if terms else "rows"
