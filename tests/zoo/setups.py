"""Envs and algorithms that learn, in two halves that share no env."""

from dataclasses import dataclass

import gymnasium as gym
import numpy as np
from ray.rllib.algorithms.dqn import DQNConfig
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.algorithms.sac import SACConfig
from ray.rllib.connectors.env_to_module import FlattenObservations, MeanStdFilter
from ray.rllib.env.wrappers.pettingzoo_env import ParallelPettingZooEnv

ITERATIONS, ENVS = 20, 8
_DISCRETE = ("FrozenLake-v1", "Blackjack-v1", "CliffWalking-v1", "Taxi-v3", "rps")


@dataclass(frozen=True)
class Setup:
    name: str
    env: str
    algorithm: str
    # The names of those in `faults.py` that are planted in it.
    faults: str
    steps: int = 24_000
    time_limit: int | None = None
    filtered: bool = False
    reward_scale: float = 1.0
    gamma: float = 0.99

    @property
    def multi_agent(self):
        return self.env in ("spread", "rps")

    @property
    def zero_sum(self):
        return self.env == "rps"


HALVES = {
    "settle": [
        Setup(
            "cartpole-ppo",
            "CartPole-v1",
            "PPO",
            "running_total dropped_action noise_observed frozen stale_counter own_seed "
            "wrong_sign mirrored_evaluation wild_updates myopic large_integers",
        ),
        Setup(
            "empty-dqn",
            "MiniGrid-Empty-5x5-v0",
            "DQN",
            "never_terminal huge_rate frozen dropped_action",
            steps=12_000,
            # With more, a wasted step costs too little for DQN to tell it from a useful one.
            gamma=0.9,
        ),
        Setup("lake-ppo", "FrozenLake-v1", "PPO", "dropped_action unpaid lottery", steps=40_000),
        Setup("blackjack-ppo", "Blackjack-v1", "PPO", "dropped_action", steps=12_000),
        Setup(
            "pendulum-sac",
            "Pendulum-v1",
            "SAC",
            "flat_reward running_total huge_rate own_seed",
            steps=16_000,
        ),
        Setup(
            "hopper-ppo",
            "Hopper-v5",
            "PPO",
            "dead_dimension running_total unfiltered_evaluation wild_updates",
            filtered=True,
        ),
        Setup(
            "empty-ppo", "MiniGrid-Empty-5x5-v0", "PPO", "wrong_sign dropped_action stale_counter"
        ),
        Setup("spread-ppo", "spread", "PPO", "one_module frozen", steps=10_000),
    ],
    "report": [
        Setup(
            "acrobot-ppo",
            "Acrobot-v1",
            "PPO",
            "running_total dropped_action frozen stale_counter own_seed mirrored_evaluation "
            "large_integers",
            steps=60_000,
            filtered=True,
            # Its own rewards saturate the critic, and then some seeds never reach the goal.
            reward_scale=0.05,
        ),
        Setup(
            "cliff-ppo",
            "CliffWalking-v1",
            "PPO",
            "running_total dropped_action wild_updates stale_counter",
            time_limit=100,
        ),
        Setup("taxi-ppo", "Taxi-v3", "PPO", "own_seed unpaid frozen"),
        Setup(
            "balance-ppo",
            "InvertedPendulum-v5",
            "PPO",
            "noise_observed myopic wrong_sign mirrored_evaluation lottery wild_updates huge_rate",
        ),
        Setup(
            "balance-sac",
            "InvertedPendulum-v5",
            "SAC",
            "never_terminal huge_rate frozen dropped_action",
            steps=8_000,
        ),
        Setup(
            "reacher-ppo",
            "Reacher-v5",
            "PPO",
            "dead_dimension flat_reward running_total own_seed unfiltered_evaluation",
            filtered=True,
        ),
        Setup(
            "cheetah-ppo",
            "HalfCheetah-v5",
            "PPO",
            "dead_dimension running_total",
            time_limit=200,
            filtered=True,
        ),
        Setup(
            "obstacles-dqn",
            "MiniGrid-Dynamic-Obstacles-5x5-v0",
            "DQN",
            "dropped_action huge_rate wrong_sign never_terminal",
            steps=16_000,
        ),
        Setup("rps-ppo", "rps", "PPO", "one_module", steps=10_000),
    ],
}


def plain_env(setup):
    if setup.env == "spread":
        from mpe2 import simple_spread_v4

        return ParallelPettingZooEnv(simple_spread_v4.parallel_env(N=2))
    if setup.env == "rps":
        from pettingzoo.classic import rps_v2

        return ParallelPettingZooEnv(rps_v2.parallel_env())
    if setup.env.startswith("MiniGrid"):
        from minigrid.wrappers import ImgObsWrapper

        env = ImgObsWrapper(gym.make(setup.env, agent_view_size=3))
        space = gym.spaces.Box(0, 10, (27,))
        return gym.wrappers.TransformObservation(env, lambda obs: obs.ravel().astype("f"), space)
    env = gym.make(setup.env, max_episode_steps=setup.time_limit)
    if setup.reward_scale != 1:
        env = gym.wrappers.TransformReward(env, lambda reward: reward * setup.reward_scale)
    is_box = isinstance(env.observation_space, gym.spaces.Box)
    return gym.wrappers.DtypeObservation(env, np.float32) if is_box else env


def connectors(setup, *, filtered):
    def make(*_):
        flatten = FlattenObservations(multi_agent=setup.multi_agent)
        return [flatten] * (setup.env in _DISCRETE) + [MeanStdFilter()] * filtered

    return make


def _ppo(setup, steps):
    config = PPOConfig().rl_module(model_config={"fcnet_hiddens": [64, 64]})
    config.env_runners(num_envs_per_env_runner=1 if setup.multi_agent else ENVS)
    return config.training(
        train_batch_size_per_learner=steps,
        minibatch_size=200,
        num_epochs=5,
        lr=1e-3,
        lambda_=0.95,
        entropy_coeff=0.005,
        vf_clip_param=1e8,
    )


def _off_policy(config, steps):
    model = {"fcnet_hiddens": [64], "head_fcnet_hiddens": [64], "fcnet_activation": "relu"}
    config.rl_module(model_config=model).env_runners(
        rollout_fragment_length=2, num_envs_per_env_runner=ENVS
    )
    config.training(
        train_batch_size_per_learner=64,
        num_steps_sampled_before_learning_starts=500,
        replay_buffer_config={"type": "EpisodeReplayBuffer", "capacity": 50_000},
    )
    return config.reporting(min_sample_timesteps_per_iteration=steps)


def _dqn(setup, steps):
    epsilon = [[0, 1.0], [setup.steps // 3, 0.05]]
    config = DQNConfig().training(lr=2e-3, epsilon=epsilon, target_network_update_freq=200)
    return _off_policy(config, steps)


def _sac(setup, steps):
    config = SACConfig().training(actor_lr=3e-3, critic_lr=3e-3, alpha_lr=3e-3, tau=0.05)
    return _off_policy(config, steps)


def healthy_config(setup, seed):
    build = {"PPO": _ppo, "DQN": _dqn, "SAC": _sac}[setup.algorithm]
    config = build(setup, setup.steps // ITERATIONS).training(gamma=setup.gamma)
    config.env_runners(
        num_env_runners=0,
        env_to_module_connector=connectors(setup, filtered=setup.filtered),
    )
    config.evaluation(evaluation_interval=5, evaluation_duration=10)
    if setup.multi_agent:
        config.multi_agent(
            policies={"first", "second"},
            policy_mapping_fn=lambda agent, *_, **__: "first" if agent.endswith("0") else "second",
        )
    return config.reporting(min_time_s_per_iteration=0).debugging(seed=seed, log_sys_usage=False)
