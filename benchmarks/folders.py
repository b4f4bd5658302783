"""Opening, browsing and following a folder of 50 million CartPole steps, and of a tenth of that."""

import multiprocessing
import resource
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import gymnasium as gym
import numpy as np
import psutil

import rlinspect
from benchmarks.measure import show

ENVS = 250
POLICIES = {
    "random": lambda obs, rng: rng.integers(2, size=ENVS),
    "trained": lambda obs, rng: (obs @ [0.1, 0.5, 10, 2] > 0).astype(int),
}


def play(path, policy, steps):
    """Gymnasium's own vector env steps all of its CartPoles in one numpy call."""
    env = gym.make_vec("CartPole-v1", ENVS, vectorization_mode="vector_entry_point")
    env, rng = rlinspect.record(env, path=path, memory="400MB"), np.random.default_rng(0)
    obs, over = env.reset(seed=0)[0], np.zeros(ENVS, bool)
    while steps > 0:
        # An env that has just ended spends the call on its reset.
        steps -= ENVS - over.sum()
        obs, _, terminated, truncated, _ = env.step(POLICIES[policy](obs, rng))
        over = terminated | truncated
    env.close()


def timed(work):
    started = time.perf_counter()
    return work(), time.perf_counter() - started


def browse(path, more=(0, 10_000, 1_000_000)):
    import rlinspect.widgets.dashboard

    rlinspect.browse(rlinspect.load(Path(path, "../small")).episodes).dashboard  # noqa: B018
    before = psutil.Process().memory_info().rss
    ins, loading = timed(lambda: rlinspect.load(path, follow=True))
    dashboard, drawing = timed(lambda: ins.dashboard)
    episodes, status = ins.episodes, ins.status
    ids = [episodes[int(i)].id for i in np.random.default_rng(0).integers(len(episodes), size=20)]
    ins._store.cache.__init__()
    opening = max(timed(lambda i=i: dashboard.show_step(i))[1] for i in ids)
    assert dashboard.failure is None, dashboard.failure
    assert not status.dropped_steps
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 - before
    reader, ins._workspace.reader = ins._workspace.reader, None
    dashboard.close()
    following = {}
    for steps in more:
        if steps:
            play(path, "trained", steps)
        following[steps] = timed(reader.catch_up)[1]
    checking = timed(ins.check)[1]
    exporting = timed(lambda: episodes.to_parquet(Path(path, "../steps.parquet")))[1]
    return status, loading + drawing, opening, peak, following, checking, exporting


def in_new_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def run():
    warnings.simplefilter("ignore", rlinspect.RLInspectWarning)
    for policy in POLICIES:
        for steps in (5_000_000, 50_000_000):
            with tempfile.TemporaryDirectory() as folder:
                play(Path(folder, "small"), policy, 10_000)
                in_new_process(play, path := Path(folder, "run"), policy, steps)
                size = sum(file.stat().st_size for file in path.rglob("*.parquet"))
                status, overview, opening, peak, following, *whole = in_new_process(browse, path)
            print(f"  {policy}: {status.held_steps:,} steps in {status.held_episodes:,} episodes")
            show("on disk", f"{size / steps:.0f} B a step")
            show("load, and draw the overview", f"{overview:.2f} s", "at most 3")
            show("open an episode, the slowest of 20", f"{opening:.3f} s", "at most 0.3")
            show("peak growth in memory", f"{peak / 1e6:.0f} MB", "at most 1000")
            for new, seconds in following.items():
                show(f"follow, with {new:,} new steps", f"{seconds * 1000:.0f} ms")
            show("check all, and export all", "{:.0f} s, {:.0f} s".format(*whole))
