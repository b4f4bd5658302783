"""Small, quick configs."""

import time

import numpy as np
import ray
import torch
import tree
from ray.rllib.algorithms.dqn import DQN, DQNConfig
from ray.rllib.algorithms.dreamerv3 import DreamerV3Config
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.algorithms.sac import SACConfig
from ray.rllib.core.rl_module.multi_rl_module import MultiRLModuleSpec
from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from ray.rllib.utils.from_config import from_config
from ray.rllib.utils.replay_buffers import ReplayBuffer

OLD_RAY = ray.__version__.startswith("2.50.")
TINY = {"fcnet_hiddens": [8], "head_fcnet_hiddens": [8]}


def small(config, env, env_config=None, model=None, **runners):
    return (
        config.environment(env, env_config=env_config or {})
        .env_runners(**{"num_env_runners": 0, **runners})
        .rl_module(model_config={**TINY, **(model or {})})
        .reporting(min_time_s_per_iteration=0)
        .debugging(seed=1, log_sys_usage=False)
    )


def ppo(env, env_config=None, batch=60, model=None, **runners):
    config = small(PPOConfig(), env, env_config, model, **runners)
    return config.training(train_batch_size_per_learner=batch, minibatch_size=batch, num_epochs=1)


def _off_policy(config, steps):
    config.training(train_batch_size_per_learner=8, num_steps_sampled_before_learning_starts=16)
    return config.reporting(min_sample_timesteps_per_iteration=steps)


def dqn(env, env_config=None, steps=40, model=None, **runners):
    return _off_policy(small(DQNConfig(), env, env_config, model, **runners), steps)


def sac(env, env_config=None, steps=30, model=None, **runners):
    return _off_policy(small(SACConfig(), env, env_config, model, **runners), steps)


def per_agent(config, agents):
    """One module for each agent, named after it."""
    return config.multi_agent(
        policies={f"module_{agent}" for agent in agents},
        policy_mapping_fn=lambda agent, *_, **__: f"module_{agent}",
    )


def against(config, scripted):
    """Agent a learns, and the RLModule class `scripted` plays b."""
    specs = {"module_a": RLModuleSpec(), "module_b": RLModuleSpec(scripted)}
    config.rl_module(rl_module_spec=MultiRLModuleSpec(rl_module_specs=specs))
    return per_agent(config, "ab").multi_agent(policies_to_train=["module_a"])


def on_gpu(config):
    """NCCL cannot put two learners on one GPU, so several stay where they are."""
    config = config.copy(copy_frozen=False)
    if not config.enable_rl_module_and_learner:
        return config.resources(num_gpus=1)
    # A share of it, so that a test can have several algorithms.
    return config if config.num_learners > 1 else config.learners(num_gpus_per_learner=0.25)


def weights(algo):
    """All of the learner's weights as one vector."""
    owner = algo.env_runner if algo.learner_group is None else algo.learner_group
    leaves = tree.flatten(owner.get_weights())
    return np.concatenate([np.ravel(leaf) for leaf in leaves])


def attributes(runner):
    """The names that a hook could leave behind on a runner."""
    return [sorted(vars(part)) for part in (runner, runner.env, runner.env.unwrapped)]


LSTM = {"use_lstm": True, "lstm_cell_size": 4, "max_seq_len": 5}
BUFFERS = {
    "uniform": {"type": "EpisodeReplayBuffer"},
    "prioritized": {"type": "PrioritizedEpisodeReplayBuffer", "alpha": 0.6, "beta": 0.4},
    "multi": {"type": "MultiAgentEpisodeReplayBuffer"},
    "multi-prioritized": {
        "type": "MultiAgentPrioritizedEpisodeReplayBuffer",
        "alpha": 0.6,
        "beta": 0.4,
    },
}


def asynchronous(kind, env, env_config=None):
    """APPO or IMPALA, with one remote runner and a local learner."""
    config = small(kind(), env, env_config, num_env_runners=1, rollout_fragment_length=20)
    config.training(train_batch_size_per_learner=40).learners(num_learners=0)
    return config.reporting(min_sample_timesteps_per_iteration=120)


def dreamer(env, env_config=None):
    config = DreamerV3Config().environment(env, env_config=env_config or {})
    config.env_runners(num_env_runners=0).debugging(seed=0)
    return config.training(
        model_size="nano", training_ratio=16, batch_size_B=2, batch_length_T=8, horizon_H=2
    )


def _on_host(column):
    return tree.map_structure(lambda leaf: leaf.cpu() if torch.is_tensor(leaf) else leaf, column)


def loss_inputs(algo):
    """A list that fills with what the local learner's loss gets, module by module."""
    learner, seen = algo.learner_group._learner, []
    compute = learner.compute_loss_for_module

    def spy(**kwargs):
        seen.append({name: _on_host(column) for name, column in kwargs["batch"].items()})
        return compute(**kwargs)

    learner.compute_loss_for_module = spy
    return seen


def old_stack(config, env, env_config=None, **runners):
    config.api_stack(enable_rl_module_and_learner=False, enable_env_runner_and_connector_v2=False)
    config.environment(env, env_config=env_config or {}).env_runners(
        **{"num_env_runners": 0, **runners}
    )
    return config.training(model={"fcnet_hiddens": [8]}).debugging(seed=1, log_sys_usage=False)


def old_ppo(env, env_config=None, batch=60, **runners):
    config = old_stack(PPOConfig(), env, env_config, **runners)
    return config.training(train_batch_size=batch, minibatch_size=batch // 4, num_epochs=1)


OLD_BUFFER = {
    "type": "MultiAgentPrioritizedReplayBuffer",
    "prioritized_replay_alpha": 0.6,
    "prioritized_replay_beta": 0.4,
    "prioritized_replay_eps": 1e-6,
}


class OldDQN(DQN):
    """RLlib's own fails to build its buffer on the old stack."""

    def _create_local_replay_buffer_if_necessary(self, config):
        return from_config(ReplayBuffer, config["replay_buffer_config"])


def _old_off_policy(config, env, env_config, steps, runners):
    config = old_stack(config, env, env_config, **runners).training(
        train_batch_size=8,
        train_batch_size_per_learner=8,
        num_steps_sampled_before_learning_starts=16,
        replay_buffer_config=dict(OLD_BUFFER),
    )
    return config.reporting(min_time_s_per_iteration=0, min_sample_timesteps_per_iteration=steps)


def old_dqn(env, env_config=None, steps=40, **runners):
    config = DQNConfig(algo_class=OldDQN).training(hiddens=[8])
    return _old_off_policy(config, env, env_config, steps, runners)


def old_sac(env, env_config=None, steps=20, **runners):
    tiny = {"fcnet_hiddens": [8]}
    config = SACConfig().training(q_model_config=tiny, policy_model_config=tiny)
    return _old_off_policy(config, env, env_config, steps, runners)


def train_until(algo, done):
    while not done():
        algo.train()
        time.sleep(0.2)
