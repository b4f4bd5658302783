"""How fast the driver takes in a remote runner's steps, Ray's transport included, and their size."""

import time

import numpy as np

import rlinspect
from benchmarks.measure import show
from benchmarks.workloads import WORKLOADS


def measure(workload):
    algo = workload.config().env_runners(num_env_runners=1).build_algo()
    ins, rates = rlinspect.attach(algo), []
    for _ in range(6):
        before = ins.status.recorded_steps
        algo.env_runner_group.foreach_env_runner(
            lambda runner: len(runner.sample(num_timesteps=workload.steps)), local_env_runner=False
        )
        started = time.process_time()
        # Setting an option fetches what the runners hold, as the end of an iteration does.
        rlinspect.attach(algo, sample_rate=1.0)
        seconds = time.process_time() - started
        steps = ins.status.recorded_steps - before
        assert steps >= workload.steps
        rates.append(steps / seconds)
    status = ins.status
    algo.stop()
    # The first round warms up.
    return np.median(rates[1:]), status.memory_bytes / status.held_steps


def run():
    for title, workload in WORKLOADS.items():
        rate, size = measure(workload)
        show(f"{title}: steps for a second of the driver's CPU", f"{rate:,.0f}")
        show(f"{title}: bytes a step", f"{size:,.0f}")
