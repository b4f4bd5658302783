"""Compares jobs to well under 1%, on a machine whose speed changes from one moment to the next.

Two processes share one core, so the system interleaves them every few milliseconds and both meet
the same speed. One runs the plain job and one the other. Then they swap, because two equal
processes can differ by 1% for good.
"""

import gc
import logging
import os
import time

import numpy as np
import ray


@ray.remote
class _Side:
    def __init__(self, make_jobs):
        logging.disable(logging.WARNING)
        if hasattr(os, "sched_setaffinity"):
            os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
        self._jobs = make_jobs()

    def prepare(self, name):
        self._job = self._jobs[name]()
        self._work = self._job.__enter__()
        gc.collect()

    def run(self):
        started = time.process_time()
        self._work()
        return time.process_time() - started

    def finish(self):
        self._job.__exit__(None, None, None)


def side_by_side(make_jobs, rounds):
    """Each job's CPU time against that of "plain", and the seconds that "plain" takes.

    `make_jobs()` gives context managers by name, and each of those gives the function to time.
    `rounds` has the number of swaps for each job. "plain" itself is the control.
    """
    sides = [_Side.remote(make_jobs) for _ in range(2)]

    def both(*names):
        ray.get([side.prepare.remote(name) for side, name in zip(sides, names)])
        seconds = ray.get([side.run.remote() for side in sides])
        ray.get([side.finish.remote() for side in sides])
        return seconds

    ratios, plain = {}, []
    for name, count in rounds.items():
        both(name, name)
        swaps = []
        for _ in range(count):
            (own, base), (other_base, other_own) = both(name, "plain"), both("plain", name)
            swaps.append(np.sqrt(own / base * other_own / other_base))
            plain += [base, other_base]
        ratios[name] = float(np.median(swaps))
    for side in sides:
        ray.kill(side)
    return ratios, float(np.median(plain))
