"""A learner on a GPU. What does not need one also runs on the CPU, so that these tests stay sound."""

import gc
import warnings

import numpy as np
import pytest
import torch

import rlinspect
from tests.support.configs import dqn, loss_inputs, ppo

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="There is no GPU.")
on_each_device = pytest.mark.parametrize(
    "gpus", [pytest.param(0, id="cpu"), pytest.param(1, id="cuda", marks=needs_gpu)]
)
each_algorithm = pytest.mark.parametrize("make", [ppo, dqn])


def on_device(config, gpus=1):
    return config.learners(num_gpus_per_learner=gpus)


@on_each_device
@each_algorithm
def test_the_batch_equals_the_learners_tensors(build, make, gpus):
    algo = build(on_device(make("CartPole-v1"), gpus).training(shuffle_batch_per_epoch=False))
    seen, ins = loss_inputs(algo), rlinspect.attach(algo)
    algo.train()
    rows = ins.batches[-1].to_dataframe()
    # PPO's first minibatch is the start of its batch.
    tensors = seen[0 if make is ppo else -1]
    assert algo.learner_group._learner._device.type == ("cuda" if gpus else "cpu")
    for name in ("obs", "actions", "rewards"):
        theirs = np.asarray(tensors[name])
        ours = rows.filter(regex=rf"^{name}(\[|$)").to_numpy()[: len(theirs)]
        np.testing.assert_array_equal(ours.reshape(theirs.shape), theirs)


@on_each_device
@each_algorithm
def test_predict_and_explain_agree_with_the_learners_module(build, make, gpus):
    algo = build(on_device(make("CartPole-v1"), gpus))
    ins = rlinspect.attach(algo)
    algo.train()
    episode, learner = ins.episodes[0], algo.learner_group._learner
    obs = torch.tensor(
        np.array([episode.observations[2], np.zeros(4, "f")]), device=learner._device
    )
    module, said = learner.module["default_policy"].unwrapped(), ins.predict(episode).iloc[2]
    if make is ppo:
        values, predicted = module.compute_values({"obs": obs}).tolist(), said["value"]
    else:
        action = episode.actions[2]
        values = module.compute_q_values({"obs": obs})["qf_preds"][:, action].tolist()
        predicted = said[f"q[{action}]"]
    assert predicted == pytest.approx(values[0], abs=1e-4)
    shares = ins.explain(episode, 2, target="value")
    assert shares.sum() == pytest.approx(values[0] - values[1], abs=1e-3)


@needs_gpu
@each_algorithm
def test_no_device_memory_is_held(build, make):
    def allocated():
        gc.collect()
        return torch.cuda.memory_allocated()

    algo = build(on_device(make("CartPole-v1")))
    ins = rlinspect.attach(algo)
    ins.train(3)
    ins.explain(ins.episodes[0], 2)
    attached = allocated()
    ins.detach()
    del ins
    assert allocated() == attached


@needs_gpu
def test_minibatches_cause_no_synchronisation(build):
    def synchronisations(epochs, attached):
        config = ppo("CartPole-v1", batch=600).training(minibatch_size=300, num_epochs=epochs)
        algo = build(on_device(config))
        if attached:
            rlinspect.attach(algo)
        algo.train()
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            torch.cuda.set_sync_debug_mode("warn")
            try:
                algo.train()
            finally:
                torch.cuda.set_sync_debug_mode("default")
        return sum("synchroniz" in str(warning.message) for warning in caught)

    few, many = (synchronisations(n, True) - synchronisations(n, False) for n in (1, 8))
    # The batch itself is copied, so a count of none would mean that nothing was counted.
    assert 0 < few == many
