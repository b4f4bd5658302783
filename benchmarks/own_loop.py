"""The throughput of a loop of `sample` and `learn` against `train()`, with two remote runners."""

import time

from ray.rllib.algorithms.dqn import DQNConfig
from ray.rllib.algorithms.ppo import PPOConfig

import rlinspect
from benchmarks.measure import interleaved, ratio, show

ROUNDS = 8


def cartpole(config, **runners):
    config.environment("CartPole-v1").debugging(seed=0, log_sys_usage=False)
    return config.env_runners(num_env_runners=2, **runners)


def ppo():
    return cartpole(PPOConfig()).training(train_batch_size_per_learner=1000, num_epochs=5)


def dqn(fragment, updates):
    config = cartpole(DQNConfig(), rollout_fragment_length=fragment)
    config.training(num_steps_sampled_before_learning_starts=0)
    return config.reporting(min_sample_timesteps_per_iteration=2 * fragment * updates)


def measure(name, config, updates, rounds):
    """Both jobs take turns on one attached algorithm, so they do the same work on the same actors."""
    algo = config.build_algo()
    ins = rlinspect.attach(algo)

    def own_loop():
        for _ in range(updates):
            if algo.local_replay_buffer is None:
                ins.learn(ins.sample())
            else:
                ins.replay.add(ins.sample())
                ins.learn()
        # A read fetches what the loop left on the runners, which is part of its cost.
        return ins.status

    jobs = {"train": algo.train, "control": algo.train, "own": own_loop}
    seconds = interleaved(jobs, rounds, clock=time.perf_counter)
    algo.stop()
    show(f"{name}: train() again (control)", f"{ratio(seconds, 'train', 'control'):.3f}")
    show(f"{name}: own loop", f"{ratio(seconds, 'train', 'own'):.3f}", "at least 0.95")


def run(rounds=ROUNDS):
    measure("PPO, 1,000 steps an update", ppo(), 1, 2 * rounds)
    measure("DQN, 400 steps an update", dqn(200, 2), 2, rounds)
    measure("DQN, 8 steps an update", dqn(4, 25), 25, rounds)
