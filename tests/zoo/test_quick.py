"""A short, seeded part of the zoo."""

from dataclasses import replace

import pytest

from tests.zoo.faults import FAULTS
from tests.zoo.scores import Outcome, mistakes, outcome_of, table
from tests.zoo.setups import HALVES
from tests.zoo.training import HEALTHY, Run, train

POLE = replace(HALVES["settle"][0], steps=12_000)


@pytest.mark.usefixtures("build")
@pytest.mark.parametrize("fault", [HEALTHY, "wrong_sign", "mirrored_evaluation"])
def test_a_fault_is_named_and_a_healthy_run_gets_no_warning(tmp_path, fault):
    train(run := Run(POLE, fault, 1), tmp_path)
    outcome = outcome_of(run, tmp_path)
    assert outcome.improved or fault != HEALTHY
    assert outcome.warned == set() if fault == HEALTHY else FAULTS[fault].code in outcome.warned


def test_the_table_counts_misses_and_false_alarms():
    outcomes = {
        Run(POLE, HEALTHY, 1): Outcome({"same-starts"}, {"same-starts"}),
        Run(POLE, "own_seed", 1): Outcome({"same-starts"}, set()),
        Run(POLE, "own_seed", 2): Outcome({"no-reward"}, {"no-reward"}),
    }
    assert table(outcomes).splitlines()[2] == "| `same-starts` | 2 | 1 | 0 | 1 | 0 |"
    assert len(list(mistakes(outcomes))) == 2


def test_a_healthy_run_that_does_not_learn_is_listed():
    (line,) = mistakes({Run(POLE, HEALTHY, 1): Outcome(set(), set(), improved=False)})
    assert "did not learn" in line


def test_the_halves_share_no_env_and_plant_every_fault():
    settle, report = ({setup.env for setup in half} for half in HALVES.values())
    assert not settle & report
    for half in HALVES.values():
        planted = {FAULTS[name].code for setup in half for name in setup.faults.split()}
        assert planted == {fault.code for fault in FAULTS.values()}
