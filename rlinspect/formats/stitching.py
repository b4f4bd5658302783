"""Turns the transitions read from files into whole episodes."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..model.columns import Array, Column, Columns, Dense, Path, concat, dense, ranges
from ..model.packet import (
    ACTION,
    ENV_T,
    INFO,
    MODEL,
    MODEL_OBS,
    OBS,
    REWARD,
    STATE,
    TERMINATED,
    TRUNCATED,
    Block,
    under,
)
from ..model.recording import Recording
from ..model.report import Report
from ..store.index import ABANDONED, ENDED_TERMINATED, ENDED_TRUNCATED, ENV_CLOCK, PHASES, Labels
from .limits import require_size
from .linking import LinkedRows, find_trajectories, follows, numbers, shared_episodes
from .transitions import (
    DECIDED_AT,
    INFO_BEFORE,
    NEXT_OBS,
    ORDER,
    TIME,
    UNKNOWN_TIME,
    Owner,
    Transitions,
)


class _Piece(NamedTuple):
    """The fields of a segment that a trajectory decides."""

    block: int
    row: int
    length: int
    t: int
    reward: float
    ending: int


@dataclass(slots=True)
class _Part:
    """A trajectory once it is in a block of arrivals."""

    owner: Owner
    order: int
    pieces: list[_Piece]
    # For an agent among others: the env's time at each arrival, and the rewards.
    clock: Array | None = None
    rewards: Array | None = None


def stitch(transitions: Transitions, report: Report) -> Recording:
    owners = list(transitions.owners)
    shared = shared_episodes(owners)
    blocks: list[Block] = []
    parts: list[_Part] = []
    repeats = jumps = 0
    sources = transitions.take_blocks()
    while sources:
        source = sources.pop(0)
        trajectories, repeated = find_trajectories(source, owners, shared)
        block, found = _lay_out(source, trajectories, owners, shared, len(blocks))
        blocks.append(block)
        parts += found
        repeats += repeated
        jumps += sum(len(part.pieces) - 1 for part in found)
    if repeats:
        report.notice(
            "repeats",
            f"{repeats:,} steps were in several folders, and are kept once. RLlib's recorder writes "
            "all its steps again at each sample() unless output_max_rows_per_file is set.",
        )
    if jumps:
        report.notice(
            "jumps",
            f"At {jumps:,} steps, new_obs is not the next step's obs, as in n-step or shuffled data. "
            "The step table has both as the files do; `observations` follows obs.",
        )
    return _recording(_episodes(parts), blocks)


def _lay_out(
    source: Block,
    trajectories: list[LinkedRows],
    owners: Sequence[Owner],
    shared: Array,
    number: int,
) -> tuple[Block, list[_Part]]:
    """Rewrite transitions as arrivals. A piece ends wherever the next row does not follow on."""
    rows = np.concatenate([trajectory.rows for trajectory in trajectories])
    sizes = np.array([len(trajectory.rows) for trajectory in trajectories])
    trajectory_starts = np.cumsum(sizes) - sizes
    begins = np.concatenate([[True], ~follows(source, rows[:-1], rows[1:])])
    begins[trajectory_starts] = True
    starts = np.flatnonzero(begins)
    lengths = np.diff(starts, append=len(rows))
    firsts = starts + np.arange(len(starts))

    # For each arrival: the transition that leaves from it, and the one that led to it, or -1.
    leaving, led = np.full((2, len(rows) + len(starts)), -1)
    places = ranges(firsts, lengths)
    leaving[places], led[places + 1] = rows, rows
    columns = _arrivals(source.columns, leaving, led)

    rewards = numbers(source, REWARD)[rows]
    paid = np.add.reduceat(rewards, starts)
    order, time = numbers(source, ORDER), numbers(source, TIME)
    env_t = np.zeros(len(led), np.int64)
    bounds = np.searchsorted(starts, [*trajectory_starts, len(rows)]).tolist()
    pieces = list(zip(starts.tolist(), firsts.tolist(), lengths.tolist(), paid.tolist()))
    parts = []
    for i, (trajectory, offset) in enumerate(zip(trajectories, trajectory_starts.tolist())):
        part = _Part(owners[trajectory.owner], int(order[trajectory.rows[0]]), [])
        t = max(trajectory.t, 0)
        if shared[trajectory.owner]:
            part.clock, part.rewards = (
                _clock(time[trajectory.rows]),
                rewards[offset:][: len(trajectory.rows)],
            )
            stated = source.columns.get(DECIDED_AT)
            if isinstance(stated, Dense) and stated.mask()[trajectory.rows].all():
                decided_at = stated.values[trajectory.rows]
                part.clock = np.append(decided_at, decided_at[-1] + 1)
            t = 0
        for start, row, length, reward in pieces[bounds[i] : bounds[i + 1]]:
            part.pieces.append(_Piece(number, row, length, t + start - offset, reward, 0))
            if part.clock is not None:
                env_t[row : row + length + 1] = part.clock[start - offset :][: length + 1]
        part.pieces[-1] = part.pieces[-1]._replace(ending=trajectory.ending)
        parts.append(part)
    if any(part.clock is not None for part in parts):
        columns[ENV_T] = Dense(env_t)
    return Block(columns, len(led)), parts


def _clock(t: Array) -> Array:
    """RLlib's t is the env step that ended a decision. The first is taken to last as the second did."""
    if t[0] == UNKNOWN_TIME:
        return np.arange(len(t) + 1)
    first = t[0] + 1 - (t[1] - t[0] if len(t) > 1 else 1)
    clock = np.concatenate([[first], t + 1]).clip(0)
    steps = np.arange(len(clock))
    return np.maximum.accumulate(clock - steps) + steps


def _arrivals(source: Columns, leaving: Array, led: Array) -> Columns:
    columns: Columns = {}
    for root, preferred, other in (
        (OBS, (OBS, leaving), (NEXT_OBS, led)),
        (INFO, (INFO, led), (INFO_BEFORE, leaving)),
    ):
        for rest in dict.fromkeys(p[1:] for p in source if p[:1] in (preferred[0], other[0])):
            options = [(source.get((*name, *rest)), rows) for name, rows in (preferred, other)]
            columns[(*root, *rest)] = _first_present([(c, r) for c, r in options if c is not None])
    path: Path
    for path, column in source.items():
        if under(path, STATE) or under(path, MODEL_OBS):
            columns[path] = _first_present([(column, leaving)])
        elif path[:1] in (ACTION, REWARD, MODEL):
            # A piece's first row is never read in these, so it needs no mask.
            columns[path] = column.take(np.where(led < 0, leaving, led))
    return columns


def _first_present(options: list[tuple[Column, Array]]) -> Column:
    picks = np.full(len(options[0][1]), sum(len(column) for column, _ in options))
    absent, offset = picks[0], 0
    for column, rows in options:
        usable = (picks == absent) & (rows >= 0) & column.mask()[rows]
        picks[usable] = rows[usable] + offset
        offset += len(column)
    return concat([*(column for column, _ in options), 1]).take(picks)


def _episodes(parts: list[_Part]) -> dict[str, list[_Part]]:
    """By a unique id, in the order they began. Files may use an id again, or have none."""
    met: Counter[Owner] = Counter()
    grouped: dict[Hashable, list[_Part]] = defaultdict(list)
    for part in sorted(parts, key=lambda part: part.order):
        grouped[part.owner.episode_id, part.owner.file, met[part.owner]].append(part)
        met[part.owner] += 1
    episodes: dict[str, list[_Part]] = {}
    uses: Counter[str] = Counter()
    for number, own in enumerate(grouped.values()):
        name = given = own[0].owner.episode_id or f"episode-{number}"
        while name in episodes:
            uses[given] += 1
            name = f"{given}~{uses[given] + 1}"
        episodes[name] = own
    return episodes


def _recording(episodes: dict[str, list[_Part]], blocks: list[Block]) -> Recording:
    agents, modules = Labels(), Labels()
    segments: list[tuple[int | float, ...]] = []
    statuses, starts, env_rewards, env_rows = [], [], [], 0
    for position, parts in enumerate(episodes.values()):
        pieces = parts[0].pieces
        if parts[0].clock is not None:
            t, rewards, ending = _env_trajectory(parts)
            pieces = [_Piece(len(blocks), env_rows, len(rewards) - 1, t, rewards.sum(), ending)]
            env_rewards.append(rewards)
            env_rows += len(rewards)
        segments += [(position, ENV_CLOCK, 0, *piece) for piece in pieces]
        for part in parts if parts[0].clock is not None else ():
            owner = part.owner
            agent = agents.code(owner.agent if _has_own_id(owner, parts) else owner.module)
            module = modules.code(owner.module)
            segments += [(position, agent, module, *piece) for piece in part.pieces]
        ending = pieces[-1].ending
        finished = ENDED_TERMINATED if ending & TERMINATED else ENDED_TRUNCATED
        statuses.append(finished if ending else ABANDONED)
        starts.append(pieces[0].t == 0)
    if env_rewards:
        blocks.append(Block({REWARD: dense(np.concatenate(env_rewards))}, env_rows))
    phase = PHASES.index("offline")
    names = ("episode", "agent", "module", *_Piece._fields)
    return Recording(
        {
            "id": np.array([name.encode(errors="backslashreplace") for name in episodes], "S"),
            "phase": np.full(len(episodes), phase),
            "status": np.array(statuses),
            "from_start": np.array(starts),
        },
        dict(zip(names, map(np.array, zip(*segments)))) | {"phase": np.full(len(segments), phase)},
        blocks,
        list(agents.values.values()),
        list(modules.values.values()),
    )


def _has_own_id(owner: Owner, parts: list[_Part]) -> bool:
    """Batches made by hand may give every policy's agent the index 0, or none."""
    return owner.agent is not None and sum(p.owner.agent == owner.agent for p in parts) == 1


def _env_trajectory(parts: list[_Part]) -> tuple[int, Array, int]:
    """The env's first t, what all agents were paid at each of its arrivals, and how it ended."""
    clocks = [part.clock for part in parts if part.clock is not None]
    start = min(int(clock[0]) for clock in clocks)
    span = max(int(clock[-1]) for clock in clocks) - start
    require_size(span * 8)
    rewards = np.zeros(span + 1)
    for part, clock in zip(parts, clocks):
        rewards[clock[1:] - start] += part.rewards
    endings = [part.pieces[-1].ending for part in parts]
    if not all(endings):
        return start, rewards, 0
    return start, rewards, TERMINATED if all(e & TERMINATED for e in endings) else TRUNCATED
