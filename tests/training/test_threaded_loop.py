"""ins.learn for APPO and IMPALA, whose learners update on a thread."""

import time

import numpy as np
import pytest
import torch
from ray.rllib.algorithms.appo import APPOConfig
from ray.rllib.algorithms.impala import IMPALAConfig
from ray.rllib.core.learner.torch import torch_learner
from ray.rllib.policy.sample_batch import MultiAgentBatch

import rlinspect
from rlinspect.rllib.remote.batch_tap import MARKER
from tests.support.configs import OLD_RAY, asynchronous, per_agent, train_until, weights
from tests.support.envs import TURNS, Game, Ledger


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


def test_a_batch_is_not_fetched_before_its_values(build):
    algo = build(local(IMPALAConfig).training(minibatch_size=20))
    ins, learner = rlinspect.attach(algo), algo.learner_group._learner
    compute, early = learner.compute_losses, []

    def fetching_first(**arguments):
        early.append(list(getattr(learner, MARKER).drain()))
        return compute(**arguments)

    learner.compute_losses = fetching_first
    ins.learn(ins.sample(60))
    # The oldest Ray makes no minibatches here.
    assert len(early) >= (1 if OLD_RAY else 3)
    assert not any(early)
    (batch,) = ins.batches
    assert batch.to_dataframe()[["value", "value_targets"]].notna().all(axis=None)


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


def test_two_learners_get_whole_games(build):
    config = asynchronous(APPOConfig, Game, {"script": TURNS, "uid": 1})
    config = per_agent(config, "ab").env_runners(num_env_runners=0).learners(num_learners=2)
    ins = rlinspect.attach(build(config))
    ins.add_batch_column("clock")
    for _ in range(3):
        ins.learn(ins.sample(episodes=3))
    ins.learn(ins.sample(episodes=1))
    batches = [batch.to_dataframe().query("kind == 'step'") for batch in ins.batches]
    assert sorted(map(len, batches)) == [5] * 5 + [10] * 3
    for rows in batches:
        assert rows["clock"].tolist() == np.minimum(rows["obs[2]"] + 2, 5).tolist()


def test_aggregator_actors_make_the_batch(build):
    algo = build(
        asynchronous(APPOConfig, Ledger, {"uid": 1}).learners(num_aggregator_actors_per_learner=1)
    )
    ins = rlinspect.attach(algo)
    ins.add_batch_column("cost")
    ins.set_reward(lambda reward, info: -info["cost"])
    episodes, before = ins.sample(17), weights(algo)
    ins.learn(episodes)
    assert not np.array_equal(weights(algo), before)
    rows = ins.batches[-1].to_dataframe().query("kind == 'step'")
    sampled = [(e.id_, t) for e in episodes for t in range(e.t_started, e.t)]
    assert sorted(zip(rows["episode_id"], rows["t"])) == sorted(sampled)
    assert rows["cost"].tolist() == (-rows["rewards"]).tolist() == (rows["t"] + 1).tolist()

    # A connector's error must not take the actor out of service.
    broken = ins.sample(17)
    broken[0].actions.data = None
    ins.set_reward(None)
    ins.remove_batch_column("cost")
    with pytest.raises(rlinspect.UserFunctionError, match="A learner connector raised"):
        ins.learn(broken)
    before = weights(algo)
    train_until(algo, lambda: not np.array_equal(weights(algo), before))
    ins.learn(ins.sample(19))
    assert 19 in [batch.to_dataframe()["kind"].eq("step").sum() for batch in ins.batches]


def test_learn_waits_for_a_slow_gpu_loader(build, monkeypatch):
    """RLlib's own loader threads run, with the CPU as their device."""
    monkeypatch.setattr(torch_learner, "get_device", lambda *_: torch.device("cpu"))
    algo = build(local(IMPALAConfig).learners(num_gpus_per_learner=1))
    loaded = []

    def to_device(batch, *_, **__):
        time.sleep(0.1)
        loaded.append(batch)
        return batch

    monkeypatch.setattr(MultiAgentBatch, "to_device", to_device)
    ins = rlinspect.attach(algo)
    for count in range(1, 4):
        before = weights(algo)
        ins.learn(ins.sample())
        assert len(loaded) == count
        assert not np.array_equal(weights(algo), before)
    assert "put" not in vars(algo.learner_group._learner._gpu_loader_in_queue)
