"""What the checks need to know of an algorithm, as plain JSON values."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from .remote.spaces import env_spaces
from .runners import Runners

_SETTINGS = ("gamma", "lambda_", "vf_clip_param", "use_critic")


def facts_of(algo: Any, groups: Iterable[Runners]) -> dict[str, Any]:
    config = algo.config
    spaces: dict[str, Any] = {}
    for runners in groups:
        # Training runners come first, and theirs are the spaces that count.
        spaces = spaces or next(
            (s for s in runners.call(env_spaces) if s and isinstance(s, dict)), {}
        )
    overridden = {
        str(m): _settings(config.get_config_for_module(m))
        for m in config.algorithm_config_overrides_per_module
    }
    # The old API stack rewrites rewards in its batches when its config says so.
    rewrites = not config.enable_env_runner_and_connector_v2 and (
        config.clip_rewards or getattr(config, "n_step", 1) != 1
    )
    return {
        **({"rewards_rewritten_from": 0} if rewrites else {}),
        **_settings(config),
        "by_module": overridden,
        "spaces": spaces,
        "multi_agent": config.is_multi_agent,
        "own_connectors": config._learner_connector is not None,
    }


def _settings(config: Any) -> dict[str, float]:
    found = {name: getattr(config, name, None) for name in _SETTINGS}
    return {
        name: min(float(value), 1e308)
        for name, value in found.items()
        if isinstance(value, (int, float))
    }
