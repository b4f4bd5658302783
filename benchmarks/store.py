"""Memory, intake, export and browsing, on real CartPole packets repeated under new ids."""

import gc
import itertools
import time
import tracemalloc

import numpy as np
import pandas as pd

import rlinspect
from benchmarks.measure import interleaved, ratio, show
from benchmarks.packets import repeated, sampled
from benchmarks.sampling import KeepingDicts, KeepingEpisodes
from benchmarks.workloads import WORKLOADS
from rlinspect.store.store import Store
from tests.support.dashboards import ask


def recorded_packets(steps):
    algo = WORKLOADS["CartPole, 1 env"].config().build_algo()
    packets = sampled(algo, rlinspect.attach(algo), steps)
    algo.stop()
    return packets


def memory_of_alternatives(steps):
    """Each figure is what Python frees when the callback lets go of its steps."""
    algo = WORKLOADS["CartPole, 16 envs"].config().build_algo()
    for name, keeping in (("dicts", KeepingDicts()), ("RLlib's episodes", KeepingEpisodes())):
        algo.env_runner._callbacks.append(keeping)
        tracemalloc.start()
        count = sum(map(len, algo.env_runner.sample(num_timesteps=steps)))
        algo.env_runner.get_metrics()
        gc.collect()
        held = tracemalloc.get_traced_memory()[0]
        algo.env_runner._callbacks.pop().kept.clear()
        gc.collect()
        show(
            f"bytes per step, as {name}",
            f"{(held - tracemalloc.get_traced_memory()[0]) / count:.0f}",
        )
        tracemalloc.stop()
    algo.stop()


def filled(packets, steps):
    """An inspector holding about `steps` steps."""
    store = Store(4 * 10**9)
    for packet in repeated(packets):
        if store.recorded_steps >= steps:
            break
        store.take(packet)
    return rlinspect.Inspector(store)


def export(ins):
    table = ins.episodes.to_dataframe()
    arrays = [getattr(column.array, "codes", column.to_numpy()) for _, column in table.items()]
    pieces = [[part.copy() for part in np.array_split(array, 250)] for array in arrays]
    jobs = {
        "floor": lambda: [np.concatenate(parts) for parts in pieces],
        "export": ins.episodes.to_dataframe,
    }
    seconds = interleaved(jobs, 15)
    started = time.process_time()
    pd.concat([episode.to_dataframe() for episode in ins.episodes[::50]])
    by_episode = 50 * (time.process_time() - started) / np.median(seconds["floor"])
    show("a frame for each episode, against the floor (from a fiftieth)", f"{by_episode:.0f}")
    show(f"{len(table):,} steps to a DataFrame", f"{np.median(seconds['export']) * 1000:.0f} ms")
    show(
        "  against bare concatenation of its columns",
        f"{ratio(seconds, 'export', 'floor'):.1f}",
        "at most 5",
    )


def browsing(small, large):
    show(
        "steps in the small store, and in the large",
        f"{small.status.held_steps:,}, {large.status.held_steps:,}",
    )
    requests = {
        "open an episode": lambda n: ("pick", {"key": n}),
        "turn a page": lambda n: ("page", {"page": n}),
        "filter": lambda n: ("filter", {"query": f"length > {20 + n % 5}"}),
    }
    for what, request in requests.items():

        def job(ins, request=request):
            numbers = itertools.count(1)

            def run():
                action, arguments = request(next(numbers))
                ask(ins.dashboard, "episodes", action, **arguments)

            return run

        seconds = interleaved({"small": job(small), "large": job(large)}, 15)
        figure = f"{ratio(seconds, 'large', 'small'):.1f}"
        show(
            f"{what}: the large store ({np.median(seconds['large']) * 1000:.0f} ms) against the small",
            figure,
            "at most 3",
        )


def run(steps=10**6):
    sample_steps = steps // 250
    packets = recorded_packets(sample_steps)
    ins = filled(packets, steps)
    status = ins.status
    length = status.held_steps / status.held_episodes
    show(
        f"bytes per step, {length:.0f}-step episodes",
        f"{status.memory_bytes / status.held_steps:.1f}",
        "at most 80",
    )
    memory_of_alternatives(sample_steps)
    export(ins)
    browsing(filled(packets, steps // 10), filled(packets, steps * 10))
