"""A learner on a GPU. What does not need one also runs on the CPU, so that these tests stay sound."""

import gc
import os
import subprocess
import sys
import warnings
from collections import Counter
from pathlib import Path
from unittest import mock

import gymnasium as gym
import numpy as np
import pytest
import torch
from pandas.testing import assert_frame_equal
from ray.rllib.algorithms.appo import APPOConfig
from ray.rllib.core.learner.training_data import TrainingData

import rlinspect
from rlinspect.rllib.remote import batch_copy, host_copies
from rlinspect.rllib.remote.numbering import ROW
from tests.support.configs import asynchronous, dqn, loss_inputs, old_ppo, ppo
from tests.support.envs import ledger

WAITED = "called a synchronizing CUDA operation"
WIDE = ledger(
    observation_space=gym.spaces.Box(0, 1, (160_000,)), observe=lambda _: np.zeros(160_000, "f")
)

CUDA = pytest.param(
    "cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="There is no GPU.")
)
# These take the place of the `device` fixture, which `build` follows.
needs_gpu = pytest.mark.parametrize("device", [CUDA])
on_each_device = pytest.mark.parametrize("device", ["cpu", CUDA])
each_algorithm = pytest.mark.parametrize("make", [ppo, dqn])


@on_each_device
@each_algorithm
def test_the_batch_equals_the_learners_tensors(build, make, device):
    algo = build(make("CartPole-v1").training(shuffle_batch_per_epoch=False))
    seen, ins = loss_inputs(algo), rlinspect.attach(algo)
    algo.train()
    rows = ins.batches[-1].to_dataframe()
    # PPO's first minibatch is the start of its batch.
    tensors = seen[0 if make is ppo else -1]
    assert algo.learner_group._learner._device.type == device
    for name in ("obs", "actions", "rewards"):
        theirs = np.asarray(tensors[name])
        ours = rows.filter(regex=rf"^{name}(\[|$)").to_numpy()[: len(theirs)]
        np.testing.assert_array_equal(ours.reshape(theirs.shape), theirs)


@on_each_device
@each_algorithm
def test_predict_and_explain_agree_with_the_learners_module(build, make):
    algo = build(make("CartPole-v1"))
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
@pytest.mark.parametrize("make", [ppo, dqn, old_ppo])
def test_no_device_memory_is_held(build, make):
    def allocated():
        gc.collect()
        return torch.cuda.memory_allocated()

    algo = build(make("CartPole-v1"))
    ins = rlinspect.attach(algo)
    ins.train(3)
    ins.predict(ins.episodes[0])
    ins.explain(ins.episodes[0], 2)
    attached = allocated()
    ins.detach()
    del ins
    assert allocated() == attached


@needs_gpu
@each_algorithm
def test_the_driver_of_a_remote_learner_needs_no_gpu(build, make):
    def allocations():
        return torch.cuda.memory_stats().get("allocation.all.allocated", 0)

    algo = build(make("CartPole-v1").learners(num_learners=1))
    before, ins = allocations(), rlinspect.attach(algo)
    ins.train(2)
    assert len(ins.batches[-1].to_dataframe())
    assert len(ins.predict(ins.episodes[0])) == len(ins.episodes[0])
    assert ins.explain(ins.episodes[0], 2).any()
    assert len(rlinspect.rollout(algo, seeds=[0])) == 1
    assert allocations() == before


def synchronisations(algo):
    """The file of each call that makes the host wait, in an iteration after the first."""

    def synchronize(*device, real=torch.cuda.synchronize):
        # Torch's debug mode lets this one pass.
        warnings.warn(WAITED, stacklevel=2)
        real(*device)

    algo.train()
    with (
        warnings.catch_warnings(record=True) as caught,
        mock.patch("torch.cuda.synchronize", synchronize),
    ):
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            algo.train()
        finally:
            torch.cuda.set_sync_debug_mode("default")
    return [Path(each.filename) for each in caught if WAITED in str(each.message)]


@needs_gpu
def test_minibatches_cause_no_synchronisation(build):
    def count(epochs, attached):
        config = ppo("CartPole-v1", batch=600).training(minibatch_size=300, num_epochs=epochs)
        algo = build(config)
        if attached:
            rlinspect.attach(algo)
        return len(synchronisations(algo))

    few, many = (count(n, True) - count(n, False) for n in (1, 8))
    # The networks are measured once, so a count of none would mean that nothing was counted.
    assert 0 < few == many


@needs_gpu
@pytest.mark.parametrize(
    "config",
    [
        pytest.param(dqn("CartPole-v1", steps=100), id="dqn"),
        pytest.param(dqn(WIDE, steps=100), id="dqn with columns of 5 MB"),
        pytest.param(asynchronous(APPOConfig, "CartPole-v1"), id="appo"),
    ],
)
def test_updates_cause_no_synchronisation(build, config):
    algo = build(config)
    ins = rlinspect.attach(algo)
    files, package = synchronisations(algo), Path(rlinspect.__file__).parent
    ours = Counter(file.name for file in files if package in file.parents)
    assert ours.keys() == {"host_copies.py"}
    # Once for the networks, and once for each batch kept. DQN keeps at most 32 of its 100.
    assert ours.total() <= 1 + len(ins.batches)


@needs_gpu
@pytest.mark.parametrize("size", [1000, 20_000_000])
def test_a_copy_has_the_values_of_its_moment_while_the_gpu_lags(device, size):
    values = torch.zeros(size, device=device)
    # Taking new pinned memory would itself wait for the GPU.
    host_copies.host_copy(values)
    host_copies.wait_for_copies()
    torch.cuda._sleep(200_000_000)
    copy = host_copies.host_copy(values.add_(1))
    values.add_(1)
    assert not torch.cuda.current_stream().query()
    host_copies.wait_for_copies()
    assert (copy == 1).all()


@on_each_device
def test_a_runners_outputs_are_recorded(build, device):
    share = 0.25 if device == "cuda" else 0
    algo = build(ppo("CartPole-v1", num_env_runners=1, num_gpus_per_env_runner=share))
    ins = rlinspect.attach(algo)
    ((used, episodes),) = algo.env_runner_group.foreach_env_runner(
        lambda runner: (runner._device.type, runner.sample(num_timesteps=100)),
        local_env_runner=False,
    )
    ins.train(1)
    assert used == device
    np.testing.assert_array_equal(
        ins.episodes[episodes[0].id_].to_dataframe()["model.action_logp"],
        episodes[0].get_extra_model_outputs("action_logp"),
    )


@needs_gpu
@pytest.mark.parametrize("make", [ppo, dqn, old_ppo])
def test_a_checkpoint_from_a_gpu_plays_where_there_is_none(build, make, tmp_path):
    algo = build(make("CartPole-v1"))
    algo.train()
    algo.save(str(tmp_path))
    program = (
        "import sys, rlinspect, torch; assert not torch.cuda.is_available();"
        "print(rlinspect.rollout(sys.argv[1], seeds=[3])[0].actions.tolist())"
    )
    printed = subprocess.check_output(
        [sys.executable, "-c", program, tmp_path],
        env=os.environ | {"CUDA_VISIBLE_DEVICES": ""},
        text=True,
    )
    assert printed.splitlines()[-1] == str(rlinspect.rollout(algo, seeds=[3])[0].actions.tolist())


def test_the_tags_of_a_batchs_rows_stay_on_the_host(build):
    algo = build(ppo("CartPole-v1"))
    rlinspect.attach(algo)
    data = TrainingData(episodes=algo.env_runner.sample(num_timesteps=20))
    batch = algo.learner_group._learner._make_batch_if_necessary(training_data=data)
    # APPO and IMPALA move a batch like this before they learn from it.
    moved = batch.to_device("meta")["default_policy"]
    assert moved["rewards"].is_meta
    assert isinstance(moved[ROW], np.ndarray)


@each_algorithm
def test_no_copy_is_read_before_it_has_arrived(build, make, monkeypatch):
    def last_batch():
        ins = rlinspect.attach(build(make("CartPole-v1")))
        ins.train(1)
        return ins.batches[-1].to_dataframe().drop(columns="episode_id")

    under_way = []

    def start(values):
        values = host_copies.host_copy(values)
        under_way.append((np.zeros_like(values), values))
        return under_way[-1][0][...]

    def wait():
        for target, values in under_way:
            target[...] = values

    at_once = last_batch()
    monkeypatch.setattr(batch_copy, "host_copy", start)
    monkeypatch.setattr(batch_copy, "wait_for_copies", wait)
    assert_frame_equal(last_batch(), at_once)
    assert under_way
