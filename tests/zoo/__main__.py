"""Trains healthy and faulty runs, and counts what the checks make of them. See docs/checks.md."""

import argparse
import sys
import time
from pathlib import Path

from tests.support.local_ray import ROOT, keep_ray_local, local_ray


def _train_all(runs, folder):
    import ray

    from .training import train

    failed = []
    with local_ray():
        # Half of Ray's logical CPUs, so that two train at a time.
        task = ray.remote(num_cpus=4, max_retries=0)(train)
        waiting, began = {task.remote(run, folder): run for run in runs}, time.monotonic()
        while waiting:
            (done,), _ = ray.wait(list(waiting))
            run = waiting.pop(done)
            try:
                ray.get(done)
            except ray.exceptions.RayError as error:
                failed.append(run)
                print(error, file=sys.stderr)
            print(f"{time.monotonic() - began:5.0f} s  {run}, {len(waiting)} to go", flush=True)
    return failed


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.zoo", description=__doc__)
    parser.add_argument("words", nargs="*", help="only runs with one of these in the name")
    parser.add_argument("--half", choices=["settle", "report"], help="only this half")
    parser.add_argument("--seeds", type=int, default=3, help="how many each fault has")
    parser.add_argument("--folder", default=ROOT / "build/zoo", help="runs that it has are reused")
    options = parser.parse_args()
    keep_ray_local()
    Path(options.folder).mkdir(parents=True, exist_ok=True)
    from .scores import mistakes, outcome_of, table
    from .setups import HALVES
    from .training import runs_of

    halves = {
        half: [
            run
            for setup in setups
            for run in runs_of(setup, options.seeds)
            if any(word in str(run) for word in options.words or [""])
        ]
        for half, setups in HALVES.items()
        if options.half in (None, half)
    }
    missing = [
        run
        for runs in halves.values()
        for run in runs
        if not all(file.exists() for file in run.files(options.folder).values())
    ]
    failed = _train_all(missing, options.folder) if missing else []
    for half, runs in halves.items():
        outcomes = {run: outcome_of(run, options.folder) for run in runs if run not in failed}
        print(f"\nThe {half} half\n", table(outcomes), "", *mistakes(outcomes), sep="\n")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
