"""ins.learn for APPO and IMPALA, whose learners update on a thread."""

import time

import numpy as np
import pytest
from ray.rllib.algorithms.appo import APPOConfig
from ray.rllib.algorithms.impala import IMPALAConfig

import rlinspect
from tests.support.configs import OLD_RAY, asynchronous, weights
from tests.support.envs import Ledger

pytestmark = pytest.mark.skipif(OLD_RAY, reason="This Ray's learner thread cannot be waited for.")


def local(kind):
    return asynchronous(kind, Ledger, {"uid": 1}).env_runners(num_env_runners=0)


def before_each_update(algo, function):
    algo.learner_group._learner.before_gradient_based_update = lambda **_: function()


@pytest.mark.parametrize(("kind", "uses"), [(IMPALAConfig, 1), (APPOConfig, 2)])
def test_learn_returns_when_the_update_has_ended(build, kind, uses):
    algo = build(local(kind))
    ins, steps = rlinspect.attach(algo), 0
    before_each_update(algo, lambda: time.sleep(0.02))
    # At every tenth update the thread takes the metrics itself.
    for count in range(1, 12):
        before, result = weights(algo), ins.learn(ins.sample(count + 14))
        assert not np.array_equal(weights(algo), before)
        assert algo.env_runner._weights_seq_no == count * uses
        rows = ins.batches[-1].to_dataframe()
        assert (ins.batches[-1].iteration, rows["kind"].eq("step").sum()) == (count, count + 14)
        steps += len(rows) * uses
        learner = result["learners"]["default_policy"]
        assert learner["num_module_steps_trained_lifetime"] == steps
        assert np.isfinite(learner["total_loss"])


def test_an_error_on_the_thread_is_raised_and_learning_goes_on(build):
    algo = build(local(IMPALAConfig))
    ins = rlinspect.attach(algo)
    before_each_update(algo, lambda: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        ins.learn(ins.sample())
    before_each_update(algo, lambda: None)
    before = weights(algo)
    ins.learn(ins.sample())
    assert not np.array_equal(weights(algo), before)
    assert "step" not in vars(algo.learner_group._learner._learner_thread)


def test_remote_learners_and_runners_take_turns_with_train(build):
    algo = build(asynchronous(APPOConfig, Ledger, {"uid": 1}).learners(num_learners=1))
    ins = rlinspect.attach(algo)
    for _ in range(2):
        algo.train()
        ins.learn(ins.sample())
        (updates,) = algo.learner_group.foreach_learner(lambda learner: learner._weights_seq_no)
        used = ins.sample(1)[0].get_extra_model_outputs("weights_seq_no", -1)
        assert used == updates.get() > 0


def test_learners_behind_aggregator_actors_are_refused(build):
    ins = rlinspect.attach(build(local(APPOConfig).learners(num_aggregator_actors_per_learner=1)))
    with pytest.raises(rlinspect.UnsupportedError, match="num_aggregator_actors_per_learner=0"):
        ins.learn(ins.sample(5))
