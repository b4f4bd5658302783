"""Calls that carry their own code."""

from types import SimpleNamespace

import numpy as np
import pytest
from ray import cloudpickle

import rlinspect
from rlinspect.rllib import shipping
from tests.support.configs import ppo
from tests.support.envs import Ledger

# The default of Ray's `max_direct_call_object_size`, which Python cannot read.
INLINE_BYTES = 100 * 1024


@pytest.mark.parametrize("to", shipping.RECIPIENTS)
@pytest.mark.usefixtures("ray_cluster")
def test_no_argument_goes_through_the_object_store(to):
    """An actor can wait forever for one that does."""
    handle = SimpleNamespace(__ray_call__=SimpleNamespace(remote=lambda *arguments: arguments))
    for argument in (b"", bytes(2 * INLINE_BYTES)):
        sent = shipping.submit(handle, getattr, argument, to=to)
        assert max(len(cloudpickle.dumps(each)) for each in sent) < INLINE_BYTES


def test_a_state_function_may_hold_much(build):
    table = np.arange(INLINE_BYTES) * 2
    algo = build(ppo(Ledger, num_env_runners=1))
    ins = rlinspect.attach(algo, state=lambda env: table[env.t])
    algo.train()
    steps = ins.episodes.to_dataframe()
    assert steps["state"].tolist() == (2 * steps["t"]).tolist() != []
