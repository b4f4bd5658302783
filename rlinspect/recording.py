"""`record`."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import gymnasium as gym

from .capture.env_group import EnvGroup
from .capture.wrappers import Recorded, RecordedEnv, RecordedVectorEnv
from .disk.folder import claimed
from .errors import ArgumentError
from .inspector import Inspector
from .interrupts import uninterrupted
from .options import UNSET, checked_options, of_capture, with_defaults
from .store.store import Store


def record(
    env: Any,
    *,
    into: Inspector | None = None,
    memory: int | str = UNSET["memory"],
    state: Callable[[Any], Any] | None = UNSET["state"],
    render: bool | int = UNSET["render"],
    sample_rate: float = UNSET["sample_rate"],
    path: str | os.PathLike[str] | None = UNSET["path"],
    disk: int | str = UNSET["disk"],
    **unknown: Any,
) -> Any:
    """Wrap an env, so that all of its episodes from the next reset on are recorded.

    Use the result in the env's place, with any library or in a loop of your own. Neither Ray nor
    torch is imported. Recording the result again changes only the options that are given.

    Args:
        env: A Gymnasium `Env` or `VectorEnv`, or a PettingZoo `ParallelEnv`.
        into: The inspector of another recorded env, to share it. Options that are left out are
            then those that it began with.
        memory: The most that the recording may take: bytes, or a size such as "200MB".
        state: Gets the unwrapped env after each reset and step; a copy of its result is kept.
        render: Which episodes get frames: False, True, or N for every Nth.
        sample_rate: The share of episodes to record.
        path: A folder, or a URI that pyarrow.fs takes, to write the recording to as it grows.
        disk: The most that the folder may take. Past it, old episodes are thinned.

    Returns:
        A wrapper of the same kind as `env`. Its `inspector` has the episodes.

    Raises:
        ArgumentError: `env` is none of those kinds, or an option is not understood.
        UnsupportedError: The env cannot give the state or the frames that were asked for.

    Examples:
        >>> import gymnasium as gym
        >>> from stable_baselines3 import PPO
        >>> env = rlinspect.record(gym.make("CartPole-v1"))
        >>> PPO("MlpPolicy", env).learn(2048)
        >>> env.inspector.episodes.worst(5).to_dataframe()
    """
    given = checked_options(
        "record",
        memory=memory,
        state=state,
        render=render,
        sample_rate=sample_rate,
        path=path,
        disk=disk,
        **unknown,
    )
    if given.get("render") == "eval":
        raise ArgumentError(
            "render='eval' is for an algorithm's evaluation, which an env knows nothing of. Give "
            "render=True for the env that you evaluate on, or a number N for every Nth episode."
        )
    if (
        isinstance(env, Recorded)
        and not env._recorder.group.closed
        and into in (None, env.inspector)
    ):
        folder = claimed(given.get("path"))
        _resize(env.inspector, given)
        env._recorder.set_options(replace(env._recorder.options, **of_capture(given)))
    else:
        wrapper, folder = _wrapper_for(env), claimed(given.get("path"))
        env = _wrapped(wrapper, env, into, given)
    env.inspector._workspace.set_writing(given, folder)
    return env


def _wrapped(
    wrapper: type[Recorded], env: Any, into: Inspector | None, given: dict[str, Any]
) -> Any:
    with uninterrupted():
        if into is None:
            options = with_defaults(given)
            store = Store(options.memory)
            inspector = Inspector(store, title=_title(env))
            group = inspector._workspace.envs = EnvGroup(store, options, store.lock, store.changed)
            return wrapper(env, inspector, group, options)
        group = _group_of(into)
        _resize(into, given)
        return wrapper(env, into, group, replace(group.options, **of_capture(given)))


def _resize(inspector: Inspector, given: dict[str, Any]) -> None:
    if "memory" in given:
        inspector._store.resize(given["memory"])


def _group_of(inspector: Any) -> EnvGroup:
    given = f"a {type(inspector).__name__}"
    if isinstance(inspector, Inspector):
        if (group := inspector._workspace.envs) is not None and not group.closed:
            return group
        given = "one that is detached, or another process's, or is an algorithm's or a file's"
    raise ArgumentError(
        f"into= takes the inspector of an env that is being recorded, and was given {given}. "
        "For example: rlinspect.record(second_env, into=first_env.inspector)."
    )


def _wrapper_for(env: Any) -> type[Recorded]:
    # Whoever has one of PettingZoo's envs has imported it.
    pettingzoo = sys.modules.get("pettingzoo")
    if isinstance(env, gym.vector.VectorEnv):
        return RecordedVectorEnv
    if pettingzoo and isinstance(env, pettingzoo.ParallelEnv):
        from .capture.parallel_env import RecordedParallelEnv

        return RecordedParallelEnv
    # RLlib's MultiAgentEnv is a gym.Env in name only.
    if isinstance(env, gym.Env) and not hasattr(env.unwrapped, "get_observation_space"):
        return RecordedEnv
    if pettingzoo and isinstance(env, pettingzoo.AECEnv):
        cure = "Make it with parallel_env(), or convert it with pettingzoo.utils.aec_to_parallel."
    elif isinstance(env, str):
        cure = f"Make it first: rlinspect.record(gymnasium.make({env!r}))."
    elif hasattr(env, "env_is_wrapped"):
        cure = (
            "Record each env before it is vectorized. They can share one inspector with into=, or "
            "in subprocesses one folder with path=."
        )
    else:
        cure = "Pass what gymnasium.make() returns, or for RLlib use rlinspect.attach(algo)."
    given = f"the class {env.__name__}" if isinstance(env, type) else f"a {type(env).__name__}"
    raise ArgumentError(
        "record() takes a Gymnasium Env or VectorEnv, or a PettingZoo ParallelEnv, and was given "
        f"{given}. {cure}"
    )


def _title(env: Any) -> str:
    bare = env.unwrapped
    named = getattr(getattr(bare, "spec", None), "id", None)
    return named or getattr(bare, "metadata", {}).get("name") or type(bare).__name__
