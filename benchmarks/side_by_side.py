"""Compares jobs to well under 1%, on a machine whose speed changes from one moment to the next.

Two processes share one core, so the system interleaves them every few milliseconds and both meet
the same speed. One runs the plain job and one the other. Then they swap, because two equal
processes can differ by 1% for good.
"""

import gc
import logging
import os
import time
from types import SimpleNamespace

import numpy as np
import ray


class _FullCollections:
    """Python collects all garbage whenever its old objects have grown by a quarter.

    That takes 1.5% of one of DQN's iterations, and comes about once in each. So a job is charged
    its share of one, whether or not one fell inside it. The growth is seen only every 8,000 objects
    or so, which is too coarse for a job of under a few seconds.
    """

    def __init__(self):
        self._seconds = min(_seconds_of(gc.collect) for _ in range(3))
        self._due_after = len(gc.get_objects()) / 4
        self.charge = 0.0
        gc.callbacks.append(self._note)

    def _note(self, phase, info):
        if info["generation"] == 2:
            self.charge += time.process_time() * (1 if phase == "start" else -1)
        elif info["generation"] == 1:
            young = len(gc.get_objects(0)) + len(gc.get_objects(1))
            grown = young if phase == "start" else -info["collected"]
            self.charge += grown / self._due_after * self._seconds


def _seconds_of(work):
    started = time.process_time()
    work()
    return time.process_time() - started


@ray.remote
class _Side:
    def __init__(self, make_jobs, long):
        logging.disable(logging.WARNING)
        if hasattr(os, "sched_setaffinity"):
            os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
        self._jobs = make_jobs()
        self._collections = _FullCollections() if long else SimpleNamespace()

    def prepare(self, name):
        self._job = self._jobs[name]()
        self._work = self._job.__enter__()
        gc.collect()

    def run(self):
        self._collections.charge = 0.0
        return _seconds_of(self._work) + self._collections.charge

    def finish(self):
        self._job.__exit__(None, None, None)


def side_by_side(make_jobs, rounds, *, long=False):
    """Each job's CPU time against that of "plain", and the seconds that "plain" takes.

    `make_jobs()` gives context managers by name, and each of those gives the function to time.
    `rounds` has the number of swaps for each job. "plain" itself is the control. `long` jobs are
    charged for full garbage collections.
    """
    sides = [_Side.remote(make_jobs, long) for _ in range(2)]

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
