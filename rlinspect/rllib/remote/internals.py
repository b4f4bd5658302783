"""Private attributes of RLlib's algorithms, runners, learners and episodes, under names of our own.

Only a file that hooks or rebuilds an object of RLlib's names such attributes itself.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Hashable, Sequence
from operator import attrgetter
from typing import Any

from ray.rllib.algorithms.algorithm import Algorithm
from ray.tune import registry

# What `begin_iteration` and `restore_runners` need of an algorithm.
ITERATION_NEEDS = ("_iteration", "_make_on_env_runners_recreated_callbacks")

# Of a runner. These cost no Python call, and can go to a worker that lacks this package.
weights_seq_no = attrgetter("_weights_seq_no")
env_to_module_of = attrgetter("_env_to_module")
module_to_env_of = attrgetter("_module_to_env")
callbacks_of = attrgetter("_callbacks")
# A MultiAgentEpisode's own dict of each agent's module. Reading it calls no mapping function.
modules_of = attrgetter("_agent_to_module_mapping")


def next_module_input(runner: Any) -> Any:
    """The batch that a runner's module will get. None before its first sample."""
    return getattr(runner, "_cached_to_module", None)


def set_module_to_env(runner: Any, pipeline: Any) -> None:
    runner._module_to_env = pipeline


def begin_iteration(algo: Any) -> int:
    algo._iteration += 1
    return algo.iteration


def restore_runners(algo: Any) -> None:
    """Bring back failed runners and tell the callbacks, as each of RLlib's training steps does."""
    if restored := algo.restore_env_runners(algo.env_runner_group):
        algo._make_on_env_runners_recreated_callbacks(
            config=algo.config,
            env_runner_group=algo.env_runner_group,
            restored_env_runner_indices=restored,
        )


def syncs_runners_itself(config: Any) -> bool:
    """APPO and IMPALA send their runners' states along with each set of weights."""
    return config._dont_auto_sync_env_runner_states


def has_own_learner_connector(config: Any) -> bool:
    return config._learner_connector is not None


def has_own_env_connector(config: Any) -> bool:
    return config._env_to_module_connector is not None


def pipelines_of(algo: Any) -> dict[str, Any]:
    """The driver's two connector pipelines, whose states evaluation is given. Offline, it has none."""
    if (runner := algo.env_runner) is None and algo.env_to_module_connector is not None:
        return {
            "env_to_module": algo.env_to_module_connector,
            "module_to_env": algo.module_to_env_connector,
        }
    if (runner := runner or algo.eval_env_runner) is None:
        return {}
    return {"env_to_module": runner._env_to_module, "module_to_env": runner._module_to_env}


def is_registered_with_tune(env: Any) -> bool:
    return isinstance(env, str) and registry._global_registry.contains(registry.ENV_CREATOR, env)


def env_creator(env: Any) -> Callable[[Any], Any]:
    """The function of an `env_config` that an algorithm makes of its config's `env`."""
    # With this setting on, the env would be an actor.
    return Algorithm._get_env_id_and_creator(env, {"remote_worker_envs": False})[1]


def actor_manager(group: Any) -> Any:
    """That of a group of runners or learners, or None."""
    return getattr(group, "_worker_manager", None)


def actor_id(handle: Any) -> str:
    return handle._actor_id.hex()


def aggregator_manager(algo: Any) -> Any:
    return getattr(algo, "_aggregator_actor_manager", None)


def local_learner(algo: Any) -> Any:
    """None if the learners are remote, and on the old API stack."""
    return getattr(algo.learner_group, "_learner", None)


def learner_thread(owner: Any) -> Any:
    """The thread on which a learner or an old-stack algorithm updates, or None."""
    return getattr(owner, "_learner_thread", None)


def learner_connectors(learner: Any) -> Sequence[Any] | None:
    """None if there is no pipeline whose pieces can be seen."""
    return getattr(getattr(learner, "_learner_connector", None), "connectors", None)


def has_started(runner: Any) -> bool:
    """Whether a runner of the new API stack is in the middle of its episodes."""
    return not getattr(runner, "_needs_initial_reset", True)


def ongoing_episodes(runner: Any) -> list[Any]:
    """RLlib's episode for each env. Older versions of Ray call the list `_episodes`."""
    return getattr(runner, "_ongoing_episodes", None) or runner._episodes


def sampling_methods(runner: Any) -> tuple[Any, Any]:
    return runner.sample, runner._sample


def awaits_reset(runner: Any) -> bool:
    """RLlib makes new episodes just before it resets a runner's env."""
    episodes = ongoing_episodes(runner) if has_started(runner) else []
    return not any(episode is not None and episode.is_reset for episode in episodes)


def missing_episodes(runner: Any) -> list[str]:
    """Some versions of Ray make the list only in the first sample."""
    lacks = has_started(runner) and not {"_ongoing_episodes", "_episodes"} & set(vars(runner))
    return ["_ongoing_episodes"] if lacks else []


def last_answer(vector: Any, index: int) -> tuple[Any, Any]:
    """The observations and infos that one env of a multi-agent vector env gave last."""
    return vector._observations[index], vector._infos[index]


def awaits_answer(episode: Any, agent: Hashable) -> bool:
    """Whether the agent has acted, and has not been shown anything since."""
    return agent in episode._hanging_actions_end


def waiting_outputs(episode: Any) -> dict[Hashable, dict[str, Any]]:
    """An episode's own dict of the model outputs of the agents that await an answer."""
    return getattr(episode, "_hanging_extra_model_outputs_end", {})


def editable_copy(episode: Any) -> Any:
    """A copy that learner connectors can edit, sharing only what they replace rather than change."""
    clone = copy.copy(episode)
    if hasattr(episode, "agent_episodes"):
        clone.agent_episodes = {
            agent: editable_copy(own) for agent, own in episode.agent_episodes.items()
        }
        clone._hanging_extra_model_outputs_end = copy.copy(waiting_outputs(episode))
        return clone

    def own(buffer: Any) -> Any:
        buffer = copy.copy(buffer)
        buffer.data = list(buffer.data) if isinstance(buffer.data, list) else buffer.data
        return buffer

    for name in ("observations", "actions", "rewards", "infos"):
        setattr(clone, name, own(getattr(episode, name)))
    clone._custom_data = dict(episode.custom_data)
    clone.extra_model_outputs = {key: own(b) for key, b in episode.extra_model_outputs.items()}
    return clone
