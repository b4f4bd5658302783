"""What playing asks of a policy, whatever it came from."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping
from typing import Any, NamedTuple

from ..capture.episode_rows import ALL, Decision
from ..errors import ArgumentError
from ..model.columns import Array
from ..model.trajectory import EpisodeData
from .envs import MakeEnv, given_env

# By agent. A single-agent env's agent is None.
Decisions = dict[Hashable, Decision]


class Answer(NamedTuple):
    """What an env's reset or step gave, with each part by agent."""

    shown: Mapping[Hashable, Any]
    rewards: Mapping[Hashable, Any]
    terminated: Mapping[Hashable, Any]
    truncated: Mapping[Hashable, Any]
    infos: Mapping[Hashable, Any]

    def is_done(self, agent: Hashable = ALL) -> bool:
        return bool(self.terminated.get(agent) or self.truncated.get(agent))


class Player(ABC):
    """A policy in the middle of an episode. `decide` follows each `begin` and `observe` once."""

    @abstractmethod
    def begin(self, answer: Answer, number: int, modules: Mapping[Hashable, Hashable]) -> None:
        """A mapping function gets an episode id made of `number`, for the agents not in `modules`."""

    @abstractmethod
    def decide(self, given: Decisions, *, explore: bool) -> Decisions:
        """For each agent whose turn it is. Those in `given` take that action."""

    @abstractmethod
    def observe(self, answer: Answer) -> None: ...

    def predict(self, episode: EpisodeData) -> list[dict[str, Array]]:
        """Each agent's outputs, for an episode in the modules' units, if it `has_network`."""
        raise NotImplementedError

    def explain(self, agent: Hashable, decision: Decision, target: str) -> Any:
        """The shares of the inputs of the agent's latest decision, if it `has_network`."""
        raise NotImplementedError


class Policy(ABC):
    """Weights as they were at one moment. It can be pickled, and makes a player for any env."""

    iteration, gamma = 0, 1.0
    has_network = True

    @abstractmethod
    def player(self, env: Any) -> Player: ...

    def env_maker(self, given: Any) -> MakeEnv | None:
        """From the user's `env=`, or without one from the policy's config, if it has one."""
        return None if given is None else given_env(given)


class FunctionPolicy(Policy):
    has_network = False

    def __init__(self, function: Callable[[Any], Any] | None) -> None:
        """Without a function, every action has to be given."""
        self._function = function

    def player(self, env: Any) -> Player:  # noqa: ARG002
        return _FunctionPlayer(self._function)


class _FunctionPlayer(Player):
    def __init__(self, function: Callable[[Any], Any] | None) -> None:
        self._function = function

    def begin(self, answer: Answer, *_: Any) -> None:
        self._answer = answer

    def decide(self, given: Decisions, *, explore: bool) -> Decisions:  # noqa: ARG002
        answer, decisions = self._answer, {}
        for agent in deciding(answer):
            if agent not in given and self._function is None:
                raise ArgumentError(
                    "The episode goes on after the actions that were given, and there is no "
                    "algorithm to take over. Give policy=, or end the branch with max_steps=."
                )
            own = given.get(agent) or Decision(self._function(answer.shown[agent]))  # type: ignore[misc]
            decisions[agent] = Decision(own.action, own.module)
        return decisions

    def observe(self, answer: Answer) -> None:
        self._answer = answer


def deciding(answer: Answer) -> list[Hashable]:
    return [agent for agent in answer.shown if not answer.is_done(agent)]
