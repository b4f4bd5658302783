"""What recording, batch capture, the checks and an open dashboard add to a whole `train()`."""

import threading
from contextlib import contextmanager, nullcontext
from functools import partial

from ray.rllib.algorithms.dqn import DQNConfig
from ray.rllib.algorithms.ppo import PPOConfig

import rlinspect
from benchmarks.measure import show
from benchmarks.side_by_side import side_by_side


def ppo():
    return PPOConfig().training(train_batch_size_per_learner=1000, num_epochs=10)


def dqn(steps):
    config = DQNConfig().training(num_steps_sampled_before_learning_starts=50)
    return config.reporting(min_time_s_per_iteration=0, min_sample_timesteps_per_iteration=steps)


def jobs(make_config):
    config = make_config().environment("CartPole-v1").env_runners(num_env_runners=0)
    algo = config.debugging(seed=0, log_sys_usage=False).build_algo()

    def watched():
        algo.train()
        # Process time covers the dashboard's refresh only if its thread has run by the end.
        for thread in threading.enumerate():
            if thread.name == "rlinspect-refresh":
                thread.join()

    @contextmanager
    def attached():
        with rlinspect.attach(algo) as ins:
            ins.dashboard.show("episodes")
            yield watched

    return {"plain": lambda: nullcontext(algo.train), "rlinspect": attached}


def run():
    for name, make_config, swaps in (
        ("PPO", ppo, 5),
        ("DQN, its default of 1,000 steps an iteration", partial(dqn, 1000), 2),
        ("DQN, 200 steps an iteration", partial(dqn, 200), 5),
    ):
        rounds = {"plain": swaps // 2, "rlinspect": swaps}
        ratios, _ = side_by_side(partial(jobs, make_config), rounds)
        show(f"{name}: control", f"{ratios['plain']:.3f}")
        show(f"{name}: rlinspect", f"{ratios['rlinspect']:.3f}", "at most 1.05")
