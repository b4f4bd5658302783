"""What attaching adds to `train()` by the clock, with the learner on a GPU that nothing else uses."""

import time
from contextlib import ExitStack
from functools import partial

import torch

import rlinspect
from benchmarks.measure import interleaved, ratio, show
from benchmarks.training import dqn, ppo
from benchmarks.workloads import WORKLOADS


def _cartpole(make_config):
    return make_config().environment("CartPole-v1").env_runners(num_env_runners=0)


def _pong():
    """RLlib's own example has these sizes. A batch takes 260 MB."""
    config = WORKLOADS["Pong, 8 envs"].config().env_runners(num_env_runners=4)
    return config.training(train_batch_size_per_learner=4000, minibatch_size=128, num_epochs=10)


# By title, what makes the config, and the number of rounds.
RUNS = {
    "PPO on CartPole": (partial(_cartpole, ppo), 16),
    "DQN on CartPole": (partial(_cartpole, partial(dqn, 100)), 18),
    "PPO on Pong": (_pong, 14),
}


def measure(title, config, rounds):
    algo = config.debugging(seed=0, log_sys_usage=False).build_algo()
    with ExitStack() as attached:
        seconds = interleaved(
            dict.fromkeys(("plain", "control", "rlinspect"), algo.train),
            rounds,
            time.perf_counter,
            before={"rlinspect": lambda: attached.enter_context(rlinspect.attach(algo))},
            after={"rlinspect": attached.close},
        )
    algo.stop()
    show(f"{title}: a plain iteration", f"{seconds['plain'].mean():.2f} s")
    show(f"{title}: control", f"{ratio(seconds, 'control', 'plain'):.3f}")
    show(f"{title}: rlinspect", f"{ratio(seconds, 'rlinspect', 'plain'):.3f}", "at most 1.03")
    against_both = 2 * seconds["rlinspect"] / (seconds["plain"] + seconds["control"])
    show(f"{title}: standard error", f"{against_both.std(ddof=1) / rounds**0.5:.3f}")


def run():
    if not torch.cuda.is_available():
        show("skipped, since there is no GPU", "")
        return
    for title, (make_config, rounds) in RUNS.items():
        measure(title, make_config().learners(num_gpus_per_learner=1), rounds)
