"""Logs multi-agent envs on two kinds of clock: the env's steps, and each agent's decisions."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ...store.columns import Path
from ...store.packet import (
    ACTION,
    ENV_T,
    FRAME,
    INFO,
    MODEL,
    MODEL_ACTION,
    MODEL_OBS,
    OBS,
    PROVISIONAL,
    REWARD,
    WEIGHTS_SEQ_NO,
    Block,
    Packet,
    Segment,
    ending,
    under,
)
from ...store.values import Copier, Row, to_columns
from .log import Log, Look

_COMMON = "__common__"
_ALL = "__all__"


@dataclass
class _Track:
    """One clock's rows since the last cut. `rows[0]` is what the first of its steps began with."""

    t: int
    rows: list[Row] = field(default_factory=list)
    ending: int = 0
    module: Hashable = None
    # The row that the agent's latest decision leads to, until the agent observes again.
    open: Row | None = None
    # Paid while no decision was open. It goes to the next one.
    owed: float = 0.0


@dataclass
class _Episode:
    env_index: int
    env: _Track
    id: str | None = None
    agents: dict[Hashable, _Track] = field(default_factory=lambda: defaultdict(lambda: _Track(0)))

    @property
    def env_t(self) -> int:
        return self.env.t + len(self.env.rows) - 1


class MultiAgentLog(Log):
    def __init__(self, runner: Any, copier: Copier, look: Look) -> None:
        super().__init__(runner, copier, look)
        self._current: dict[int, _Episode] = {}
        # In the order they began.
        self._episodes: list[_Episode] = []

    def begin(self, observations: Any, infos: Sequence[Any]) -> None:
        self._current, self._episodes, self.started = {}, [], True
        for index, extras in enumerate(self._probed([True] * len(infos))):
            self._start(index, 0, observations[index], infos[index], extras)

    def join(self) -> None:
        vector, theirs = self._runner.env.unwrapped, self._runner._ongoing_episodes
        self.started = True
        for index, extras in enumerate(self._probed([True] * len(theirs))):
            episode = theirs[index]
            if not episode.is_reset:
                continue
            shown = {
                a: o for a, o in vector._observations[index].items() if not _is_done(episode, a)
            }
            ours = self._start(index, episode.env_t, shown, vector._infos[index], extras)
            for agent, own in episode.agent_episodes.items():
                ours.agents[agent].t = own.t + (agent in episode._hanging_actions_end)

    def _probed(self, starting: Sequence[bool]) -> list[Row]:
        rows: list[Row | None] = [None] * len(starting)
        self._look(starting, rows)
        return [row or {} for row in rows]

    def _start(self, index: int, env_t: int, shown: Any, infos: Any, extras: Row) -> _Episode:
        infos = infos or {}
        episode = _Episode(index, _Track(env_t, [self._with_common(infos, extras)]))
        self._current[index] = episode
        self._episodes.append(episode)
        for agent, obs in shown.items():
            episode.agents[agent].rows.append(
                self._arrive(episode, self._told(infos, agent, {}), obs)
            )
        return episode

    def _with_common(self, infos: Mapping[Any, Any], row: Row) -> Row:
        return (
            self._copier.copy(infos[_COMMON], (*INFO, _COMMON), row) if infos.get(_COMMON) else row
        )

    def _told(self, infos: Mapping[Any, Any], agent: Hashable, row: Row) -> Row:
        return self._copier.copy(infos[agent], INFO, row) if infos.get(agent) else row

    def _arrive(self, episode: _Episode, row: Row, obs: Any) -> Row:
        """Complete an agent's row with what it is shown and with what holds for the whole env."""
        row.update(item for item in episode.env.rows[-1].items() if item[0] not in (FRAME, REWARD))
        row[ENV_T] = episode.env_t
        return row if obs is None else self._copier.copy(obs, OBS, row)

    def before_step(self, actions: Any, model_outputs: dict[str, Any] | None) -> None:
        self._decided: list[tuple[_Track, Row]] = []
        for index, theirs in enumerate(self._runner._ongoing_episodes):
            if not theirs.is_reset:
                self._current.pop(index, None)
                continue
            episode = self._current[index]
            episode.id = theirs.id_
            for agent, action in actions[index].items():
                track = episode.agents[agent]
                track.module = theirs._agent_to_module_mapping.get(agent)
                if not track.rows:
                    track.rows.append({ENV_T: episode.env_t})
                seen = theirs.agent_episodes[agent].get_observations(-1)
                self._copier.copy(seen, MODEL_OBS, track.rows[-1])
                # It becomes the track's open row only if the env's step succeeds.
                row = self._copier.copy(action, ACTION, {})
                row[WEIGHTS_SEQ_NO] = self._runner._weights_seq_no
                for key, by_env in (model_outputs or {}).items():
                    if key != "actions_for_env" and agent in by_env[index]:
                        path = MODEL_ACTION if key == "actions" else (*MODEL, key)
                        self._copier.copy(by_env[index][agent], path, row)
                self._decided.append((track, row))

    def after_step(self, result: Sequence[Any], infos: Sequence[Any]) -> int:
        for track, row in self._decided:
            row[REWARD], track.owed, track.open = track.owed, 0.0, row
        starting = [index not in self._current for index in range(len(infos))]
        for index, extras in enumerate(self._probed(starting)):
            answer = [part[index] for part in result]
            if starting[index]:
                self._start(index, 0, answer[0], answer[4], extras)
            else:
                self._step(self._current[index], extras, *answer)
        return starting.count(False)

    def _step(self, episode: _Episode, extras: Row, *answer: Any) -> None:
        shown, rewards, terminated, truncated, infos = answer
        infos = infos or {}
        extras[REWARD] = float(sum(rewards.values()))
        episode.env.rows.append(self._with_common(infos, extras))
        over = episode.env.ending = ending(terminated.get(_ALL), truncated.get(_ALL))
        for agent in dict.fromkeys((*episode.agents, *shown, *rewards)):
            track = episode.agents[agent]
            paid = float(rewards.get(agent, 0.0))
            done = ending(terminated.get(agent), truncated.get(agent)) or over
            if track.open is not None:
                track.open[REWARD] += paid
                self._told(infos, agent, track.open)
                if done or agent in shown:
                    track.rows.append(self._arrive(episode, track.open, shown.get(agent)))
                    track.open = None
            else:
                # After a late attach, pay for a decision that was not recorded is left out.
                track.owed += paid if track.rows or not track.t else 0.0
                if agent in shown and not track.rows:
                    track.rows.append(
                        self._arrive(episode, self._told(infos, agent, {}), shown[agent])
                    )
            track.ending = track.ending or done
        endings = [track.ending for track in episode.agents.values() if track.rows]
        if not over and endings and all(endings):
            # RLlib ends an episode whose agents are all done, whatever "__all__" says.
            episode.env.ending = min(endings)

    def cut(self, packet: Packet, *, last: bool) -> None:
        groups: dict[Hashable, tuple[int, list[Row]]] = {}

        def add(
            episode: _Episode,
            agent: Hashable,
            track: _Track,
            rows: list[Row],
            t: int,
            end: int,
            reward: float,
        ) -> None:
            # Agents with other spaces get other blocks, so that each column keeps one shape.
            key = (agent is None, track.module, _shapes(rows[0], OBS), _shapes(rows[-1], ACTION))
            number, held = groups.setdefault(key, (len(groups), []))
            assert episode.id is not None
            packet.segments.append(
                Segment(
                    episode.id,
                    episode.env_index,
                    number,
                    len(held),
                    len(rows) - 1,
                    t,
                    reward,
                    end,
                    agent,
                    track.module,
                )
            )
            held.extend(rows)

        for episode in self._episodes:
            if len(episode.env.rows) == 1:
                continue
            closing = last or bool(episode.env.ending)
            for agent, track in ((None, episode.env), *episode.agents.items()):
                if len(track.rows) > 1:
                    paid = sum(row[REWARD] for row in track.rows[1:])
                    add(episode, agent, track, track.rows, track.t, track.ending, paid)
                    track.t += len(track.rows) - 1
                    track.rows = [dict(track.rows[-1])]
                if track.open is not None:
                    rows = [track.rows[-1], track.open]
                    add(episode, agent, track, rows, track.t, PROVISIONAL, track.open[REWARD])
                elif closing and track.owed:
                    add(episode, agent, track, [{}], track.t, 0, track.owed)
        packet.blocks.extend(_block(rows) for _, rows in groups.values())
        self._episodes = [e for e in self._episodes if not e.env.ending]
        packet.running = [] if last else [e.id for e in self._episodes if e.id]


def _is_done(episode: Any, agent: Hashable) -> bool:
    return agent not in episode.agent_episodes or episode.agent_episodes[agent].is_done


def _shapes(row: Row, root: Path) -> Hashable:
    return tuple(
        (path, getattr(leaf, "shape", ())) for path, leaf in row.items() if under(path, root)
    )


def _block(rows: list[Row]) -> Block:
    columns = to_columns(rows)
    for view in (MODEL_OBS, MODEL_ACTION):
        if all(_equals_env(row, view) for row in rows):
            columns = {path: column for path, column in columns.items() if not under(path, view)}
    return Block(columns, len(rows))


def _equals_env(row: Row, view: Path) -> bool:
    return all(
        path[1:] in row
        and (
            leaf == row[path[1:]]
            if isinstance(leaf, tuple)
            else np.array_equal(leaf, row[path[1:]])
        )
        for path, leaf in row.items()
        if under(path, view)
    )
