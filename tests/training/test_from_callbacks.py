"""The inspector is called from a callback, in the middle of training."""

from functools import partial

import pytest

import rlinspect
from tests.support.configs import dqn, old_ppo, weights
from tests.support.envs import Ledger, assert_matches_log, env_log


def test_reads_and_refused_calls_leave_training_as_it_was(build):
    inspectors, seen = [], []

    def on_episode_end(**_):
        for ins in inspectors:
            ins.check(), rlinspect.rollout(ins, seeds=[0])
            seen.append(len(ins.replay))
            for call in (ins.train, ins.sample):
                with pytest.raises(rlinspect.UnsupportedError, match="on_train_result"):
                    call(1)

    config = dqn(Ledger, {"uid": 1}, steps=30).callbacks(on_episode_end=on_episode_end)
    (plain := build(config)).train()
    inspectors.append(ins := rlinspect.attach(algo := build(config)))
    assert algo.train()["training_iteration"] == 1
    assert seen == [6, 9, 21, 28]
    assert (weights(algo) == weights(plain)).all()
    assert_matches_log(ins.episodes.to_dataframe(), env_log(ins))


def test_beside_a_parallel_evaluation_a_call_that_would_wait_for_ever_is_refused(build):
    inspectors, seen = [], []

    def on_episode_end(**_):
        for ins in inspectors:
            seen.append(len(ins.episodes))
            for call in (partial(len, ins.replay), ins.sample):
                with pytest.raises(rlinspect.UnsupportedError, match="on_train_result"):
                    call()
            ins._workspace.attachment.trainer.run.stop()

    config = dqn(Ledger, steps=12).callbacks(on_episode_end=on_episode_end)
    config.evaluation(
        evaluation_interval=1, evaluation_num_env_runners=1, evaluation_parallel_to_training=True
    )
    inspectors.append(ins := rlinspect.attach(build(config)))
    assert ins.train(5).reason == "stopped"
    assert (len(seen), len(ins.replay)) == (2, 12)


def test_a_training_step_of_ones_own_may_sample_and_learn(build):
    algo = build(old_ppo(Ledger))
    algo.training_step = lambda: ins.learn(ins.sample(60))
    ins, before = rlinspect.attach(algo), weights(algo)
    algo.train()
    assert (weights(algo) != before).any()
