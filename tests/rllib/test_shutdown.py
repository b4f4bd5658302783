"""The inspector outlives the Ray that its algorithm's actors ran on."""

from contextlib import contextmanager
from unittest import mock

import pytest
from ray.actor import ActorHandle

import rlinspect
from tests.offline.marked import new_stack, write_parquet
from tests.support.configs import dqn, ppo
from tests.support.envs import Ledger


@contextmanager
def another_ray():
    """The other tests need this Ray. `test_cluster` has a real shutdown."""
    with (
        mock.patch("rlinspect.rllib.mailbox._ray_job", return_value=("another", "job")),
        mock.patch.object(ActorHandle, "_actor_method_call", side_effect=RuntimeError) as call,
    ):
        yield
    call.assert_not_called()


def test_what_was_not_fetched_is_told_of(build):
    ins = rlinspect.attach(algo := build(ppo(Ledger, num_env_runners=1)))
    algo.train()
    algo.env_runner_group.foreach_env_runner(lambda runner: runner.sample(), local_env_runner=False)
    with another_ray():
        with pytest.warns(rlinspect.RLInspectWarning, match="before ray.shutdown"):
            assert ins.status.recorded_steps == 60
        with pytest.raises(rlinspect.UnsupportedError, match="Ray was shut down"):
            ins.foreach_env(id)
        ins.detach()
    assert len(ins.status.notices) == 1


def test_a_loop_of_ones_own_leaves_its_runners_alone(build):
    ins = rlinspect.attach(algo := build(dqn(Ledger, {"lengths": [99]}, num_env_runners=1)))
    algo.train()
    ins.sample(4)
    assert ins.status.recorded_steps == 44
    with another_ray():
        ins.detach()
    assert ins.status.notices == []


def test_added_data_leaves_its_learner_alone(build, tmp_path):
    config = new_stack([write_parquet(tmp_path / "a.parquet", 1)]).learners(num_learners=1)
    ins = rlinspect.attach(build(config))
    ins.offline.add(write_parquet(tmp_path / "b.parquet", 2))
    assert len(ins.batches) == 0
    with another_ray():
        ins.detach()
