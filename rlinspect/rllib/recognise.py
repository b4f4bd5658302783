"""Tells RLlib's objects apart without importing Ray: whoever holds one has imported it already."""

from __future__ import annotations

import sys

from ..errors import ArgumentError


def is_algorithm(value: object) -> bool:
    return _is(value, "algorithms.algorithm", "Algorithm")


def is_module(value: object) -> bool:
    return _is(value, "core.rl_module.rl_module", "RLModule")


def is_ray_up() -> bool:
    return "ray" in sys.modules and sys.modules["ray"].is_initialized()


def is_rllib_episode(value: object) -> bool:
    single = _is(value, "env.single_agent_episode", "SingleAgentEpisode")
    return single or _is(value, "env.multi_agent_episode", "MultiAgentEpisode")


def require_algorithm(value: object) -> None:
    if is_algorithm(value):
        return
    if _is(value, "algorithms.algorithm_config", "AlgorithmConfig"):
        raise ArgumentError(
            f"attach() needs a built Algorithm, and was given a {type(value).__name__}. "
            "Build it first: algo = config.build_algo(), then rlinspect.attach(algo)."
        )
    given = (
        f"the class {value.__name__}" if isinstance(value, type) else f"a {type(value).__name__}"
    )
    raise ArgumentError(
        f"attach() needs a built RLlib Algorithm, and was given {given}. "
        "Pass what config.build_algo() returns."
    )


def _is(value: object, module: str, name: str) -> bool:
    return isinstance(value, getattr(sys.modules.get(f"ray.rllib.{module}"), name, ()))
