"""How fast the driver takes in a remote runner's steps, their size, and what a long run adds."""

import time

import numpy as np

import rlinspect
from benchmarks.measure import show
from benchmarks.packets import repeated, sampled
from benchmarks.workloads import WORKLOADS


def fetching(workload):
    """The seconds for a step, Ray's transport included, and its bytes."""
    algo = workload.config().env_runners(num_env_runners=1).build_algo()
    ins, each_step = rlinspect.attach(algo), []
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
        each_step.append(seconds / steps)
    status = ins.status
    algo.stop()
    # The first round warms up.
    return np.median(each_step[1:]), status.memory_bytes / status.held_steps


def upkeep(workload, memory="100MB", evictions=4):
    """The seconds for a step that a full store spends on checks and eviction, and that sampling takes.

    Most packets meet neither, so this is how far the mean packet's time lies above the median one's.
    """
    algo = workload.config().build_algo()
    ins = rlinspect.attach(algo, memory=memory)
    started = time.process_time()
    pickles = sampled(algo, ins, workload.steps)
    sampling = (time.process_time() - started) / len(pickles) / workload.steps
    store, each_step = ins._store, []
    for packet in repeated(pickles):
        was_full, started = store.evictions > 0, time.process_time()
        store.take(packet)
        if was_full:
            each_step.append((time.process_time() - started) / packet.steps)
        if store.evictions > evictions:
            break
    assert not ins.status.errors, ins.status
    algo.stop()
    return np.mean(each_step) - np.median(each_step), sampling


def run():
    for title, workload in WORKLOADS.items():
        (fetch, size), (more, sampling) = fetching(workload), upkeep(workload)
        show(f"{title}: steps for a second of the driver's CPU", f"{1 / fetch:,.0f}")
        show(f"{title}: with a full store", f"{1 / (fetch + more):,.0f}")
        show(f"{title}: checks and eviction, against sampling", f"{more / sampling:.3f}")
        show(f"{title}: bytes a step", f"{size:,.0f}")
