"""Takes a recorded episode to the modules or policies that acted in it."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import Any

from ray.rllib.core import DEFAULT_MODULE_ID
from ray.rllib.utils.metrics import ENV_RUNNER_RESULTS, NUM_ENV_STEPS_SAMPLED_LIFETIME

from ..episodes.plain import PlainEpisode, PlainTrack
from ..errors import UnsupportedError
from ..model.columns import Array
from ..tracebacks import Failure
from . import policy_prediction
from .plain_episodes import arrival_times, as_rllib
from .remote import prediction


def predict(
    algo: Any, on_learner: Callable[..., Any], episode: PlainEpisode, phase: str
) -> list[dict[str, Array]]:
    """Each agent's outputs. One whose module the algorithm does not hold has none."""
    new_stack = algo.config.enable_rl_module_and_learner
    held = on_learner(prediction.module_ids) if new_stack else list(algo.env_runner.policy_map)
    tracks = [track for track in episode.tracks if _module_id(track) in held]
    if not tracks:
        raise UnsupportedError(
            f"This episode's module {_module_id(episode.tracks[0])!r} is not among the "
            f"algorithm's, which are {held}. Give predict an episode recorded from this algorithm."
        )
    if new_stack:
        given = as_rllib(replace(episode, tracks=[_for_learner(track) for track in tracks]))
        env_times = [own[:-1] for own in arrival_times(tracks)]
        explore_at = _explore_at(algo, phase)
        found = on_learner(prediction.predict, given, env_times, explore_at, episode.processed)
    else:
        found = on_learner(_on_policies, tracks)
    if isinstance(found, Failure):
        raise UnsupportedError(
            "The algorithm's modules and connectors cannot run on this episode. Give predict one "
            f"that was recorded from this algorithm. {found}"
        )
    by_agent = {track.agent: outputs for track, outputs in zip(tracks, found)}
    return [by_agent.get(track.agent, {}) for track in episode.tracks]


def _module_id(track: PlainTrack) -> Hashable:
    return DEFAULT_MODULE_ID if track.module is None else track.module


def _for_learner(track: PlainTrack) -> PlainTrack:
    # The recorded states are those of earlier weights.
    outputs = {name: own for name, own in track.model_outputs.items() if name != "state_out"}
    rewards: Any = track.rewards.tolist()
    return replace(track, rewards=rewards, model_outputs=outputs)


def _on_policies(worker: Any, tracks: list[PlainTrack]) -> list[dict[str, Array]]:
    return [policy_prediction.predict(worker.policy_map[_module_id(t)], t) for t in tracks]


def _explore_at(algo: Any, phase: str) -> int | None:
    """The step count that a runner of this phase explores at, or None if it does not explore."""
    config = algo.config if phase == "train" else algo.evaluation_config
    if not config.explore:
        return None
    return int(algo.metrics.peek((ENV_RUNNER_RESULTS, NUM_ENV_STEPS_SAMPLED_LIFETIME), default=0))
