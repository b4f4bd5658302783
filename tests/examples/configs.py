"""Takes the config from an example script, and shrinks it."""

import runpy
import sys
from unittest.mock import Mock, patch

import ray
from ray import tune
from ray.rllib.algorithms import Algorithm, AlgorithmConfig
from ray.rllib.algorithms.impala import IMPALAConfig
from ray.tune.registry import get_trainable_cls
from ray.tune.search.variant_generator import generate_variants

from .scripts import PRETRAINED

# The examples' 2, 6 or 20 envs can share these evenly.
STEPS = 240


class _Captured(BaseException):
    """Carries a config out of its script, past any `except Exception`."""


def capture(path, arguments, folder):
    """Run a script until it would build its algorithm, and return that config."""
    build_algo, pretraining = AlgorithmConfig.build_algo, path.stem in PRETRAINED

    def build(config, *args, **kwargs):
        raise _Captured(config.copy(copy_frozen=False))

    def tuner(trainable, param_space=None, config=None, **kwargs):
        nonlocal pretraining
        config = _first_trial(trainable, param_space or config)
        if not pretraining:
            raise _Captured(config)
        pretraining, results = False, Mock()
        algo = build_algo(shrink(config, folder))
        results.get_best_result().checkpoint.path = algo.save_to_path(folder / "checkpoint")
        algo.stop()
        return Mock(fit=lambda: results)

    with (
        patch.object(sys, "argv", [str(path), *arguments]),
        patch.object(ray, "init"),
        patch.object(ray, "shutdown"),
        patch.multiple(tune, Tuner=tuner, run=tuner),
        patch.object(AlgorithmConfig, "build_algo", build),
    ):
        try:
            runpy.run_path(str(path), run_name="__main__")
        except _Captured as captured:
            (config,) = captured.args
        else:
            raise LookupError("The script ended and built no algorithm.")
    if path.parent.name == "_old_api_stack":
        # Some of these date from when that stack was the default.
        config.api_stack(
            enable_rl_module_and_learner=False, enable_env_runner_and_connector_v2=False
        )
    return config


def _first_trial(trainable, space):
    """The config for the first point of a search space."""
    if isinstance(trainable, str):
        trainable = get_trainable_cls(trainable)
    if not (isinstance(trainable, type) and issubclass(trainable, Algorithm)):
        # A function builds its own algorithm, and is captured there.
        trainable(space)
    if isinstance(space, dict):
        space = trainable.get_default_config().update_from_dict(space)
    chosen, _ = next(generate_variants(space.to_dict(), random_state=0))
    config = space.copy(copy_frozen=False)
    config.update_from_dict({key: value for (key,), value in chosen.items()})
    config.algo_class = trainable
    return config


def shrink(config, folder):
    """Make an iteration one small update, in this process where the algorithm allows that."""
    config.debugging(seed=0).resources(num_gpus=0)
    config.learners(num_learners=0, num_gpus_per_learner=0)
    config.env_runners(num_env_runners=0)
    config.training(train_batch_size=STEPS, train_batch_size_per_learner=STEPS, num_epochs=1)
    config.reporting(min_time_s_per_iteration=0, min_sample_timesteps_per_iteration=STEPS)
    config.evaluation(
        evaluation_num_env_runners=0, evaluation_parallel_to_training=False, evaluation_duration=2
    )
    if config.output:
        config.offline_data(output=str(folder / "output"))
    if isinstance(config, IMPALAConfig):
        # Aggregator actors are fed by remote runners.
        config.env_runners(num_env_runners=1, rollout_fragment_length=20)
        aggregators = min(config.num_aggregator_actors_per_learner, 1)
        config.learners(num_aggregator_actors_per_learner=aggregators)
    elif hasattr(config, "num_steps_sampled_before_learning_starts"):
        config.env_runners(rollout_fragment_length=20)
        config.training(
            train_batch_size_per_learner=16, num_steps_sampled_before_learning_starts=40
        )
        if config.is_multi_agent:
            config.replay_buffer_config["type"] = "MultiAgentPrioritizedEpisodeReplayBuffer"
    return config
