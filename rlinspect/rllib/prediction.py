"""Takes a recorded episode to the modules or policies that acted in it."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import Any

from ray.rllib.core import DEFAULT_MODULE_ID
from ray.rllib.utils.metrics import ENV_RUNNER_RESULTS, NUM_ENV_STEPS_SAMPLED_LIFETIME

from ..errors import UnsupportedError
from ..model.columns import Array
from ..model.trajectory import EpisodeData, Trajectory, arrival_times, unbatched
from ..tracebacks import Failure
from .new_stack.episodes import as_rllib
from .old_stack import prediction as policy_prediction
from .remote import prediction


def predict(
    on_learner: Callable[..., Any],
    episode: EpisodeData,
    *,
    new_stack: bool,
    explore_at: int | None = None,
) -> list[dict[str, Array]]:
    """Each agent's outputs. One whose module the learner does not hold has none."""
    held = on_learner(prediction.module_ids if new_stack else lambda w: list(w.policy_map))
    trajectories = [
        trajectory for trajectory in episode.trajectories if _module_id(trajectory) in held
    ]
    if not trajectories:
        raise UnsupportedError(
            f"This episode's module {_module_id(episode.trajectories[0])!r} is not among the "
            f"algorithm's, which are {held}. Give predict an episode recorded from this algorithm."
        )
    if new_stack:
        given = as_rllib(
            replace(episode, trajectories=[_for_learner(trajectory) for trajectory in trajectories])
        )
        env_times = [own[:-1] for own in arrival_times(trajectories)]
        found = on_learner(prediction.predict, given, env_times, explore_at, episode.processed)
    else:
        found = on_learner(_on_policies, trajectories)
    if isinstance(found, Failure):
        raise UnsupportedError(
            "The algorithm's modules and connectors cannot run on this episode. Give predict one "
            f"that was recorded from this algorithm. {found}"
        )
    by_agent = {trajectory.agent: outputs for trajectory, outputs in zip(trajectories, found)}
    return [by_agent.get(trajectory.agent, {}) for trajectory in episode.trajectories]


def _module_id(trajectory: Trajectory) -> Hashable:
    return DEFAULT_MODULE_ID if trajectory.module is None else trajectory.module


def _for_learner(trajectory: Trajectory) -> Trajectory:
    # The recorded states are those of earlier weights.
    outputs = {name: own for name, own in trajectory.model_outputs.items() if name != "state_out"}
    rewards: Any = trajectory.rewards.tolist()
    # A runner's episodes hold lists.
    observations, actions = unbatched(trajectory.observations), unbatched(trajectory.actions)
    return replace(
        trajectory,
        observations=observations,
        actions=actions,
        rewards=rewards,
        model_outputs=outputs,
    )


def _on_policies(worker: Any, trajectories: list[Trajectory]) -> list[dict[str, Array]]:
    return [policy_prediction.predict(worker.policy_map[_module_id(t)], t) for t in trajectories]


def explores_at(algo: Any, phase: str) -> int | None:
    """The step count that a runner of this phase explores at, or None if it does not explore."""
    config = algo.config if phase == "train" else algo.evaluation_config
    return sampled_steps(algo.metrics) if config.explore else None


def sampled_steps(metrics: Any) -> int:
    return int(metrics.peek((ENV_RUNNER_RESULTS, NUM_ENV_STEPS_SAMPLED_LIFETIME), default=0))
