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


def finish_refreshes():
    for thread in threading.enumerate():
        if thread.name == "rlinspect-refresh":
            thread.join()


def jobs(make_config, iterations=1):
    config = make_config().environment("CartPole-v1").env_runners(num_env_runners=0)
    algo = config.debugging(seed=0, log_sys_usage=False).build_algo()

    def train():
        for _ in range(iterations):
            algo.train()
        # Process time covers the dashboard's last refresh only if its thread has run by the end.
        finish_refreshes()

    @contextmanager
    def attached(dashboard):
        with rlinspect.attach(algo) as ins:
            if dashboard:
                ins.dashboard.show("episodes")
            yield train
        # Detaching asks for one more, which must not fall into the next job's time.
        finish_refreshes()

    return {
        "plain": lambda: nullcontext(train),
        "rlinspect": partial(attached, dashboard=True),
        "no dashboard": partial(attached, dashboard=False),
    }


def run():
    # A dashboard paces its refreshes over several seconds, so short iterations are timed in fives.
    for name, make_config, iterations, target in (
        ("PPO", ppo, 5, 1.05),
        ("DQN, its default of 1,000 steps an iteration", partial(dqn, 1000), 1, 1.03),
        ("DQN, 200 steps an iteration", partial(dqn, 200), 5, 1.03),
    ):
        rounds = {"plain": 1, "rlinspect": 3, "no dashboard": 3}
        ratios, _ = side_by_side(partial(jobs, make_config, iterations), rounds, long=True)
        show(f"{name}: control", f"{ratios['plain']:.3f}")
        show(f"{name}: rlinspect", f"{ratios['rlinspect']:.3f}", f"at most {target}")
        show(f"{name}: without a dashboard", f"{ratios['no dashboard']:.3f}")
