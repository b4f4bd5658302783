"""What `path=` adds to `train()`: writing, merging, and the checks that then run unasked."""

import tempfile
from contextlib import contextmanager
from functools import partial

import rlinspect
from benchmarks.measure import show
from benchmarks.side_by_side import side_by_side
from benchmarks.training import ppo
from rlinspect.disk import writer

# Enough for a merge of chunks, and for a run of the checks.
ITERATIONS = 15


def jobs():
    # Each side gets half of a core, so this is as often for its work as usual.
    writer.PERIOD_SECONDS *= 2
    writer.CHECK_SECONDS *= 2
    config = ppo().environment("CartPole-v1").env_runners(num_env_runners=0)
    algo = config.debugging(seed=0, log_sys_usage=False).build_algo()

    @contextmanager
    def attached(writes):
        with (
            tempfile.TemporaryDirectory() as folder,
            rlinspect.attach(algo, path=folder if writes else None) as ins,
        ):
            yield partial(ins.train, ITERATIONS)

    return {"plain": partial(attached, False), "writing": partial(attached, True)}


def run():
    ratios, seconds = side_by_side(jobs, {"plain": 1, "writing": 2})
    show("an iteration of PPO, attached", f"{seconds / ITERATIONS:.1f} s")
    show("control", f"{ratios['plain']:.3f}")
    show("with path=", f"{ratios['writing']:.3f}", "at most 1.01")
