"""What the checks made of the zoo's runs, as a table."""

from collections import defaultdict
from typing import NamedTuple

import rlinspect

from .faults import FAULTS
from .training import HEALTHY


class Outcome(NamedTuple):
    # The codes of all findings, and of those that are more than a note.
    named: set
    warned: set
    # Whether the mean return ended above its start, which no check is asked about.
    improved: bool = True


def outcome_of(run, folder):
    outcome = Outcome(set(), set())
    for file in run.files(folder).values():
        ins = rlinspect.load(file)
        # Today's rules count, and not those that the run was recorded with.
        ins._store.saved_findings = ()
        for finding in ins.check():
            outcome.named.add(finding.code)
            if finding.severity != "note":
                outcome.warned.add(finding.code)
        assert not ins.status.errors, (run, ins.status.errors)
    curve = ins.learning_curve().query("phase == 'train'")["return_mean"]
    return outcome._replace(improved=curve.tail(3).mean() > curve.head(3).mean())


def table(outcomes):
    """From each run's outcome. A fault counts as found only under its own code."""
    healthy = [outcome for run, outcome in outcomes.items() if run.fault == HEALTHY]
    planted = defaultdict(list)
    for run, outcome in outcomes.items():
        if run.fault != HEALTHY:
            planted[FAULTS[run.fault].code].append(outcome)
    rows = {
        code: [
            len(planted[code]),
            sum(code in outcome.named for outcome in planted[code]),
            sum(code in outcome.warned for outcome in planted[code]),
            sum(code in outcome.warned for outcome in healthy),
            sum(code in outcome.named - outcome.warned for outcome in healthy),
        ]
        for code in sorted({*planted, *(code for outcome in healthy for code in outcome.named)})
    }
    total = [sum(row[column] for row in rows.values()) for column in range(3)]
    total += [sum(bool(o.warned) for o in healthy), sum(bool(o.named - o.warned) for o in healthy)]
    heading = ["Code", "Planted", "Found", "Found as a warning"]
    heading += [f"Warned in {len(healthy)} healthy runs", "Only noted in them"]
    lines = [heading, ["---"] * 6, *([f"`{c}`", *row] for c, row in rows.items()), ["All", *total]]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def mistakes(outcomes):
    for run, (named, warned, improved) in outcomes.items():
        if run.fault == HEALTHY and not improved and not run.setup.zero_sum:
            yield f"{run} did not learn, so its setup may not be healthy"
        if run.fault == HEALTHY and warned:
            yield f"{run} got warnings: {', '.join(sorted(warned))}"
        elif run.fault != HEALTHY and FAULTS[run.fault].code not in named:
            yield f"{run} was missed, and got: {', '.join(sorted(named)) or 'nothing'}"
