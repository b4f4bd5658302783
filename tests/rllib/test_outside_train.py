"""The user's own code samples and updates through RLlib's calls, with no `train()` around them."""

from unittest import mock

import pytest
from ray.rllib.execution.rollout_ops import synchronous_parallel_sample

import rlinspect
from rlinspect.rllib import shipping
from tests.rllib.test_batches import assert_rows_name_their_steps
from tests.support.configs import dqn, old_ppo, ppo
from tests.support.envs import Ledger, assert_matches_log, env_log
from tests.support.folders import flush, wait_for


def sample(algo):
    return synchronous_parallel_sample(
        worker_set=algo.env_runner_group, max_env_steps=60, _uses_new_env_runners=True
    )


@pytest.mark.parametrize(
    "config",
    [
        ppo(Ledger),
        ppo(Ledger, num_env_runners=1).learners(num_learners=1),
        old_ppo(Ledger, num_env_runners=1),
    ],
    ids=["local", "remote", "old"],
)
def test_training_step(build, config):
    ins = rlinspect.attach(algo := build(config))
    algo.train()
    for done in (2, 3):
        algo.training_step()
        assert ins.status.recorded_steps == len(env_log(ins)) >= 60 * done
        assert [batch.iteration for batch in ins.batches] == [1] * done
    assert_matches_log(ins.episodes.to_dataframe(), env_log(ins))
    assert_rows_name_their_steps(ins)


def test_short_training_steps_are_stored_together(build, monkeypatch):
    monkeypatch.setattr("rlinspect.rllib.algorithm_tap._BRIEF_POLL_SECONDS", 600)
    monkeypatch.setattr("rlinspect.rllib.remote.tap._DELIVERY_SECONDS", 600)
    ins = rlinspect.attach(algo := build(dqn(Ledger)))
    algo.train()
    for _ in range(30):
        algo.training_step()
    assert ins._store.recorded_steps == 40
    assert ins.status.recorded_steps == len(ins.replay) == 70
    assert_matches_log(ins.episodes.to_dataframe(), env_log(ins))
    assert_rows_name_their_steps(ins)


@pytest.mark.parametrize("remote", [0, 1])
def test_sampling_and_updating_by_hand(build, remote):
    algo = build(ppo(Ledger, num_env_runners=remote).learners(num_learners=remote))
    ins = rlinspect.attach(algo)
    episodes = sample(algo)
    assert (ins.status.recorded_steps, len(ins.batches)) == (60, 0)
    algo.learner_group.update(episodes=episodes)
    assert len(ins.batches) == 1
    assert_matches_log(ins.episodes.to_dataframe(), env_log(ins))
    assert_rows_name_their_steps(ins)

    with mock.patch.object(shipping, "submit") as submit:
        assert len(ins.batches) == 1
    submit.assert_not_called()


def test_an_old_stack_policy_learns_by_hand(build):
    ins = rlinspect.attach(algo := build(old_ppo(Ledger)))
    algo.env_runner.learn_on_batch(algo.env_runner.sample())
    assert len(ins.batches) == 1
    assert_rows_name_their_steps(ins)


def test_a_folder_and_a_dashboard_keep_up_with_no_read(build, tmp_path):
    algo = build(ppo(Ledger, num_env_runners=1))
    with rlinspect.attach(algo, path=tmp_path) as ins:
        follower = rlinspect.load(tmp_path, follow=True)
        sample(algo)
        wait_for(lambda: flush(ins._workspace.writer) or follower.status.recorded_steps == 60)
    with rlinspect.attach(algo) as ins:
        ins.dashboard.show("episodes")
        wait_for(lambda: ins.dashboard._pacer._timer is None)
        sample(algo)
        wait_for(lambda: ins._store.recorded_steps == 60)
