"""Trains RLlib's own examples with rlinspect attached. See docs/examples.md."""

import argparse
import sys
import time
from collections import Counter
from functools import partial

from tests.support.local_ray import keep_ray_local, local_ray

from .scripts import CANNOT_RUN, NEVER_RUN, command_lines, discover


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.examples", description=__doc__)
    parser.add_argument("words", nargs="*", help="run only examples with one of these in the name")
    parser.add_argument("--seconds", type=int, default=300, help="the time limit of each run")
    options = parser.parse_args()
    scripts = {
        name: path
        for name, path in discover().items()
        if any(word in name for word in options.words or [""])
    }
    if not scripts:
        parser.error(f"no example has {' or '.join(options.words)} in its name")

    keep_ray_local()
    from .isolation import LOGS, attempt_in_child
    from .running import FAILED, PASSED, SKIPPED, Outcome, judge

    counts, failed, began = Counter(), set(), time.monotonic()
    with local_ray():
        for name, path in scripts.items():
            for arguments in command_lines(name, path):
                if name in NEVER_RUN:
                    outcome = Outcome(SKIPPED, [NEVER_RUN[name]])
                else:
                    run = partial(attempt_in_child, path, arguments, seconds=options.seconds)
                    outcome = judge(run, CANNOT_RUN.get(name))
                heading = f"{outcome.verdict:8}{' '.join([name, *arguments])}"
                print(heading, *(note[:200] for note in outcome.notes), sep="\n\t  ", flush=True)
                counts[outcome.verdict] += 1
                if outcome.verdict == FAILED:
                    failed.add(name)
    tally = ", ".join(f"{counts[verdict]} {verdict}" for verdict in (PASSED, SKIPPED, FAILED))
    print(f"{tally} in {time.monotonic() - began:.0f} seconds. The logs are in {LOGS}.")
    if failed:
        print(f"To repeat the failures: make examples EXAMPLES_FLAGS='{' '.join(sorted(failed))}'")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
