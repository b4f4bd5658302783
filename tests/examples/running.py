"""Runs one example, and tells whose fault a failure is."""

import traceback
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

import rlinspect

from .configs import capture, shrink
from .features import FEATURES, is_limit

PASSED, SKIPPED, FAILED = "passed", "skipped", "FAILED"
# Building or training raised or hung, and only a plain run can tell why.
UNTRAINED = "untrained"


@dataclass
class Outcome:
    verdict: str
    notes: list[str] = field(default_factory=list)


def judge(run, excuse=None):
    """The outcome of `run(attached=...)`. An excuse is a reason and a part of the error's text."""
    outcome = run(attached=True)
    if outcome.verdict != UNTRAINED:
        return outcome
    plain = run(attached=False)
    if plain.verdict == PASSED:
        return Outcome(FAILED, [*outcome.notes, "It trains without rlinspect."])
    if excuse and excuse[1] in plain.notes[0]:
        return Outcome(SKIPPED, [excuse[0]])
    return Outcome(FAILED, [*outcome.notes, f"Without rlinspect: {plain.notes[0]}"])


def attempt(path, arguments, *, attached):
    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory()))
        try:
            algo = shrink(capture(path, arguments, folder), folder).build_algo()
            stack.callback(algo.stop)
            ins = rlinspect.attach(algo) if attached else None
            _train(algo)
        except (Exception, SystemExit) as error:  # noqa: BLE001 - argparse exits
            return Outcome(UNTRAINED, [_note("train", error)])
        return _inspect(algo, ins) if attached else Outcome(PASSED)


def _train(algo):
    """Two iterations, and more while an asynchronous learner has yet to report."""
    algo.train()
    for _ in range(50):
        if algo.train().get("learners") or not algo.config.enable_rl_module_and_learner:
            break


def _inspect(algo, ins):
    faults, notes = [], []
    for name, feature in FEATURES.items():
        try:
            feature(algo, ins)
        except Exception as error:  # noqa: BLE001 - one fault must not hide the next
            if isinstance(error, rlinspect.UnsupportedError) and is_limit(algo, name):
                notes.append(f"documented limit: {name}")
            else:
                faults.append(_note(name, error))
    if faults:
        return Outcome(FAILED, faults)
    notes += [f"notice: {notice}" for notice in ins.status.notices]
    return Outcome(PASSED, notes + [f"finding: {finding.code}" for finding in ins.check()])


def _note(step, error):
    """One line for the report. The traceback goes to the log."""
    traceback.print_exception(error)
    return f"{step}: {type(error).__name__}: {' '.join(str(error).split())}"
