"""Episodes logged row by row: on the env's clock, and in a multi-agent env on each agent's too."""

from __future__ import annotations

import functools
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ..interrupts import uninterrupted
from ..model.columns import Columns, Path
from ..model.copier import Copier, KeepImage
from ..model.packet import (
    ACTION,
    ENV_T,
    FRAME,
    INFO,
    LABELS,
    MODEL,
    MODEL_ACTION,
    MODEL_OBS,
    OBS,
    PROVISIONAL,
    RESET,
    REWARD,
    Block,
    Segment,
    ending,
    under,
    without_repeat,
)
from ..model.rows import Row, to_columns
from ..model.values import SCALARS, to_numpy
from .log import Cut, Log, Position
from .row_clips import RowClips

_COMMON = "__common__"
ALL = "__all__"
_ENVS_OWN = frozenset({FRAME, REWARD, RESET, *LABELS})


class Decision(NamedTuple):
    """An action on its way to the env, with what the policy saw and put out."""

    action: Any
    module: Hashable = None
    seen: Any = None
    outputs: Mapping[str, Any] = {}


@dataclass
class _Trajectory:
    """One clock's rows since the last cut. `rows[0]` is what the first of its steps began with."""

    t: int
    keep: KeepImage
    rows: list[Row] = field(default_factory=list)
    ending: int = 0
    module: Hashable = None
    # The row that the latest decision leads to, until its agent observes again.
    open: Row | None = None
    # Paid while no decision was open. It goes to the next one.
    owed: float = 0.0


@dataclass
class _Episode:
    env_index: int
    env: _Trajectory
    clips: RowClips
    id: str = ""
    agents: dict[Hashable, _Trajectory] = field(default_factory=dict)
    # Those that were done by the last cut. An episode may see any number of agents come and go.
    gone: dict[Hashable, _Trajectory] = field(default_factory=dict)
    # These count only once the env's step has succeeded.
    decided: list[tuple[_Trajectory, Row]] = field(default_factory=list)

    @property
    def env_t(self) -> int:
        return self.env.t + len(self.env.rows) - 1

    def shared(self) -> Row:
        """What holds for every agent at the latest step."""
        row = {p: leaf for p, leaf in self.env.rows[-1].items() if p[:1] not in _ENVS_OWN}
        row[ENV_T] = self.env_t
        return row

    def trajectory(self, agent: Hashable) -> _Trajectory:
        if agent not in self.agents:
            new = _Trajectory(0, self.clips.keeper(self.env_index, agent))
            self.agents[agent] = self.gone.pop(agent, new)
        return self.agents[agent]

    def set_aside_gone(self) -> None:
        for agent, trajectory in list(self.agents.items()):
            if (
                trajectory.ending
                and trajectory.rows
                and trajectory.open is None
                and not trajectory.owed
            ):
                trajectory.rows = [{ENV_T: trajectory.rows[-1][ENV_T]}]
                self.gone[agent] = self.agents.pop(agent)


class EpisodeRows(Log):
    """Takes what envs show and answer as they give it: dicts by agent if they are multi-agent.

    `extras` is a row with the env's state and frame, and at a start with what is known of the reset.
    """

    def __init__(self, copier: Copier, *, multi_agent: bool) -> None:
        super().__init__()
        self._copier, self._multi_agent = copier, multi_agent
        self._current: dict[int, _Episode] = {}
        # In the order they began.
        self._episodes: list[_Episode] = []
        self._clips = RowClips(copier)

    def is_running(self, index: int) -> bool:
        return index in self._current

    def has_ended(self, index: int) -> bool:
        return bool(self._current[index].env.ending)

    def start(
        self,
        index: int,
        shown: Any,
        infos: Any,
        extras: Row,
        env_t: int = 0,
        agent_ts: Mapping[Hashable, int] | None = None,
    ) -> None:
        """Begin an episode, or with `env_t` and `agent_ts` join one that is under way."""
        infos = infos or {}
        self._clips.end(index)
        episode = _Episode(index, _Trajectory(env_t, self._clips.keeper(index, None)), self._clips)
        if self._multi_agent:
            episode.env.rows.append(self._told(infos.get(_COMMON), extras, _COMMON))
            shared = episode.shared()
            for agent, obs in shown.items():
                self._arrive(
                    episode.trajectory(agent), shared, self._told(infos.get(agent), {}), obs
                )
            for agent, t in (agent_ts or {}).items():
                episode.trajectory(agent).t = t
        else:
            row = self._told(infos, extras)
            episode.env.rows.append(self._copier.copy(shown, OBS, row, episode.env.keep))
        self._current[index] = episode
        self._episodes.append(episode)

    def leave(self, index: int) -> None:
        """The env's episode will not go on."""
        self._current.pop(index, None)

    def rename(self, index: int, episode_id: str) -> None:
        self._current[index].id = episode_id

    def decide(self, index: int, episode_id: str, decisions: Mapping[Hashable, Decision]) -> None:
        """Note the next step's actions by agent; a single-agent env's agent is None."""
        episode, copy = self._current[index], self._copier.copy
        episode.id, episode.decided = episode_id, []
        for agent, (action, module, seen, outputs) in decisions.items():
            trajectory = episode.env if agent is None else episode.trajectory(agent)
            trajectory.module = module
            if not trajectory.rows:
                trajectory.rows.append({ENV_T: episode.env_t})
            if seen is not None:
                copy(seen, MODEL_OBS, trajectory.rows[-1], trajectory.keep)
            row = copy(action, ACTION, {})
            for key, value in outputs.items():
                copy(value, output_path(key), row)
            episode.decided.append((trajectory, row))

    def step(self, index: int, answer: Sequence[Any], extras: Row) -> None:
        episode = self._current[index]
        if self._multi_agent:
            with uninterrupted():
                self._step_agents(episode, answer, extras)
            return
        shown, reward, terminated, truncated, info = answer
        row = {**episode.decided[0][1], **extras, REWARD: as_reward(reward)}
        self._copier.copy(shown, OBS, self._told(info, row), episode.env.keep)
        # No call comes between these two, so neither does a Ctrl-C.
        episode.env.ending = ending(terminated, truncated)
        episode.env.rows += (row,)

    def _step_agents(self, episode: _Episode, answer: Sequence[Any], extras: Row) -> None:
        shown, rewards, terminated, truncated, infos = answer
        for trajectory, row in episode.decided:
            row[REWARD], trajectory.owed, trajectory.open = trajectory.owed, 0.0, row
        infos = infos or {}
        rewards = {agent: as_reward(paid) for agent, paid in rewards.items()}
        extras[REWARD] = sum(rewards.values(), 0.0)
        episode.env.rows.append(self._told(infos.get(_COMMON), extras, _COMMON))
        shared = episode.shared()
        over = episode.env.ending = ending(terminated.get(ALL), truncated.get(ALL))
        named = episode.agents if over else (*terminated, *truncated, *infos)
        for agent in dict.fromkeys((*filter(episode.agents.__contains__, named), *shown, *rewards)):
            trajectory, paid = episode.trajectory(agent), rewards.get(agent, 0.0)
            done = ending(terminated.get(agent), truncated.get(agent)) or over
            if trajectory.open is not None:
                row = trajectory.open
                row[REWARD] += paid
                self._told(infos.get(agent), row)
                if done or agent in shown:
                    self._arrive(trajectory, shared, row, shown.get(agent))
                    trajectory.open = None
            else:
                # After a late attach, pay for a decision that was not recorded is left out.
                trajectory.owed += paid if trajectory.rows or not trajectory.t else 0.0
                if agent in shown and not trajectory.rows:
                    self._arrive(trajectory, shared, self._told(infos.get(agent), {}), shown[agent])
            trajectory.ending = trajectory.ending or done

    def end_if_all_are_done(self, index: int) -> None:
        episode = self._current[index]
        # The newest agents are the likeliest to go on.
        if episode.env.ending or any(
            t.rows and not t.ending for t in reversed(episode.agents.values())
        ):
            return
        trajectories = *episode.agents.values(), *episode.gone.values()
        episode.env.ending = min(
            (trajectory.ending for trajectory in trajectories if trajectory.rows), default=0
        )

    def cut(self, *, last: bool) -> Cut:
        segments = []
        groups: dict[Hashable, tuple[int, list[Row]]] = {}
        for episode in self._episodes:
            if len(episode.env.rows) == 1:
                continue
            closing = last or not self._goes_on(episode)
            for agent, trajectory in ((None, episode.env), *episode.agents.items()):
                for rows, t, paid, end in _pieces(trajectory, closing):
                    # Agents with other spaces get other blocks, so that a column keeps one shape.
                    key = (
                        agent is None,
                        trajectory.module,
                        shapes(rows[0], OBS),
                        shapes(rows[-1], ACTION),
                    )
                    block, held = groups.setdefault(key, (len(groups), []))
                    place = episode.id, episode.env_index, block, len(held), len(rows) - 1
                    segments.append(Segment(*place, t, paid, end, agent, trajectory.module))
                    held.extend(rows)
        blocks = tuple(block_of(to_columns(rows), len(rows)) for _, rows in groups.values())
        self._episodes = going_on = list(filter(self._goes_on, self._episodes))
        for episode in going_on:
            episode.set_aside_gone()
            self._clips.end(episode.env_index)
            for agent, trajectory in ((None, episode.env), *episode.agents.items()):
                for row in trajectory.rows:
                    self._clips.carry_over(episode.env_index, agent, row)
        running = () if last else tuple(episode.id for episode in going_on if episode.id)
        return Cut(blocks, tuple(segments), running)

    def positions(self) -> dict[int, Position]:
        found = {}
        for index, episode in self._current.items():
            if not episode.env.ending:
                clocks = {} if episode.env_t else {None: episode.env, **episode.agents}
                start = {agent: own.rows[0] for agent, own in clocks.items() if own.rows}
                found[index] = Position(episode.env_t, start)
        return found

    def _goes_on(self, episode: _Episode) -> bool:
        return self._current.get(episode.env_index) is episode and not episode.env.ending

    def _told(self, info: Any, row: Row, *below: str) -> Row:
        return self._copier.copy(info, (*INFO, *below), row) if info else row

    def _arrive(self, trajectory: _Trajectory, shared: Row, row: Row, obs: Any) -> None:
        """Add an agent's row, with what it is shown and with what holds for the whole env."""
        row.update(shared)
        if obs is not None:
            self._copier.copy(obs, OBS, row, trajectory.keep)
        trajectory.rows.append(row)


@functools.lru_cache
def output_path(key: str) -> Path:
    """One tuple for all rows, which then compare by identity and give the collector nothing to do."""
    return MODEL_ACTION if key == "actions" else (*MODEL, key)


def with_ending(answer: tuple[Any, ...]) -> tuple[Any, ...]:
    """The last answer of a PettingZoo env. The agents that stayed longest say how it ended."""
    shown, rewards, terminated, truncated, infos = answer
    cut_off = any(flag and not terminated.get(agent) for agent, flag in truncated.items())
    return shown, rewards, {**terminated, ALL: not cut_off}, {**truncated, ALL: cut_off}, infos


def as_reward(reward: Any) -> float:
    """Some envs pay an array with one number in it."""
    return float(reward if type(reward) in SCALARS else to_numpy(reward).item())


def _pieces(trajectory: _Trajectory, closing: bool) -> list[tuple[list[Row], int, float, int]]:
    """Take a trajectory's segments out of it, as rows, first step, reward and ending."""
    pieces = []
    if len(trajectory.rows) > 1:
        pieces.append(
            (
                trajectory.rows,
                trajectory.t,
                sum(row[REWARD] for row in trajectory.rows[1:]),
                trajectory.ending,
            )
        )
        trajectory.t += len(trajectory.rows) - 1
        trajectory.rows = [dict(trajectory.rows[-1])]
    if trajectory.open is not None:
        pieces.append(
            (
                [trajectory.rows[-1], trajectory.open],
                trajectory.t,
                trajectory.open[REWARD],
                PROVISIONAL,
            )
        )
    elif closing and trajectory.owed:
        pieces.append(([{}], trajectory.t, trajectory.owed, 0))
    return pieces


def shapes(row: Row, root: Path) -> Hashable:
    return tuple((p, getattr(leaf, "shape", ())) for p, leaf in row.items() if under(p, root))


def block_of(columns: Columns, rows: int) -> Block:
    return Block.of(without_repeat(without_repeat(columns, MODEL_OBS), MODEL_ACTION), rows)
