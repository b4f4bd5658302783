"""Trains one of the zoo's runs, and saves its recording as it goes."""

import warnings
from pathlib import Path
from typing import NamedTuple

from ray import tune

import rlinspect

from .faults import FAULTS, Fault
from .setups import ITERATIONS, Setup, healthy_config, plain_env

HEALTHY = "healthy"
# A healthy run must be quiet while it is young too.
_LOOKS = (1, 3, 6, 12, ITERATIONS)


class Run(NamedTuple):
    setup: Setup
    fault: str
    seed: int

    def __str__(self):
        return f"{self.setup.name}.{self.fault}.{self.seed}"

    def files(self, folder):
        """By iteration, the recordings that are checked."""
        looks = _LOOKS if self.fault == HEALTHY else _LOOKS[-1:]
        return {look: Path(folder, f"{self}.{look}.rlinspect") for look in looks}


def runs_of(setup, seeds):
    """False alarms are rare, so healthy runs get twice as many seeds."""
    counts = {HEALTHY: 2 * seeds} | dict.fromkeys(setup.faults.split(), seeds)
    return [Run(setup, fault, n + 1) for fault, count in counts.items() for n in range(count)]


def train(run, folder):
    setup, fault, files = run.setup, FAULTS.get(run.fault, Fault("")), run.files(folder)

    def make(context):
        planted = context.get("evaluating") or not fault.only_in_evaluation
        return fault.wrap(plain_env(setup)) if planted else plain_env(setup)

    tune.register_env(str(run), make)
    config = healthy_config(setup, run.seed).environment(str(run), disable_env_checking=True)
    config.evaluation(evaluation_config={"env_config": {"evaluating": True}})
    fault.change(config, setup)
    algo = config.build_algo()
    ins = rlinspect.attach(algo)
    try:
        for iteration in range(1, ITERATIONS + 1):
            try:
                algo.train()
            except ValueError as error:
                # Torch refuses a NaN in a distribution. What was recorded up to then counts.
                if run.fault == HEALTHY:
                    raise
                warnings.warn(f"{run} ended in iteration {iteration}: {error!s:.80}", stacklevel=1)
                ins.save(files[ITERATIONS])
                return
            if iteration in files:
                ins.save(files[iteration])
    finally:
        algo.stop()
