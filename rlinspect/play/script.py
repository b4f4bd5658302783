"""A recorded episode by env step: what each agent did, and what the env answered."""

from __future__ import annotations

import copy
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..capture.episode_rows import ALL, Decision
from ..model.columns import Array
from ..model.trajectory import EpisodeData, Trajectory, arrival_times, batched, take, unbatched
from .policy import Answer, Decisions, Player


class Script:
    """Its trajectories hold a sequence of observations and one of actions, in place of batches."""

    def __init__(
        self,
        trajectories: Sequence[Trajectory],
        times: Sequence[Array],
        reset: Mapping[str, Any] | None = None,
        states: Sequence[Any] | None = None,
    ) -> None:
        """`times` has the env step of each observation, or -1 for one that has not come yet."""
        self.trajectories, self.reset, self._states = trajectories, reset or {}, states
        self.modules = {each.agent: each.module for each in trajectories}
        self.agent_ts = {each.agent: each.t for each in trajectories if each.agent is not None}
        self._arrivals: dict[int, list[tuple[Trajectory, int]]] = defaultdict(list)
        for trajectory, own in zip(trajectories, times):
            for place, t in enumerate(own.tolist()):
                if t >= 0:
                    self._arrivals[t].append((trajectory, place))
        self.first = min(self._arrivals, default=0)

    @staticmethod
    def of(episode: EpisodeData) -> Script:
        listed = [
            replace(t, observations=unbatched(t.observations), actions=unbatched(t.actions))
            for t in episode.trajectories
        ]
        return Script(listed, arrival_times(listed))

    def decisions(self, t: int) -> Decisions:
        found = {}
        for trajectory, place in self._arrivals.get(t, ()):
            if place < len(trajectory):
                outputs = {
                    "actions" if name == "action" else name: take(values, place)
                    for name, values in trajectory.model_outputs.items()
                }
                # The env may write into an action.
                action = copy.deepcopy(trajectory.actions[place])
                found[trajectory.agent] = Decision(action, trajectory.module, None, outputs)
        return found

    def answer(self, t: int) -> Answer:
        """What led to step `t`. An agent gets all that it was paid with its next observation."""
        answer: Any = Answer({}, {}, {ALL: False}, {ALL: False}, {})
        for trajectory, place in self._arrivals.get(t, ()):
            agent, shown = trajectory.agent, trajectory.observations[place]
            if shown is not None and not np.ma.is_masked(shown):
                answer.shown[agent] = shown.data if np.ma.isMaskedArray(shown) else shown
                answer.infos[agent] = trajectory.infos[place]
            if place:
                answer.rewards[agent] = trajectory.rewards[place - 1]
            if place == len(trajectory):
                answer.terminated[agent] = trajectory.terminated
                answer.truncated[agent] = trajectory.truncated
        return answer

    def state(self, t: int) -> Any:
        state = None if self._states is None else self._states[t - self.first]
        return None if np.ma.is_masked(state) else copy.deepcopy(state)

    def told_to(self, player: Player, last: int | None = None) -> list[Decisions]:
        """Lead a player through the decisions up to step `last`, and give what it made of each."""
        deciding = [t for t in sorted(self._arrivals) if self.decisions(t)]
        player.begin(self.answer(self.first), 0, self.modules)
        told: list[Decisions] = []
        for t in range(self.first, (deciding[-1] if last is None else last) + 1):
            if told:
                player.observe(self._of_deciding(t))
            told.append(player.decide(self.decisions(t), explore=False))
        return told

    def as_seen_by(self, player: Player, episode_id: str) -> EpisodeData:
        """The episode in the units of the player's modules."""
        told, converted = self.told_to(player), []
        for trajectory in self.trajectories:
            own = [each[trajectory.agent] for each in told if trajectory.agent in each]
            converted.append(
                replace(
                    trajectory,
                    # No module sees the last observation, so the one before stands in for it.
                    observations=batched([decision.seen for decision in (*own, own[-1])]),
                    actions=batched([decision.outputs["actions"] for decision in own]),
                    module=own[0].module,
                    model_outputs={},
                )
            )
        return EpisodeData(episode_id, converted, processed=True)

    def _of_deciding(self, t: int) -> Answer:
        """An agent whose steps stop without an end would otherwise be asked for another action."""
        answer, deciding = self.answer(t), self.decisions(t)
        shown = {agent: obs for agent, obs in answer.shown.items() if agent in deciding}
        return Answer(shown, answer.rewards, {ALL: False}, {ALL: False}, answer.infos)
