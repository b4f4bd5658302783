"""Tells RLlib's objects apart without importing Ray: whoever holds one has imported it already."""

from __future__ import annotations

import sys

from ..errors import ArgumentError


def _class(module: str, name: str) -> type | None:
    return getattr(sys.modules.get(f"ray.rllib.algorithms.{module}"), name, None)


def is_algorithm(value: object) -> bool:
    algorithm = _class("algorithm", "Algorithm")
    return algorithm is not None and isinstance(value, algorithm)


def require_algorithm(value: object) -> None:
    if is_algorithm(value):
        return
    config = _class("algorithm_config", "AlgorithmConfig")
    if config is not None and isinstance(value, config):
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
