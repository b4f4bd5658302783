"""The harness of `make examples` skips nothing but what fails plain for a listed reason."""

from functools import partial

import pytest

import rlinspect
from tests.examples.running import FAILED, PASSED, SKIPPED, attempt, judge
from tests.examples.scripts import CANNOT_RUN, COMMAND_LINES, NEVER_RUN, discover

EXCUSE = ("it is broken", "refused")


def refuse(*args, **kwargs):
    raise rlinspect.UnsupportedError("refused")


def test_the_lists_name_installed_scripts():
    assert {*CANNOT_RUN, *COMMAND_LINES, *NEVER_RUN} <= set(discover())


@pytest.mark.parametrize(
    ("broken", "excuse", "verdict"),
    [
        (None, None, PASSED),
        ("rlinspect.Inspector.predict", EXCUSE, FAILED),
        ("rlinspect.attach", EXCUSE, FAILED),
        ("runpy.run_path", EXCUSE, SKIPPED),
        ("runpy.run_path", ("it is broken", "another error"), FAILED),
    ],
)
def test_verdicts(ray_cluster, monkeypatch, broken, excuse, verdict):
    if broken:
        monkeypatch.setattr(broken, refuse)
    run = partial(attempt, discover()["learners/ppo_with_custom_loss_fn"], [])
    outcome = judge(run, excuse)
    assert outcome.verdict == verdict, outcome.notes
