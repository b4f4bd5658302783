"""Edits and the first page on a prioritized buffer of a million steps, against a rebuild."""

import gc
import time
import tracemalloc
from functools import partial

import gymnasium as gym
import numpy as np
import pandas as pd
from ray.rllib.env.single_agent_episode import SingleAgentEpisode

import rlinspect
from benchmarks.measure import show
from rlinspect.widgets.table import PAGE_ROWS
from tests.support import configs
from tests.support.envs import Spaces

LENGTH, WIDTH = 200, 64
SPACES = {
    "observation_space": gym.spaces.Box(-np.inf, np.inf, (WIDTH,), np.float32),
    "action_space": gym.spaces.Discrete(2),
}


def episodes(steps):
    rng = np.random.default_rng(0)
    for _ in range(steps // LENGTH):
        yield SingleAgentEpisode(
            observations=list(rng.random((LENGTH + 1, WIDTH), np.float32)),
            actions=list(rng.integers(2, size=LENGTH)),
            rewards=list(rng.random(LENGTH)),
            terminated=True,
            len_lookback_buffer=0,
        ).to_numpy()


def timed(job):
    gc.collect()
    started = time.process_time()
    job()
    return time.process_time() - started


def first_page(ins):
    ins.dashboard.show("replay")
    assert len(ins.dashboard.replay_table["rows"]) == PAGE_ROWS, ins.dashboard.failure
    # Off the tab, the view does not refresh while an edit is timed.
    ins.dashboard.show("episodes")


def edits(ins, rows):
    """The seconds that each edit of one episode takes."""
    replay = ins.replay
    jobs = {
        "remove": lambda: replay.remove(rows),
        "undo a removal": replay.undo,
        "edit": lambda: replay.update(rows, reward=0, action=1, priority=2),
        "undo an edit": replay.undo,
    }
    seconds = {name: timed(job) for name, job in jobs.items()}
    assert replay.history == ()
    return seconds


def share_of_other_threads(algo, view, seconds):
    """How much of the CPU's time goes to other threads than the one that trains."""
    with rlinspect.attach(algo) as ins:
        if view:
            ins.dashboard.show(view)
        total, own, end = time.process_time(), time.thread_time(), time.monotonic() + seconds
        while time.monotonic() < end:
            algo.train()
        return 1 - (time.thread_time() - own) / (time.process_time() - total)


def run(steps=10**6, training_seconds=150):
    config = configs.dqn(Spaces, SPACES, steps=min(steps // 100, 1000)).training(
        replay_buffer_config={"capacity": steps}, n_step=3
    )
    algo = config.build_algo()
    rebuild = timed(partial(algo.local_replay_buffer.add, list(episodes(steps))))
    show(f"rebuilding {steps:,} steps through add()", f"{rebuild:.1f} s")

    oldest = pd.DataFrame(
        {"episode_id": algo.local_replay_buffer.episodes[0].id_, "t": range(LENGTH)}
    )
    with rlinspect.attach(algo) as ins:
        cold = timed(lambda: ins.replay.remove(oldest))
        ins.replay.undo()
    what = f"remove the oldest episode at once ({cold * 1000:.0f} ms): times faster"
    show(what, f"{rebuild / cold:,.0f}", "at least 100")

    with rlinspect.attach(algo) as ins:
        # The dashboard's own start, which packs plotly.js, is the same for any buffer.
        ins.dashboard.refresh()
        page = timed(lambda: first_page(ins))
        show(
            f"the first page ({page:.2f} s), as a share of that",
            f"{page / rebuild:.3f}",
            "under 0.1",
        )
        table = ins.replay.to_dataframe(["reward"])
        starts = np.linspace(0, len(table) - LENGTH, 5, dtype=int) // LENGTH * LENGTH
        rounds = [edits(ins, table[start : start + LENGTH]) for start in starts]
    for name in rounds[0]:
        slowest = max(seconds[name] for seconds in rounds)
        what = f"{name}, one episode ({slowest * 1000:.0f} ms at worst): times faster"
        show(what, f"{rebuild / slowest:,.0f}", "at least 100")

    tracemalloc.start()
    with rlinspect.attach(algo) as ins:
        ins.dashboard.refresh()
        before = tracemalloc.get_traced_memory()[0]
        tracemalloc.reset_peak()
        first_page(ins)
        edits(ins, oldest)
        held, peak = (size - before for size in tracemalloc.get_traced_memory())
    tracemalloc.stop()
    show("bytes of observations per step", WIDTH * 4)
    show("bytes per step held after the first page and the edits", f"{held / steps:.0f}", "no copy")
    show("  at the peak", f"{peak / steps:.0f}", "no copy")

    # Ray has threads of its own.
    of_ray = share_of_other_threads(algo, None, training_seconds)
    for view in ("episodes", "replay"):
        share = share_of_other_threads(algo, view, training_seconds) - of_ray
        show(f"refreshes' share of training, with the {view} view open", f"{share:.3f}")
    algo.stop()
