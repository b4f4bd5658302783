"""What attaching adds to `train()` by the clock, with the learner on a GPU."""

import time
from functools import partial

import torch

import rlinspect
from benchmarks.measure import interleaved, ratio, show
from benchmarks.training import dqn, ppo
from benchmarks.workloads import WORKLOADS


def _cartpole(make_config):
    return make_config().environment("CartPole-v1").env_runners(num_env_runners=0)


def _pong():
    """Its batches take 260 MB, and RLlib's example has these sizes."""
    config = WORKLOADS["Pong, 8 envs"].config().env_runners(num_env_runners=2)
    return config.training(train_batch_size_per_learner=4000, minibatch_size=128, num_epochs=10)


CONFIGS = {
    "PPO on CartPole": partial(_cartpole, ppo),
    "DQN on CartPole": partial(_cartpole, partial(dqn, 100)),
    "PPO on Pong": _pong,
}


def measure(title, rounds, gpus=1):
    config = CONFIGS[title]().debugging(seed=0, log_sys_usage=False)
    config.learners(num_gpus_per_learner=gpus)
    algos = {name: config.build_algo() for name in ("plain", "control", "rlinspect")}
    rlinspect.attach(algos["rlinspect"])
    jobs = {name: algo.train for name, algo in algos.items()}
    seconds = interleaved(jobs, rounds, time.perf_counter)
    show(f"{title}: a plain iteration", f"{seconds['plain'].mean():.2f} s")
    show(f"{title}: control", f"{ratio(seconds, 'control', 'plain'):.3f}")
    show(f"{title}: rlinspect", f"{ratio(seconds, 'rlinspect', 'plain'):.3f}", "at most 1.03")
    for algo in algos.values():
        algo.stop()


def run():
    if not torch.cuda.is_available():
        show("skipped, since there is no GPU", "")
        return
    for title in CONFIGS:
        measure(title, 15)
