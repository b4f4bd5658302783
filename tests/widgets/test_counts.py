import rlinspect
from tests.support.configs import ppo
from tests.support.dashboards import mid_run
from tests.support.envs import Ledger


def test_shown_counts_catch_up_but_do_not_wait_for_a_train_step(build):
    ins = rlinspect.attach(build(ppo(Ledger)))
    # A sample that closely follows another leaves its steps to the next read.
    ins.sample(10)
    assert "held: 10 steps" in repr(ins)
    ins.sample(10)
    ins.dashboard._repr_mimebundle_()
    assert ("steps held", "20") in ins.dashboard.header_counts["facts"]
    with mid_run(ins, lambda: ins.sample(10)):
        assert "held: 20 steps" in repr(ins)
