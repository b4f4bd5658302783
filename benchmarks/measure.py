"""Timing that holds up on a noisy machine."""

import gc
import random
import time

import numpy as np


def interleaved(jobs, rounds, clock=time.process_time, before=None, after=None):
    """Each job's seconds in each round. A round runs every job once, in a shuffled order.

    `before` and `after` hold, by job, what to do around it without timing.
    """
    order, shuffler = list(jobs), random.Random(0)
    seconds = {name: [] for name in jobs}
    for _ in range(rounds + 1):
        shuffler.shuffle(order)
        gc.collect()
        for name in order:
            (before or {}).get(name, tuple)()
            started = clock()
            jobs[name]()
            seconds[name].append(clock() - started)
            (after or {}).get(name, tuple)()
    # The first round warms up.
    return {name: np.array(times[1:]) for name, times in seconds.items()}


def ratio(seconds, name, base):
    """The median of the rounds' ratios."""
    return float(np.median(seconds[name] / seconds[base]))


def show(what, figure, target=""):
    print(f"  {what:<62} {figure:>12}   {target}", flush=True)
