"""Where a what-if gets its policy and its env."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from ..errors import ArgumentError
from ..play.envs import MakeEnv
from ..play.policy import FunctionPolicy, Policy
from ..rllib.recognise import is_algorithm, is_module
from ..store.store import Store


class Setup(NamedTuple):
    """What some episodes were played with."""

    policy: Policy
    make_env: MakeEnv
    state: Callable[[Any], Any] | None


# By trial. They are never saved, since a file must hold no code.
setups: WeakKeyDictionary[Store, dict[str, Setup]] = WeakKeyDictionary()


def policy_of(given: Any) -> Policy:
    """Of anything that `policy=` takes. Only what needs Ray imports it."""
    if hasattr(given, "_workspace"):
        return given._workspace.what_if.policy()
    if is_algorithm(given) or is_module(given):
        from ..rllib.policies.live import policy_of_algorithm, policy_of_module

        return policy_of_algorithm(given) if is_algorithm(given) else policy_of_module(given)
    # That is what `algo.save` returns, and a result of Tune's.
    checkpoint = getattr(given, "checkpoint", given)
    if isinstance(checkpoint, (str, os.PathLike)) or hasattr(checkpoint, "as_directory"):
        from ..rllib.policies.checkpoints import policy_in

        return policy_in(checkpoint)
    if callable(given) and not isinstance(given, type):
        return FunctionPolicy(given)
    cure = " For a model of Stable-Baselines3, give lambda obs: model.predict(obs)[0]."
    raise ArgumentError(
        "A policy is a checkpoint's path, an Algorithm, an Inspector, an RLModule or a function from "
        f"an observation to an action, not a {type(given).__name__}."
        + (cure if hasattr(given, "predict") else "")
    )
