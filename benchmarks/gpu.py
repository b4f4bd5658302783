"""What attaching adds to `train()` by the clock, with the learner on a GPU."""

import time

import torch

import rlinspect
from benchmarks.measure import interleaved, ratio, show
from benchmarks.training import ppo


def run(gpus=1):
    if torch.cuda.device_count() < gpus:
        show("skipped, since there is no GPU", "")
        return
    config = ppo().environment("CartPole-v1").env_runners(num_env_runners=0)
    config.learners(num_gpus_per_learner=gpus).debugging(seed=0, log_sys_usage=False)
    algos = {name: config.build_algo() for name in ("plain", "control", "rlinspect")}
    rlinspect.attach(algos["rlinspect"])
    seconds = interleaved({name: algo.train for name, algo in algos.items()}, 15, time.perf_counter)
    show("PPO: control", f"{ratio(seconds, 'control', 'plain'):.3f}")
    show("PPO: rlinspect", f"{ratio(seconds, 'rlinspect', 'plain'):.3f}", "at most 1.03")
    for algo in algos.values():
        algo.stop()
