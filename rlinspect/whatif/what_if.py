"""An inspector's what-ifs. Each plays on an env and a copy of the weights of its own."""

from __future__ import annotations

import numbers
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any
from weakref import WeakSet

import gymnasium as gym
import pandas as pd

from ..capture.drawing import draw, why_not_drawable
from ..capture.env_group import EnvGroup
from ..capture.options import Options
from ..capture.recorder import Settings
from ..episodes import AgentEpisode, Episode
from ..episodes.scripts import reset_of
from ..errors import ArgumentError, DetachedError, NotFoundError, UnsupportedError
from ..model.columns import blobs, encode
from ..model.packet import FRAME
from ..model.sequences import Lazy
from ..play.envs import MakeEnv, Origin, closed_after, given_env
from ..play.play import ENV_PHASE
from ..play.policy import FunctionPolicy, Policy
from ..progress import progress_bar
from ..randomness import kept_random_state
from ..rllib.gap import every_gap
from ..store.store import Store
from . import asking
from .branches import Branches
from .branching import Branching, new_luck, warn_of_crashes
from .replaying import Replay, Restore
from .setups import Setup, policy_of, setups

if TYPE_CHECKING:
    from ..rllib.connection import Connection

_in_use: WeakSet[WhatIf] = WeakSet()


class WhatIf:
    def __init__(self, store: Store, source: Callable[[], Connection | EnvGroup | None]) -> None:
        self._store, self._source = store, source
        # That of the algorithm that is attached, or last was.
        self.config: Any = None
        _in_use.add(self)

    @staticmethod
    def of_episode(episode: Episode) -> WhatIf:
        """That of an inspector or a rollout that holds the episode, and knows its env if any does."""
        known = [*_in_use, *(WhatIf(store, lambda: None) for store in list(setups))]
        for each in known:
            with each._store.lock:
                if each.has_env and len(each._store.with_ids([episode.id])):
                    return each
        return WhatIf(Store(), lambda: None)

    @property
    def has_policy(self) -> bool:
        return self._connection is not None or self._store in setups

    @property
    def has_network(self) -> bool:
        known = setups.get(self._store, {}).values()
        return self._connection is not None or any(each.policy.has_network for each in known)

    @property
    def has_env(self) -> bool:
        """Whether one is known without `env=`. Making it may still fail."""
        known = getattr(self.config, "env", None) or self._store in setups or self._env_id
        return bool(known) or isinstance(self._source(), EnvGroup)

    @contextmanager
    def aside(self) -> Iterator[None]:
        """Between two train steps, and with no mark on the global random generators."""
        connection = self._connection
        with every_gap() if connection is None else connection.gap, kept_random_state():
            yield

    def policy(self, given: Any = None, episode: Episode | None = None) -> Policy:
        """`given`, or the algorithm's current weights, or what the episode was rolled out with."""
        if given is not None:
            return policy_of(given)
        if (connection := self._connection) is not None:
            with self.aside():
                return policy_of(connection.algo)
        if (setup := self._setup(episode)) is not None:
            return setup.policy
        raise DetachedError(
            "This needs a policy, and the inspector has no live algorithm. Give policy=, such as a "
            "checkpoint's path, or call rlinspect.attach(algo)."
        )

    def branch(
        self,
        episode: Any,
        t: Any,
        actions: Any,
        *,
        n: Any,
        explore: bool,
        max_steps: Any,
        **sources: Any,
    ) -> Branches:
        require_count(n, "n")
        require_count(1 if max_steps is None else max_steps, "max_steps")
        several = isinstance(actions, Iterable) and not isinstance(actions, (Mapping, str))
        listed = list(actions) if several else [actions]
        with self.aside(), progress_bar("Branching", "branches") as advance:
            branching = self.branching(episode, t, **sources)
            with closed_after(branching.play.env):
                for number in range(n):
                    branching.start(own_luck=number > 0, max_steps=max_steps)
                    if explore:
                        new_luck()
                    for action in listed:
                        if not branching.play.ended:
                            branching.take(action, explore=explore)
                    branching.finish(explore=explore)
                    advance(1, n - number - 1)
        warn_of_crashes(branches := branching.branches())
        branching.store.fit_budget()
        return branches

    def branching(
        self,
        episode: Any,
        t: Any,
        *,
        policy: Any = None,
        env: Any = None,
        restore: Restore | None = None,
    ) -> Branching:
        """Call it and its result inside `aside`, and close its env afterwards."""
        episode, t = _place(episode, t, "branch")
        replay = Replay(episode, restore)
        wanted = policy is not None or self.has_policy
        own = self.policy(policy, episode) if wanted else FunctionPolicy(None)
        make_env, origin = self._env_maker(episode, env, own), _origin(episode)
        setup = Setup(own, make_env, self._state_function(episode))
        settings = Settings("branch", Options(2**62, setup.state), "branch", episode.iteration)
        branching = Branching(replay, t, make_env(origin), own, settings, origin)
        setups[branching.store] = {"": setup}
        return branching

    def render(self, episode: Any, *, env: Any = None, restore: Restore | None = None) -> Lazy:
        episode = _whole(episode, "render")
        if isinstance(episode.frames, Lazy) and all(c.mask().all() for c in _frames(episode)):
            return episode.frames
        replay, drawn = Replay(episode, restore), []
        with (
            self.aside(),
            closed_after(self._env_maker(episode, env)(_origin(episode))) as own,
            progress_bar("Rendering", "frames") as advance,
        ):
            if reason := why_not_drawable(own.unwrapped):
                raise UnsupportedError(
                    f"The episode cannot be drawn, because {reason}. Give the env a render() that "
                    "returns an RGB array."
                )
            for _ in replay.visits(own, self._state_function(episode)):
                drawn.append(encode("image", draw(own.unwrapped)))
                advance(1, len(episode) + 1 - len(drawn))
        return Lazy({FRAME: blobs("image", drawn)}, FRAME, len(drawn))

    def predict(self, data: Any, policy: Any, env: Any) -> pd.DataFrame:
        if policy is None and (connection := self._connection) is not None:
            with self.aside():
                return asking.predict(data, asking.LiveAlgorithm(connection))
        first = asking.first_episode(data)
        with self.aside(), self._player(first, policy, env) as player:
            return asking.predict(data, player)

    def explain(self, episode: Any, t: Any, target: Any, policy: Any, env: Any) -> Any:
        if target not in ("action", "value"):
            raise ArgumentError(f"target={target!r} is not understood. Give 'action' or 'value'.")
        whole, env_t = _place(episode, t, "explain")
        with self.aside(), self._player(whole, policy, env) as player:
            shares = player.explain(whole, env_t, target)
        return shares[getattr(episode, "agent_id", None)] if _is_one_agent(episode) else shares

    @contextmanager
    def _player(self, episode: Episode | None, policy: Any, env: Any) -> Iterator[asking.OwnPlayer]:
        own = self.policy(policy, episode)
        origin = Origin() if episode is None else _origin(episode)
        with closed_after(self._env_maker(episode, env, own)(origin)) as made:
            yield asking.OwnPlayer(own, made)

    @property
    def _connection(self) -> Connection | None:
        source = self._source()
        return None if isinstance(source, EnvGroup) else source

    @property
    def _env_id(self) -> str | None:
        """Only an id that is registered here, since any other could name a module to import."""
        env_id = self._store.facts.get("env_id")
        return env_id if isinstance(env_id, str) and env_id in gym.registry else None

    def _setup(self, episode: Episode | None) -> Setup | None:
        known = setups.get(self._store, {})
        trial = "" if episode is None else episode._field("trial").decode()
        return known.get(trial) or next(iter(known.values()), None)

    def _state_function(self, episode: Episode) -> Callable[[Any], Any] | None:
        source, setup = self._source(), self._setup(episode)
        return setup and setup.state if source is None else source.options.state

    def _env_maker(
        self, episode: Episode | None, env: Any, policy: Policy | None = None
    ) -> MakeEnv:
        """The one given, or else the recording's own, or else the policy's."""
        if self.config is not None:
            from ..rllib.policies.configured import env_maker
            from ..rllib.policies.live import envs_in_use

            in_use = envs_in_use(self._connection.algo) if self._connection else ()
            if maker := env_maker(self.config, env, in_use):
                return maker
        if env is not None:
            return (policy and policy.env_maker(env)) or given_env(env)
        if (setup := self._setup(episode)) is not None:
            return setup.make_env
        named = self._env_id and given_env(self._env_id)
        otherwise = (policy and policy.env_maker(None)) or named or _no_env
        if isinstance(group := self._source(), EnvGroup):
            return lambda origin: group.twin(origin.env_index) or otherwise(origin)
        return otherwise


def require_count(count: Any, name: str) -> None:
    if isinstance(count, bool) or not isinstance(count, numbers.Integral) or count < 1:
        raise ArgumentError(f"{name}={count!r} is not a count. Give a whole number of 1 or more.")


def _no_env(_: Origin) -> Any:
    raise ArgumentError(
        "This needs an env like the recorded one, and the inspector has no way to make it. Give env=, "
        "a Gymnasium id or a function that makes one."
    )


def _origin(episode: Episode) -> Origin:
    phase = reset_of(episode).get(ENV_PHASE, episode.phase)
    return Origin(phase, episode._field("runner"), episode._field("env_index"))


def _frames(episode: Episode) -> Iterable[Any]:
    return episode._frame_columns().values()


def _is_one_agent(record: Episode | AgentEpisode) -> bool:
    return isinstance(record, AgentEpisode) or not record.agents


def _whole(record: Any, call: str) -> Episode:
    if isinstance(record, AgentEpisode):
        return Episode(record._snapshot)
    if not isinstance(record, Episode):
        raise ArgumentError(
            f"{call} takes one Episode, such as ins.episodes[0], not a {type(record).__name__}."
        )
    return record


def _place(record: Any, t: Any, call: str) -> tuple[Episode, int]:
    """The episode and the env's step, for a step as its table numbers it, or one from the end."""
    episode = _whole(record, call)
    if isinstance(t, bool) or not hasattr(t, "__index__"):
        raise ArgumentError(f"t={t!r} is not the number of a step.")
    first = int(record._steps.segments["t"][0]) if len(record) else 0
    place = operator.index(t) + len(record) if t < 0 else operator.index(t) - first
    if not 0 <= place < len(record):
        steps = f"the steps {first} to {first + len(record) - 1}" if len(record) else "no step"
        raise NotFoundError(f"There is no step {t}: episode {episode.id} has {steps}.")
    return episode, int(record._times[place]) if record is not episode else first + place
