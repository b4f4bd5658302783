"""The driver's real memory after recording twenty times its budget, against a run with no inspector."""

import multiprocessing

import gymnasium as gym
import numpy as np
import psutil

from benchmarks.measure import show

BUDGET, INFO_BYTES = 100_000_000, 50_000


class Chatty(gym.Wrapper):
    def __init__(self, config):
        super().__init__(gym.make("CartPole-v1"))

    def step(self, action):
        *answer, _ = super().step(action)
        return *answer, {"noise": self.np_random.random(INFO_BYTES // 8)}


def growth(address, attached):
    import ray
    from ray.rllib.algorithms.ppo import PPOConfig

    import rlinspect

    ray.init(address, logging_level="ERROR")
    config = PPOConfig().environment(Chatty).debugging(seed=0, log_sys_usage=False)
    config.env_runners(num_env_runners=0, num_envs_per_env_runner=16)
    algo = config.training(
        train_batch_size_per_learner=800, minibatch_size=800, num_epochs=1
    ).build_algo()
    algo.train()
    process = psutil.Process()
    before, sizes = process.memory_info().rss, []
    if attached:
        rlinspect.attach(algo, memory=BUDGET)
    for _ in range(20 * BUDGET // (800 * INFO_BYTES)):
        algo.train()
        sizes.append(process.memory_info().rss - before)
    ray.shutdown()
    return np.max(sizes)


def run():
    import ray

    # A process for each, so that neither inherits the other's free memory.
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        address = ray.get_runtime_context().gcs_address
        plain, attached = pool.starmap(growth, [(address, False), (address, True)], chunksize=1)
        pool.close()
        pool.join()
    show(
        "peak growth over a plain run, in budgets of 100 MB",
        f"{(attached - plain) / BUDGET:.2f}",
        "at most 1.25",
    )
